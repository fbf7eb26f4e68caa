"""Reads HDF5 files, with a preset for each layout that labs use."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from pydantic import Field

from robodata_pipeline.sources.base import (
    InstructionKey,
    ListingReads,
    ScanRequest,
    SourceFormat,
    matching,
)

if TYPE_CHECKING:
    from robodata_pipeline.sources.description import Description


class Options(NamedTuple):
    """The options of all HDF5 formats together."""

    instruction: str | None = None
    mask: str | None = None
    groups: str | None = None


class Hdf5(SourceFormat):
    """The source format of HDF5 files.

    It lists no file patterns to be recognised by, since an HDF5 file's layout shows only inside it.
    """

    read_in_parts = r"\.(h5|hdf5)$"

    instruction: InstructionKey = None

    def listing_reads(self, request: ScanRequest, files: Sequence[str]) -> ListingReads:
        tables = matching(files, self.read_in_parts)
        return ListingReads(matching(files, r"\.json$"), tables, hide_episodes=True)

    def scan(self, request: ScanRequest) -> "Description":
        from robodata_pipeline.sources.hdf5.source import Hdf5Files

        return Hdf5Files(request, Options(**dict(self)))


class MaskedHdf5(Hdf5):
    mask: str | None = Field(None, description="robomimic: the list of demos to take.")


class AnyLayout(Hdf5):
    implied_by = "groups"

    groups: str | None = Field(None, description="HDF5: the episodes' groups, like 'Trial*'.")
