"""Measures how smoothly the robot moves in an episode, and ranks episodes by that.

The measure is the spectral arc length (SPARC) of Balasubramanian, Melendez-Calderon, Roby-Brami
and Burdet, "On the analysis of movement smoothness", 2015, with the constants that they advise.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from robodata_pipeline.core.arrays import Floats
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.review.measures.stretches import ASSUMED_FPS, Mask
from robodata_pipeline.review.measures.usual import FEWEST_OF_A_TASK
from robodata_pipeline.transforms.idle import idle_ends, unwrapped

FEWEST_STEPS = 10
HIGHEST_HZ = 10  # above this, a spectrum holds the sensor's noise and no human movement
LEAST_MAGNITUDE = 0.05  # of the spectrum's peak; the arc ends where it last reaches this
PADDING = 16  # times the steps, so that the spectrum is fine enough to follow


def smoothness(episode: Episode, idle: Mask) -> float | None:
    """Returns the spectral arc length of an episode's speed, between its idle start and end.

    One clean reach gives about -1.4, and each hesitation or correction lowers that. It depends on
    neither the size nor the duration of a movement. It is None if the robot hardly moves.
    """
    at_start, at_end = idle_ends(idle)
    steps = slice(at_start, len(idle) - at_end)
    if len(idle[steps]) < FEWEST_STEPS:
        return None
    speed = _speed(episode.state[steps], episode.state_names)
    if not speed.any():
        return None
    size = PADDING * 2 ** (len(speed) - 1).bit_length()
    magnitudes = np.abs(np.fft.rfft(speed / speed.sum(), size))
    magnitudes = magnitudes[: int(HIGHEST_HZ * size / (episode.fps or ASSUMED_FPS)) + 1]
    last = np.flatnonzero(magnitudes >= LEAST_MAGNITUDE)[-1]
    return -float(np.hypot(1 / last, np.diff(magnitudes[: last + 1])).sum()) if last else None


def _speed(states: Floats, names: Sequence[str]) -> Floats:
    """Returns how far the state moves in each step, without its grippers and on/off values."""
    states = unwrapped(states.astype(np.float64))
    changes = np.abs(np.diff(states, axis=0))
    is_arm = 2 * changes.max(axis=0) < np.ptp(states, axis=0)
    is_arm[[at for at, name in enumerate(names) if "gripper" in name.lower()]] = False
    return np.asarray(np.linalg.norm(changes[:, is_arm], axis=1))


def smoothness_ranks(
    measured: Sequence[float | None], instructions: Sequence[str]
) -> list[float | None]:
    """Returns each episode's place by smoothness as a share: 0.25 closes the smoothest quarter.

    A task with enough episodes is ranked by itself. Else keeping the best share would drop all
    episodes of a task that needs many separate movements.
    """
    sizes, peers = Counter(instructions), defaultdict(list)
    for at, (value, instruction) in enumerate(zip(measured, instructions, strict=True)):
        if value is not None:
            task = instruction if sizes[instruction] >= FEWEST_OF_A_TASK else None
            peers[task].append((-value, at))
    ranks: list[float | None] = [None] * len(measured)
    for members in peers.values():
        for place, (_, at) in enumerate(sorted(members), 1):
            ranks[at] = round(place / len(members), 6)
    return ranks
