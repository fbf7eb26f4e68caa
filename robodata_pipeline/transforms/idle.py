"""Finds the steps at which the robot stands still, whatever its units.

A held arm trembles, so stillness is judged against the episode itself: between how little it moves
at rest and how much at work. In doubt a step counts as moving, so that nothing of worth is cut.
"""

import math

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Floats
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.ranges import as_ranges

Mask = NDArray[np.bool_]

WINDOW_SECONDS = 1 / 6
USUAL_FPS = 15  # where the rate is unknown
TREMOR = 4  # how many times its least tremor a still robot may show
LEAST_SHARE, MOST_SHARE = 0.02, 0.2  # of the motion at work, below which it is still
TWITCH, TWITCH_SHARE = 20, 0.1  # times that tremor; at most, of the episode's extent
# A dimension with this share of the widest range, and this many times its noise, is judged on its
# own too: it moves at this share of its top speed.
SMALL_SHARE, CLEAN_RATIO, CLEAN_SHARE = 0.02, 100, 0.3
STEADY_SHARE, STRAIGHT = 0.06, 0.93  # of the motion at work; the way made over the way gone
SWITCH_SHARE = 0.01  # of the widest range, for a jump to be a switch's and not a sensor's last bit


def idle_steps(episode: Episode) -> Mask:
    """Marks the steps after which neither state nor action moves for a sixth of a second.

    Both count, since a steady velocity command moves only the state.
    """
    return idle_among(episode.state, episode.action, episode.fps)


def window_of(fps: float | None) -> int:
    """Returns how many steps make a sixth of a second, the span in which motion is looked for."""
    return max(1, round((fps or USUAL_FPS) * WINDOW_SECONDS))


def idle_among(states: Floats, actions: Floats, fps: float | None) -> Mask:
    """Marks the steps at which the robot stands still, given its states and actions as arrays."""
    window = window_of(fps)
    state, action = _moving(states, window), _moving(actions, window)
    # A jolt in the first moment, with no new command, is the motors taking hold.
    if len(state) > 6 * window and not (
        action[: 4 * window].any() or state[2 * window : 4 * window].any()
    ):
        state[: 2 * window] = False
    return ~(state | action)


def idle_ends(idle: Mask) -> tuple[int, int]:
    """Returns how many idle steps an episode has at its start, and how many at its end.

    If every step is idle, all are counted as being at the start.
    """
    if idle.all():
        return len(idle), 0
    return int(idle.argmin()), int(idle[::-1].argmin())


def _moving(values: Floats, window: int) -> Mask:
    """Marks the steps after which a state or an action changes by more than its tremor."""
    values = unwrapped(values[:, values.min(axis=0) < values.max(axis=0)])
    if not values.size or len(values) <= 2 * window:
        return np.full(len(values), bool(values.size))
    motion, ranges = _spread_ahead(values, window), np.ptp(values, axis=0)
    # Tremor changes direction all the time, and slow work does not.
    bends = np.abs(values[2 * window :] - 2 * values[window:-window] + values[: -2 * window])
    tremor = np.sort(_lengths(bends))[len(bends) // 10]

    together = _lengths(motion)
    # The level of the fastest second, so that neither a spike nor a long wait sets it.
    fastest = min(max(len(values) // 10, 2 * window + 2), 6 * window, len(values) // 2)
    work = np.sort(together)[-1 - fastest]
    moving = together > np.clip(TREMOR * tremor, LEAST_SHARE * work, MOST_SHARE * work)
    # A twitch that leads nowhere is tremor too.
    least = min(TWITCH * tremor, TWITCH_SHARE * np.linalg.norm(ranges))
    for start, stop in as_ranges(np.flatnonzero(moving)) if least else ():
        moving[start:stop] = np.linalg.norm(np.ptp(values[start : stop + window], axis=0)) > least

    moving |= _steady(values, window, STEADY_SHARE * work)
    alone = motion[:, _stand_apart(values, ranges, bends)]
    return np.asarray(moving | (alone > CLEAN_SHARE * alone.max(axis=0)).any(axis=1))


def _steady(values: Floats, window: int, least: float) -> Mask:
    """Marks the steps in which the robot moves slowly but in one direction for half a second.

    This keeps slow, careful work from counting as idle. Sensor noise does not keep its direction.
    """
    moves = values[window:] - values[:-window]
    speeds, count = _lengths(moves), len(values) - 3 * window
    steady = np.zeros(len(values), bool)
    if count > 0:
        legs = np.array([speeds[at * window :][:count] for at in range(3)])
        is_straight = _lengths(values[3 * window :] - values[:count]) > STRAIGHT * legs.sum(axis=0)
        found = is_straight & (legs.min(axis=0) > least)
        for at in range(3):
            steady[at * window :][:count] |= found
    return steady


def _stand_apart(values: Floats, ranges: Floats, bends: Floats) -> Mask:
    """Marks the state or action dimensions that need their own threshold for detecting motion.

    These are on/off values, and those with a small range that is still well above their noise. One
    shared threshold would miss a gripper that moves in metres beside joints in degrees.
    """
    changes = np.diff(values, axis=0)
    finest = np.where(changes != 0, np.abs(changes), np.inf).min(axis=0)
    is_switch = finest >= SWITCH_SHARE * ranges.max()
    # A sensor's last bit flickers back and forth, and a gripper travels.
    travels = (changes[1:] * changes[:-1] > 0).sum(axis=0) > (changes != 0).sum(axis=0) / 2
    noise = np.sort(bends, axis=0)[len(bends) // 2]
    clean = ranges > CLEAN_RATIO * np.where(is_switch | travels, noise, np.maximum(noise, finest))
    return np.asarray(clean & (is_switch | (ranges < SMALL_SHARE * ranges.max())))


def _lengths(vectors: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("td,td->t", vectors, vectors)))


def _spread_ahead(values: Floats, window: int) -> Floats:
    """Returns how much each dimension varies (max - min) from each step to `window` steps later.

    The steps too near the episode's end repeat the result of the last full window.
    """
    count = len(values) - window
    low, high = values[:count].copy(), values[:count].copy()
    for ahead in range(1, window + 1):
        np.minimum(low, values[ahead : ahead + count], out=low)
        np.maximum(high, values[ahead : ahead + count], out=high)
    return np.asarray((high - low)[np.minimum(np.arange(len(values)), count - 1)])


def unwrapped(values: Floats) -> Floats:
    """Removes the jumps of a whole turn from dimensions that look like angles, in place."""
    ranges = np.ptp(values, axis=0)
    for turn in (2 * math.pi, 360):
        for index in np.flatnonzero((ranges > 0.9 * turn) & (ranges < 1.001 * turn)):
            changes = np.abs(np.diff(values[:, index]))
            if not ((changes > 0.25 * turn) & (changes < 0.75 * turn)).any():
                values[:, index] = np.unwrap(values[:, index], period=turn)
    return values
