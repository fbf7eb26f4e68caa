"""The shard builder's folder: steps in frames-part*.parquet, JPEGs in shards/shard-*.parquet.

Episode and task numbers are global across parts, and rows may come in any order.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from robodata_pipeline.sources.base import (
    CachedMap,
    ListingReads,
    ScanRequest,
    SourceFormat,
    matching,
)

if TYPE_CHECKING:
    from robodata_pipeline.config.dataset import DatasetConfig
    from robodata_pipeline.core.source import SourceIndex


TABLES = "frames-part*.parquet"


class ShardBuilder(SourceFormat):
    marks = (TABLES,)

    def listing_reads(self, request: ScanRequest, files: Sequence[str]) -> ListingReads:
        images = matching(files, r"^shards/shard-.*\.parquet$") if request.wants_images else []
        return ListingReads(matching(files, r"^[^/]*-part[^/]*$") + images)

    def open(self, config: "DatasetConfig", cached_map: CachedMap) -> "SourceIndex":
        from robodata_pipeline.sources.shard_builder.source import open_source

        return open_source(config)
