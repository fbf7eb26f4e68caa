"""Finds the stretches of an episode in which the robot stands still, or a camera fails."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.ranges import Ranges, as_ranges
from robodata_pipeline.review.rows import FlagKind

Mask = NDArray[np.bool_]

ASSUMED_FPS = 20  # where the source gives none
SHORTEST_PAUSE_SECONDS = 0.5


class OddStretch(NamedTuple):
    """A run of steps in which the robot idles or a camera fails. It may earn a flag."""

    kind: FlagKind
    start: int  # source steps
    stop: int
    steps: int  # how many steps it spoils
    camera: int = -1

    @classmethod
    def of(
        cls, episode: Episode, kind: FlagKind, start: int, stop: int, steps: int, camera: int = -1
    ) -> "OddStretch":
        """Creates the record of a range of steps in which the robot idles or a camera fails.

        `start` and `stop` count the steps left after edits and transforms. The record has the step
        numbers of the original recording.
        """
        ends = episode.source_steps[start], episode.source_steps[stop - 1]
        return cls(kind, int(min(ends)), int(max(ends)) + 1, int(steps), camera)


def runs(mask: Mask) -> Ranges:
    """Returns the start and the stop of each run of true values."""
    return as_ranges(np.flatnonzero(mask))


def steps_in(seconds: float, fps: float | None) -> int:
    """Returns how many steps these seconds last, at an assumed rate if the source gives none."""
    return round(seconds * (fps or ASSUMED_FPS))


def idle_stretches(episode: Episode, idle: Mask) -> tuple[tuple[int, int, int], list[OddStretch]]:
    """Counts an episode's idle steps at its start, its end and between, and lists the long runs."""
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
            stretches.append(OddStretch.of(episode, kind, start, stop, sampled))
        elif kind == "pause":
            continue
        counts[kind] += stop - start
    return (counts["idle_start"] + counts["still"], counts["idle_end"], counts["pause"]), stretches
