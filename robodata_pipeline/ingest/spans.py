"""Copies spans of bytes out of many files, such as JPEGs out of the cache, checking each."""

import os
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.ingest.entries import damaged
from robodata_pipeline.storage import page_cache
from robodata_pipeline.storage.open_files import OpenFiles


class SpanReader(OpenFiles):
    """Reads ranges of bytes from cache entries, and checks each against its checksum."""

    def __init__(self, paths: NDArray[np.bytes_]) -> None:
        self._paths = paths

    def fetch(self, addresses: NDArray[Any], target: memoryview, starts: Ints) -> None:
        """Copies byte ranges of cache files, such as JPEGs, into `target` at `starts`."""
        order = np.lexsort((addresses["offset"], addresses["stream"]))
        order = order[addresses["size"][order] > 0]
        paths = self._paths[addresses["stream"][order]].tolist()
        for path, (_, size, offset, check), start in zip(
            paths, addresses[order].tolist(), starts[order].tolist(), strict=True
        ):
            span = target[start : start + size]
            try:
                read = os.preadv(self[path], (span,), offset)
            except FileNotFoundError:
                read = 0
            if read != size or xxh3_64_intdigest(span) != check:
                raise damaged(os.fsdecode(path))

    def contents(self, addresses: NDArray[Any]) -> list[bytes]:
        """Returns the bytes of these ranges of cache files, such as JPEGs, checking each."""
        ends = np.cumsum(addresses["size"], dtype=np.int64)
        content, starts = bytearray(int(addresses["size"].sum())), ends - addresses["size"]
        self.fetch(addresses, memoryview(content), starts)
        return [bytes(content[start:end]) for start, end in zip(starts, ends, strict=True)]

    def read_ahead(self, addresses: NDArray[Any]) -> None:
        """Asks the operating system to preload the parts of cache files that hold these ranges."""
        addresses = addresses[addresses["size"] > 0]
        addresses = addresses[np.lexsort((addresses["offset"], addresses["stream"]))]
        files, firsts, counts = np.unique(
            addresses["stream"], return_index=True, return_counts=True
        )
        lasts = addresses[firsts + counts - 1]
        starts, ends = addresses["offset"][firsts], lasts["offset"] + lasts["size"]
        for path, start, end in zip(
            self._paths[files].tolist(), starts.tolist(), ends.tolist(), strict=True
        ):
            with suppress(FileNotFoundError):  # `fetch` will tell
                page_cache.read_ahead(self[path], start, end - start)
