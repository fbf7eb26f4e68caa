"""LeRobot v2.0, v2.1 and v3.0."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from robodata_pipeline.config.settings import LocalPath, Word
from robodata_pipeline.sources.base import CachedMap, ListingReads, SourceFormat

if TYPE_CHECKING:
    from robodata_pipeline.config.dataset import DatasetConfig
    from robodata_pipeline.core.source import SourceIndex


class LeRobot(SourceFormat):
    marks = ("meta/info.json",)
    implied_by = "index"

    index: LocalPath | None = Field(
        None, description="LeRobot: a file of the episodes to pool, from PATH's datasets."
    )
    pool_by: Annotated[Literal["name", "position"], Word] | None = Field(
        None, description="LeRobot: match a pool's dimensions by name (default) or position."
    )
    pool_units: Annotated[Literal["check", "same"], Word] | None = Field(
        None, description="LeRobot: check that a pool's units agree (default), or say: same."
    )

    def listing_reads(self, config: "DatasetConfig", files: Sequence[str]) -> ListingReads:
        from robodata_pipeline.sources.lerobot.downloads import listing_reads

        return listing_reads(config, files, self.index)

    def open(self, config: "DatasetConfig", cached_map: CachedMap) -> "SourceIndex":
        if self.index:
            from robodata_pipeline.sources.lerobot.pool import open_pool

            return open_pool(config, self.index, self.pool_by != "position", cached_map)
        from robodata_pipeline.sources.lerobot.source import open_source

        return open_source(config, cached_map)
