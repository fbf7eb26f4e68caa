"""A bare folder of LeRobot-style parquet files: steps without metadata or cameras."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from robodata_pipeline.sources.base import CachedMap, ListingReads, SourceFormat, matching

if TYPE_CHECKING:
    from robodata_pipeline.config.dataset import DatasetConfig
    from robodata_pipeline.core.source import SourceIndex


class Tables(SourceFormat):
    marks = ("[!.]*.parquet", "chunk-*/[!.]*.parquet", "data/chunk-*/[!.]*.parquet")

    def listing_reads(self, config: "DatasetConfig", files: Sequence[str]) -> ListingReads:
        return ListingReads(matching(files, r"\.parquet$"))

    def open(self, config: "DatasetConfig", cached_map: CachedMap) -> "SourceIndex":
        from robodata_pipeline.sources.tables.source import open_source

        return open_source(config)
