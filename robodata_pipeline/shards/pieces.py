"""Copies pieces out of many files, such as JPEGs out of the episode cache, checking each."""

import os
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from robodata_pipeline.episode import Ints
from robodata_pipeline.store.entries import damaged

MOST_OPEN_FILES = 64


class PieceReader:
    def __init__(self, paths: NDArray[np.bytes_]) -> None:
        self._paths = paths
        self._open: dict[int, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        while self._open:
            os.close(self._open.popitem()[1])

    def copy(self, frames: NDArray[Any], target: memoryview, starts: Ints) -> None:
        """Puts the piece at each FRAME_ADDRESS into `target`, from its start."""
        order = np.lexsort((frames["offset"], frames["reel"]))
        for (reel, size, offset, check), start in zip(
            frames[order].tolist(), starts[order].tolist(), strict=True
        ):
            if size:
                piece = target[start : start + size]
                read = os.preadv(self._open.get(reel) or self._open_reel(reel), (piece,), offset)
                if read != size or xxh3_64_intdigest(piece) != check:
                    raise damaged(os.fsdecode(self._paths[reel]))

    def _open_reel(self, reel: int) -> int:
        if len(self._open) >= MOST_OPEN_FILES:
            # Files are visited in cycles, so the newest is the one needed last.
            os.close(self._open.popitem()[1])
        try:
            self._open[reel] = os.open(self._paths[reel], os.O_RDONLY)
        except FileNotFoundError:
            raise damaged(os.fsdecode(self._paths[reel])) from None
        return self._open[reel]
