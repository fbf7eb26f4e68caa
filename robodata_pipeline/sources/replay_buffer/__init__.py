"""Reads replay buffers in Zarr, as Diffusion Policy and UMI write them."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from robodata_pipeline.config.settings import Word
from robodata_pipeline.core.errors import missing_extra
from robodata_pipeline.sources.base import ListingReads, ScanRequest, SourceFormat, matching
from robodata_pipeline.sources.replay_buffer import layout
from robodata_pipeline.sources.replay_buffer.store import Store

if TYPE_CHECKING:
    from robodata_pipeline.sources.description import Description


class ReplayBuffer(SourceFormat):
    marks = (layout.ENDS,)
    suffixes = (".zip",)

    missing_chunks: Annotated[Literal["bad", "fill"], Word] | None = Field(
        None, description="Zarr: a chunk without a file is bad (default), or is the fill value."
    )

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return layout.find_store(path) is not None

    @classmethod
    def beside(cls, path: Path) -> list[Path]:
        return [path.with_name(layout.VIDEOS)] if path.name == layout.RECORDED else []

    def listing_reads(self, request: ScanRequest, files: Sequence[str]) -> ListingReads:
        store = layout.find_store(request.path)
        if store and store.is_file():
            return ListingReads([store.name])
        return ListingReads(matching(files, layout.read_to_list()))

    def scan(self, request: ScanRequest) -> "Description":
        if not find_spec("zarr"):
            if request.path.is_file():  # if it is any other zip, that is what to say
                Store.at(request.path.parent, request.path)
            raise missing_extra("reading Zarr", "zarr")
        from robodata_pipeline.sources.replay_buffer.source import BufferDescription

        return BufferDescription(request, may_fill=self.missing_chunks == "fill")
