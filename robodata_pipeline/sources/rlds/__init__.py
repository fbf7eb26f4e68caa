"""RLDS datasets in TFDS folders."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import Field

from robodata_pipeline.config.settings import KeepOrDrop
from robodata_pipeline.sources.base import (
    CachedMap,
    InstructionKey,
    ListingReads,
    SourceFormat,
    matching,
)

if TYPE_CHECKING:
    from robodata_pipeline.config.dataset import DatasetConfig
    from robodata_pipeline.core.source import SourceIndex


class Rlds(SourceFormat):
    marks = tuple("*/" * depth + "features.json" for depth in range(3))

    split: str | None = Field(None, description="RLDS: the split to take. Default: train.")
    last_step: KeepOrDrop | None = Field(
        None, description="RLDS: keep or drop (default) a step marked is_last."
    )
    instruction: InstructionKey = None

    def listing_reads(self, config: "DatasetConfig", files: Sequence[str]) -> ListingReads:
        shards = matching(files, r"\.tfrecord")
        of_split = [file for file in shards if f"-{self.split or 'train'}." in file]
        return ListingReads(matching(files, r"\.json$"), of_split or shards)

    def open(self, config: "DatasetConfig", cached_map: CachedMap) -> "SourceIndex":
        from robodata_pipeline.sources.rlds.source import open_source

        return open_source(config, self)
