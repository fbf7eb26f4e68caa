"""Finds the black, blurred and frozen stretches of one camera in one episode.

It goes by what was measured on the source's pixels, so `image` settings change no flag.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.episode import Episode
from robodata_pipeline.media.looks import BLACK_UP_TO, UNDECODABLE
from robodata_pipeline.review.measures.stretches import Mask, OddStretch, runs, steps_in
from robodata_pipeline.review.rows import FlagKind

SHORTEST_SECONDS, FEWEST_FRAMES = 0.5, 5  # of a blurred or frozen stretch
BLURRED_BELOW = 0.5  # of the sharpness of a detailed frame
LEAP_FROM = 12  # levels
REPEATS_FROM = 0.75  # of its frames; a coder may well skip every second one of a quiet scene
QUIET_RATIO = 3  # of a freeze without a leap to the scene's longest other standstill


def camera_stretches(
    episode: Episode, idle: Mask, camera: int, looks: NDArray[Any]
) -> tuple[float, list[OddStretch]]:
    """Finds where one camera is black, blurred, frozen or undecodable in one episode.

    Returns the sharpness of its sharper frames (0 if all are black), and the faulty runs of steps.
    `looks` has the brightness, sharpness and change of each step's frame.
    """
    (steps,) = np.nonzero(looks["picture"])
    looks = looks[steps]
    shortest = max(FEWEST_FRAMES, min(steps_in(SHORTEST_SECONDS, episode.fps), len(steps)))

    def stretch(kind: FlagKind, start: int, stop: int) -> OddStretch:
        return OddStretch.of(episode, kind, steps[start], steps[stop - 1] + 1, stop - start, camera)

    is_lit, is_damaged = looks["brightest"] > BLACK_UP_TO, looks["brightest"] == UNDECODABLE
    found = [stretch("undecodable", *run) for run in runs(is_damaged)]
    found += [stretch("black", *run) for run in runs(~is_lit & ~is_damaged)]
    if not is_lit.any():
        return 0, found

    sharpness = looks["sharpness"]
    detailed = float(np.sort(sharpness[is_lit])[np.count_nonzero(is_lit) * 9 // 10])
    for start, stop in runs(is_lit & (sharpness > 0) & (sharpness < BLURRED_BELOW * detailed)):
        if stop - start >= shortest:
            found.append(stretch("blurred", start, stop))

    moving = ~idle[steps]
    for start, stop in _freezes(looks, shortest):
        # While the robot rests, a simulated or a noiseless scene rightly stands still.
        should_move = 2 * np.count_nonzero(moving[start:stop]) >= shortest
        if is_lit[start] and (should_move or stop - start == len(steps)):
            found.append(stretch("frozen", start, stop))
    return detailed, found


def _freezes(looks: NDArray[Any], shortest: int) -> Iterator[tuple[int, int]]:
    """Finds the runs of steps in which a camera is frozen, and not just filming a still scene.

    An unchanging picture counts as frozen if it ends in a sudden large change, if its frames are
    exact copies, or if it lasts far longer than the episode's other still pictures.
    """
    starts = np.flatnonzero(np.r_[True, looks["picture"][1:] != looks["picture"][:-1]])
    lengths = np.diff(starts, append=len(looks))
    leaps = np.r_[looks["change"][starts[1:]] >= LEAP_FROM, False]
    repeats = np.add.reduceat(looks["repeats"], starts, dtype=int) > REPEATS_FROM * lengths
    second_longest = np.sort(np.r_[0, 0, lengths[~leaps]])[-2]
    is_last = starts + lengths == len(looks)  # nothing shows how it would have ended
    stands_out = (lengths >= QUIET_RATIO * second_longest) & (is_last | (lengths >= 2 * shortest))
    is_freeze = (lengths >= shortest) & (leaps | repeats | stands_out)
    for start, length in zip(starts[is_freeze].tolist(), lengths[is_freeze].tolist(), strict=True):
        yield start, start + length
