"""Measures what is usual in a dataset, by figures that a few faulty episodes do not move."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from robodata_pipeline.core.arrays import Floats

FEWEST_OF_A_TASK = 10  # for its episodes to be compared among themselves
_MAD_TO_STD = 1.4826


class Usual(NamedTuple):
    """The median and the spread of one measure over a dataset's episodes."""

    median: float
    spread: float  # a standard deviation, by the median distance from the median

    @classmethod
    def of(cls, values: ArrayLike) -> "Usual":
        median = float(np.median(np.asarray(values)))
        return cls(median, _MAD_TO_STD * float(np.median(np.abs(np.subtract(values, median)))))

    def margin(self, spreads: float, at_least: float) -> float:
        """Returns the distance from the median beyond which a value counts as an outlier.

        That is `spreads` times the values' spread, but no less than `at_least`.
        """
        return max(spreads * self.spread, at_least)


def doubt_of(episodes: int) -> float:
    """Returns the factor that widens an outlier threshold for a dataset with few episodes."""
    return 1 + 8 / episodes


def few_of(episodes: int) -> int:
    """Returns the most episodes of a dataset that still count as rare exceptions: one in twenty."""
    return max(episodes // 20, int(episodes > 2))


def high(values: ArrayLike) -> Floats:
    """Returns the 90th percentile over episodes (the rows) of each column of `values`.

    It takes the lower of two neighbouring values, so one extreme episode does not raise it.
    """
    return np.asarray(np.quantile(np.asarray(values), 0.9, axis=0, method="lower"), np.float64)
