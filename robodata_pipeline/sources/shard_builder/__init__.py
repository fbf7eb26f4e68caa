"""Reads a shard builder's folder: steps in frames-part*.parquet, and JPEGs in shards/.

Episode and task numbers are global across parts, and rows may come in any order.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from robodata_pipeline.sources.base import ListingReads, ScanRequest, SourceFormat, matching

if TYPE_CHECKING:
    from robodata_pipeline.sources.description import Description


TABLES = "frames-part*.parquet"


class ShardBuilder(SourceFormat):
    marks = (TABLES,)

    def listing_reads(self, request: ScanRequest, files: Sequence[str]) -> ListingReads:
        images = matching(files, r"^shards/shard-.*\.parquet$") if request.wants_images else []
        return ListingReads(matching(files, r"^[^/]*-part[^/]*$") + images)

    def scan(self, request: ScanRequest) -> "Description":
        from robodata_pipeline.sources.shard_builder.source import BuilderFolder

        return BuilderFolder(request)
