"""Finds what a recorder lost, from the intervals between the timestamps of what it kept."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

GAP_FROM = 1.8  # usual intervals; a recorder's clock wobbles by less
_BURST_RATIO = 8  # stamps that come this much closer than on average were given in batches


class TimeGap(NamedTuple):
    """A gap in an episode's timestamps, which shows that steps were lost while recording."""

    start: int  # the source step before it
    stop: int  # one more than the source step after it
    missing: int  # steps that are lost, or that have to repeat a message


class Clock(NamedTuple):
    """The usual interval and the gaps in the timestamps of an episode's steps or a ROS topic."""

    topic: str  # empty for a table
    period: float  # the usual interval: a table's in its own unit, a topic's in steps, at least 1
    gaps: Sequence[TimeGap]

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> "Clock":
        topic, period, gaps = fields
        return cls(topic, period, [TimeGap(*gap) for gap in gaps])


def usual_interval(intervals: NDArray[np.floating]) -> float | None:
    """Estimates a recording's normal time between steps. None if its timestamps are too coarse.

    Dropped steps only lengthen intervals, so the shorter ones are trusted. NaNs are ignored.
    """
    known = np.sort(intervals[np.isfinite(intervals)])
    if not len(known):
        return None
    short = known[(len(known) - 1) // 3]
    if short <= max(known[(len(known) - 1) * 2 // 3] / _BURST_RATIO, 0):
        return None
    return float(known[np.abs(known - short) < short / 2].mean())


def losses(intervals: NDArray[np.floating], usual: float) -> list[tuple[int, int]]:
    """Finds the gaps in a recording's timestamps at which steps were lost.

    Returns each gap's index in `intervals`, and the number of steps lost there.
    """
    found = []
    for at in np.flatnonzero(intervals > GAP_FROM * usual).tolist():
        # A stamp that is only late, or early, shortens the interval on its other side.
        shortest = np.nanmin([usual, *intervals[max(at - 1, 0) : at + 2]])
        if (lost := round(min((intervals[at] + shortest) / usual, 2**53)) - 2) > 0:
            found.append((at, lost))
    return found
