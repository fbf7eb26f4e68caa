"""Reads LeRobot datasets of v2.0, v2.1 and v3.0."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from robodata_pipeline.config.settings import LocalPath, Word
from robodata_pipeline.sources.base import ListingReads, ScanRequest, SourceFormat

if TYPE_CHECKING:
    from robodata_pipeline.sources.description import Description


class LeRobot(SourceFormat):
    """The source format `lerobot`, with its settings for pooling several datasets."""

    marks = ("meta/info.json",)
    read_in_parts = r"/(data|videos)/(?!(.*/)?meta/).*\.(parquet|mp4)$"
    implied_by = "index"

    index: LocalPath | None = Field(
        None, description="LeRobot: a file of the episodes to pool, from PATH's datasets."
    )
    pool_by: Annotated[Literal["name", "position"], Word] | None = Field(
        None, description="Match several sources' dimensions by name (default) or position."
    )
    pool_units: Annotated[Literal["check", "same"], Word] | None = Field(
        None, description="Check that several sources' units agree (default), or say: same."
    )

    def listing_reads(self, request: ScanRequest, files: Sequence[str]) -> ListingReads:
        from robodata_pipeline.sources.lerobot.downloads import listing_reads

        return listing_reads(request, files, self.index)

    def scan(self, request: ScanRequest) -> "Description":
        from robodata_pipeline.sources.lerobot.source import LeRobotDataset

        return LeRobotDataset(request)
