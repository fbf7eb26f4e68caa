"""One HDF5 reader, with a preset for each layout that labs use."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from pydantic import Field

from robodata_pipeline.sources.base import (
    CachedMap,
    InstructionKey,
    ListingReads,
    ScanRequest,
    SourceFormat,
    matching,
)

if TYPE_CHECKING:
    from robodata_pipeline.config.dataset import DatasetConfig
    from robodata_pipeline.core.source import SourceIndex


class Options(NamedTuple):
    """Those of all HDF5 formats."""

    format: str
    instruction: str | None = None
    mask: str | None = None
    groups: str | None = None


class Hdf5(SourceFormat):
    """Such files lie at any depth and tell their layout only inside, so there are no marks."""

    instruction: InstructionKey = None

    def listing_reads(self, request: ScanRequest, files: Sequence[str]) -> ListingReads:
        tables = matching(files, r"\.(h5|hdf5)$")
        return ListingReads(matching(files, r"\.json$"), tables, hide_episodes=True)

    def open(self, config: "DatasetConfig", cached_map: CachedMap) -> "SourceIndex":
        from robodata_pipeline.sources.hdf5.source import open_source

        return open_source(config, Options(str(config.format), **dict(self)))


class Demos(Hdf5):
    mask: str | None = Field(None, description="robomimic: the list of demos to take.")


class AnyLayout(Hdf5):
    implied_by = "groups"

    groups: str | None = Field(None, description="HDF5: the episodes' groups, like 'Trial*'.")
