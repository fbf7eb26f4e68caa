"""Reads a file or a folder for each episode, of NumPy arrays, CSV, parquet or JSON."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from robodata_pipeline.sources.base import InstructionKey, ListingReads, ScanRequest, SourceFormat
from robodata_pipeline.sources.files import layout

if TYPE_CHECKING:
    from robodata_pipeline.sources.description import Description


class Files(SourceFormat):
    """The source format of episodes saved as NumPy, CSV, parquet or JSON files."""

    suffixes = layout.TABLES

    instruction: InstructionKey = None

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return super().recognises(path) if path.is_file() else layout.holds_recordings(path)

    def listing_reads(self, request: ScanRequest, files: Sequence[str]) -> ListingReads:
        from robodata_pipeline.sources.files.source import read_to_list

        return ListingReads(read_to_list(request.path, files))

    def scan(self, request: ScanRequest) -> "Description":
        from robodata_pipeline.sources.files.source import PlainFiles

        return PlainFiles(request)
