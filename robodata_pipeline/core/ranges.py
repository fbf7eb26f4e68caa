"""Writes step numbers as [start, stop] ranges, the stop excluded."""

import numpy as np

from robodata_pipeline.core.arrays import Ints

Ranges = list[list[int]]


def as_ranges(steps: Ints) -> Ranges:
    """Turns each run of consecutive numbers into a range: 1, 2, 5 into [[1, 3], [5, 6]]."""
    if not len(steps):
        return []
    (breaks,) = np.nonzero(steps[1:] - steps[:-1] != 1)
    starts = [int(steps[0]), *steps[breaks + 1].tolist()]
    lasts = [*steps[breaks].tolist(), int(steps[-1])]
    return [[start, last + 1] for start, last in zip(starts, lasts, strict=True)]


def count_in(ranges: Ranges) -> int:
    """Counts the steps in a list of [start, stop) ranges."""
    return sum(stop - start for start, stop in ranges)
