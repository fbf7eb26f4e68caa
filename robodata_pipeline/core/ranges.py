"""Writes step numbers as [start, stop] ranges, the stop excluded."""

import numpy as np

from robodata_pipeline.core.arrays import Ints

Ranges = list[list[int]]


def as_ranges(steps: Ints) -> Ranges:
    """Turns each run of consecutive numbers into a range: 1, 2, 5 into [[1, 3], [5, 6]]."""
    if not len(steps):
        return []
    breaks = np.flatnonzero(np.diff(steps) != 1)
    starts, lasts = steps[np.r_[0, breaks + 1]], steps[np.r_[breaks, -1]]
    return list(np.c_[starts, lasts + 1].tolist())


def count_in(ranges: Ranges) -> int:
    """Counts the steps in a list of [start, stop) ranges."""
    return sum(stop - start for start, stop in ranges)
