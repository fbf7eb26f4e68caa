"""Reuses the memory of batches that nobody holds any more.

The system clears new memory page by page, which takes a tenth as long as decoding into it.
"""

import math
import weakref
from collections import defaultdict, deque
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_MOST_SPARE = 4  # of one size


class Recycler:
    """Allocates arrays, and reuses the memory of those that nobody holds any more."""

    def __init__(self) -> None:
        self._spare: dict[int, deque[memoryview]] = defaultdict(lambda: deque(maxlen=_MOST_SPARE))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles an allocator of arrays without the spare memory that it holds."""
        return Recycler, ()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Returns an uninitialised array, as `np.empty` does, in reused memory if there is any."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        spare = self._spare[size]
        try:
            memory = spare.pop()  # without a look first, since another thread could take the last
        except IndexError:
            memory = np.empty(size, np.uint8).data
        # Every view and tensor that is made from this array keeps it alive.
        array = np.frombuffer(memory, dtype)
        weakref.finalize(array, spare.append, memory)
        return array.reshape(shape)
