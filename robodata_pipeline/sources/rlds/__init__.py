"""Reads RLDS datasets from TFDS folders, without TensorFlow."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import Field

from robodata_pipeline.config.settings import KeepOrDrop
from robodata_pipeline.sources.base import (
    InstructionKey,
    ListingReads,
    ScanRequest,
    SourceFormat,
    matching,
)

if TYPE_CHECKING:
    from robodata_pipeline.sources.description import Description


class Rlds(SourceFormat):
    """The source format `rlds`, with its settings."""

    marks = tuple("*/" * depth + "features.json" for depth in range(3))
    read_in_parts = r"\.tfrecord[^/]*$"

    split: str | None = Field(None, description="RLDS: the split to take. Default: train.")
    last_step: KeepOrDrop | None = Field(
        None, description="RLDS: keep or drop (default) a step marked is_last."
    )
    instruction: InstructionKey = None

    def listing_reads(self, request: ScanRequest, files: Sequence[str]) -> ListingReads:
        shards = matching(files, r"\.tfrecord")
        of_split = [file for file in shards if f"-{self.split or 'train'}." in file]
        return ListingReads(matching(files, r"\.json$"), of_split or shards)

    def scan(self, request: ScanRequest) -> "Description":
        from robodata_pipeline.sources.rlds.source import Split

        return Split(request, self)
