"""What is usual in a dataset, by figures that a few faulty episodes do not move."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from robodata_pipeline.core.source import Floats

_MAD_TO_STD = 1.4826


class Usual(NamedTuple):
    median: float
    spread: float  # a standard deviation, by the median distance from the median

    @classmethod
    def of(cls, values: ArrayLike) -> "Usual":
        median = float(np.median(np.asarray(values)))
        return cls(median, _MAD_TO_STD * float(np.median(np.abs(np.subtract(values, median)))))

    def margin(self, spreads: float, at_least: float) -> float:
        """How far from the median a value may lie. `at_least` keeps trifles from standing out."""
        return max(spreads * self.spread, at_least)


def doubt_of(episodes: int) -> float:
    """By how much to widen a limit, since a few episodes show little of what is usual."""
    return 1 + 8 / episodes


def few_of(episodes: int) -> int:
    """How many may lack what all others have, for that to be a fault of theirs."""
    return max(episodes // 20, int(episodes > 2))


def high(values: ArrayLike) -> Floats:
    """What nine in ten episodes stay within, and never the largest alone. Episodes are rows."""
    return np.asarray(np.quantile(np.asarray(values), 0.9, axis=0, method="lower"), np.float64)
