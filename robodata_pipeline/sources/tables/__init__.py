"""Reads a bare folder of LeRobot-style parquet files: steps without metadata or cameras."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from robodata_pipeline.sources.base import (
    ListingReads,
    ScanRequest,
    SourceFormat,
    matching,
)

if TYPE_CHECKING:
    from robodata_pipeline.sources.description import Description


class Tables(SourceFormat):
    """The source format `parquet`, which has no settings."""

    marks = ("[!.]*.parquet", "chunk-*/[!.]*.parquet", "data/chunk-*/[!.]*.parquet")

    def listing_reads(self, request: ScanRequest, files: Sequence[str]) -> ListingReads:
        return ListingReads(matching(files, r"\.parquet$"))

    def scan(self, request: ScanRequest) -> "Description":
        from robodata_pipeline.sources.tables.source import TableFolder

        return TableFolder(request)
