"""Keeps the motion statistics of all of a dataset's episodes in a scratch file.

An arm with 14 + 14 dimensions has 2 kB of them for each episode, more than a build keeps otherwise.
"""

import os
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.review.measures.motion import FIGURES, SKETCH_PARTS, Motion

_BYTES_AT_ONCE = 1 << 20


class Figures:
    """A file of each episode's motion statistics and coarse trajectory, read a part at a time.

    An episode has [FIGURES, S + A] values of float32 there, as `measure_motion` gives them.
    """

    def __init__(self, file: IO[bytes], episodes: int, dimensions: int) -> None:
        self._file, self._episodes, self._dimensions = file, episodes, dimensions
        self._size = FIGURES * dimensions * 4

    def __len__(self) -> int:
        return self._episodes

    def write(self, at: int, content: bytes) -> None:
        """Stores the bytes of one episode's motion statistics, given its index in the dataset."""
        self._file.seek(at * self._size)
        self._file.write(content)

    def read(self, at: int, count: int = 1) -> bytes:
        """Returns the bytes of `count` episodes' motion statistics, from the index `at` on."""
        self._file.flush()
        return os.pread(self._file.fileno(), count * self._size, at * self._size)

    def motions(self) -> Iterator[tuple[int, Motion]]:
        """Yields episodes' motion statistics in batches, each with its first episode's index."""
        count = _BYTES_AT_ONCE // self._size + 1
        for first in range(0, self._episodes, count):
            figures = self._as_array(self.read(first, count))
            yield first, Motion(*figures.swapaxes(0, 1)[:-SKETCH_PARTS])

    def of_all(self, figure: Callable[[Motion], NDArray[Any]]) -> NDArray[Any]:
        """Returns one figure of every episode's motion, such as its jerk, as [episodes, S + A]."""
        return np.concatenate([figure(motion).copy() for _, motion in self.motions()])

    def sketches(self, positions: Ints) -> NDArray[np.float32]:
        """Returns the mean state and action in each part of some episodes, as [N, parts, S + A]."""
        return self._as_array(b"".join(map(self.read, positions.tolist())))[:, -SKETCH_PARTS:]

    def _as_array(self, content: bytes) -> NDArray[np.float32]:
        return np.frombuffer(content, np.float32).reshape(-1, FIGURES, self._dimensions)
