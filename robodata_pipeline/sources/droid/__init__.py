"""Reads DROID's demo folders, with their videos or with extracted frames."""

from collections.abc import Sequence
from posixpath import dirname
from typing import TYPE_CHECKING

from robodata_pipeline.sources.base import (
    ListingReads,
    ScanRequest,
    SourceFormat,
    matching,
)

if TYPE_CHECKING:
    from robodata_pipeline.sources.description import Description


class Droid(SourceFormat):
    read_in_parts = r"\.(h5|mp4)$"

    def listing_reads(self, request: ScanRequest, files: Sequence[str]) -> ListingReads:
        tables = matching(files, r"(^|/)traj\w*\.h5$")
        described = {dirname(file) for file in matching(files, r"(^|/)metadata_[^/]*\.json$")}
        # Without its metadata, only a demo's trajectory tells which camera a video is from.
        bare = [table for table in tables if dirname(table) not in described]
        return ListingReads(matching(files, r"\.json$") + bare, tables)

    def scan(self, request: ScanRequest) -> "Description":
        from robodata_pipeline.sources.droid.source import DroidFolder

        return DroidFolder(request)
