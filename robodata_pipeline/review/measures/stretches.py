"""Stretches of an episode in which the robot stands still, or the source lost steps."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.ranges import Ranges, as_ranges
from robodata_pipeline.core.source import Floats
from robodata_pipeline.review.rows import FlagKind

Mask = NDArray[np.bool_]

ASSUMED_FPS = 20  # where the source gives none
SHORTEST_PAUSE_SECONDS = 0.5
GAP_FROM = 1.8  # usual intervals; a recorder's clock wobbles by less


class Stretch(NamedTuple):
    """Something that may earn a flag, once it is compared with the other episodes."""

    kind: FlagKind
    start: int  # source steps
    stop: int
    steps: int  # how many steps it spoils
    camera: int = -1

    @classmethod
    def of(
        cls, episode: Episode, kind: FlagKind, start: int, stop: int, steps: int, camera: int = -1
    ) -> "Stretch":
        """`start` and `stop` count the episode's own steps."""
        ends = episode.source_steps[start], episode.source_steps[stop - 1]
        return cls(kind, int(min(ends)), int(max(ends)) + 1, int(steps), camera)


def runs(mask: Mask) -> Ranges:
    return as_ranges(np.flatnonzero(mask))


def steps_in(seconds: float, fps: float | None) -> int:
    return round(seconds * (fps or ASSUMED_FPS))


def idle_stretches(episode: Episode, idle: Mask) -> tuple[tuple[int, int, int], list[Stretch]]:
    """The idle steps at the start, at the end and in between; and where they lie."""
    counts = {"still": 0, "idle_start": 0, "idle_end": 0, "pause": 0}
    stretches, shortest = [], max(2, steps_in(SHORTEST_PAUSE_SECONDS, episode.fps))
    for start, stop in runs(idle):
        kind: FlagKind
        if start == 0:
            kind = "still" if stop == len(episode) else "idle_start"
        else:
            kind = "idle_end" if stop == len(episode) else "pause"
        if stop - start >= shortest:
            # A step that starts no sample teaches no policy to wait.
            sampled = int(np.count_nonzero(episode.starts_sample[start:stop]))
            stretches.append(Stretch.of(episode, kind, start, stop, sampled))
        elif kind == "pause":
            continue
        counts[kind] += stop - start
    return (counts["idle_start"] + counts["still"], counts["idle_end"], counts["pause"]), stretches


def time_gaps(episode: Episode, recorded_time: Floats) -> list[Stretch] | None:
    """Within the part of the recording that is packed. None if it has no clock."""
    first, last = int(episode.source_steps.min()), int(episode.source_steps.max())
    intervals = recorded_time[first + 1 : last + 1] - recorded_time[first:last]
    if not len(intervals) or not np.isfinite(intervals).all():
        return None
    usual = np.sort(intervals)[(len(intervals) - 1) // 2]
    if usual <= 0:
        return None
    gaps = []
    for at in np.flatnonzero(intervals > GAP_FROM * usual).tolist():
        # A step that is only stamped late is followed by one that seems early.
        made_up = max(0, usual - intervals[at + 1]) if at + 1 < len(intervals) else 0
        if (missing := round(min((intervals[at] - made_up) / usual, 2**53)) - 1) > 0:
            gaps.append(Stretch("time_gap", first + at, first + at + 2, missing))
    return gaps
