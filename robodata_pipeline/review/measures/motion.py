"""Measures how each dimension of one episode moves, and how the state follows the action."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.steps import FLOAT32_MAX
from robodata_pipeline.review.measures.stretches import Mask, steps_in

SKETCH_PARTS = 6
OUTLYING_SHARE = 0.02  # of the steps, at each end of a dimension's range
ABRUPT_RATIO = 4  # of a jump to the changes around it
_AROUND = np.arange(-4, 5)
SHORTEST_FOR_JERK = 10
JERKS_LEFT_OUT = 12  # a jump makes three
SHORTEST_HOLD = 3  # steps; a switch that flips back sooner is a glitch
SHORTEST_FOR_LAG, LONGEST_LAG_SECONDS = 16, 1.5
_LARGEST = FLOAT32_MAX / 4  # so that figures can be subtracted
FOLLOWS_FROM = 0.5  # correlation


class Motion(NamedTuple):
    """The range, jumps, jerk and standstills of each state and action dimension of an episode.

    Each field has a value for each dimension of the state, then of the action.

    With a row for each episode, it describes a dataset. Steps are the source's.
    """

    low: Floats  # the ends of its range, without outliers
    high: Floats
    jump: Floats  # the largest change in one step
    abrupt_at: Floats  # the step that it leads to, or -1 if it is part of a movement or a switch
    jerk: Floats  # the mean size of the third difference
    jitter: Floats  # the same without the largest, since a few jumps or flips are no jitter
    held: Floats  # the most steps for which it kept exactly one value while the robot moved
    held_start: Floats
    held_stop: Floats
    ignored: Floats  # the furthest that its action went while it kept exactly one value
    ignored_start: Floats
    ignored_stop: Floats


FIGURES = len(Motion._fields) + SKETCH_PARTS


def measure_motion(episode: Episode, idle: Mask) -> tuple[int | None, NDArray[np.float32]]:
    """Measures how many steps an episode's state lags its action, and how each dimension moves.

    The second result has a column for each state and action dimension. Its rows are the fields of
    `Motion`, and then the mean value in each of several equal parts of the episode.
    """
    width, steps = episode.state.shape[1], len(episode)
    values = np.concatenate([episode.state.T, episode.action.T])  # [S + A, T]
    values = np.ascontiguousarray(values)
    figures = np.zeros((FIGURES, len(values)))
    motion, sketch = Motion(*figures[:-SKETCH_PARTS]), figures[-SKETCH_PARTS:]

    starts, sizes = _parts(steps)
    sketch[:] = np.add.reduceat(values, starts, axis=1).T / sizes
    ranked, cut = np.sort(values, axis=1), max(int(steps * OUTLYING_SHARE), int(steps > 4))
    motion.low[:], motion.high[:] = ranked[:, cut], ranked[:, -1 - cut]
    lag = None
    if steps > 1:
        change = values[:, 1:] - values[:, :-1]
        states, actions = _pairs(episode.state_names, episode.action_names, width, len(values))
        reach = min(steps // 4, max(SHORTEST_FOR_LAG, steps_in(LONGEST_LAG_SECONDS, episode.fps)))
        lag, of_positions = _lag(change[states], change[actions], values[actions, :-1], reach)
        if steps >= SHORTEST_FOR_JERK:
            motion.jerk[:], motion.jitter[:] = _jerk(change)
        _jumps(motion, change, ranked, episode.source_steps)
        followed = (states, actions, lag or 0) if of_positions else None
        _holds(motion, values, change[:width] == 0, idle, followed, episode.source_steps)
    return lag, np.clip(figures, -_LARGEST, _LARGEST).astype(np.float32)


@lru_cache(4096)
def _parts(steps: int) -> tuple[Ints, Ints]:
    """Divides an episode's steps into a fixed number of nearly equal, consecutive ranges.

    Returns each range's first step and its length.
    """
    starts = np.arange(SKETCH_PARTS) * steps // SKETCH_PARTS
    return starts, np.maximum(np.diff(starts, append=steps), 1)[:, None]


@lru_cache(16)
def _pairs(
    state_names: tuple[str, ...], action_names: tuple[str, ...], width: int, both: int
) -> tuple[Ints, Ints]:
    """Pairs dimensions of the state with those of the action: by name, or else in order.

    Returns two arrays of indices into the state and action joined together, which has `both`
    dimensions, the first `width` of them the state's.
    """
    shared = [name for name in state_names if action_names.count(name) == 1]
    if 2 * len(shared) >= min(width, both - width):
        pairs = [(state_names.index(name), action_names.index(name)) for name in shared]
    else:
        pairs = [(at, at) for at in range(min(width, both - width))]
    states, actions = np.array(pairs).T
    return states, width + actions


def _lag(
    state_change: Floats, action_change: Floats, action: Floats, reach: int
) -> tuple[int | None, bool]:
    """Finds by how many steps the state trails the action, and whether the commands are positions.

    The lag is the shift at which the state's speed best matches the commanded one, or None if none
    does. If the commands are velocities, the action itself is that speed. A state that obeys at
    once shows the effect in the next step, which is a lag of 1.
    """
    steps = state_change.shape[1]
    if steps < SHORTEST_FOR_LAG:
        return None, False
    speeds = np.array([state_change, action_change, action])
    speeds -= speeds.sum(axis=2, keepdims=True) / steps
    norms = np.sqrt(np.einsum("fdt,fdt->fd", speeds, speeds))
    speeds /= np.where(norms > 0, norms, 1)[..., None]
    size = -(-(steps + reach) // 64) * 64
    spectra = np.fft.rfft(speeds, size)
    circular = np.fft.irfft(spectra[0] * spectra[1:].conj(), size)
    each = np.concatenate([circular[..., -reach:], circular[..., : reach + 1]], axis=2)
    # The dimensions that follow closely decide, whatever their units. Fingers seldom do.
    weights = each.max(axis=2) ** 4 + 1e-12
    correlation = np.einsum("fds,fd->fs", each, weights / weights.sum(axis=1, keepdims=True))
    of_velocities, at = divmod(int(correlation.argmax()), 2 * reach + 1)
    by_chance = 5 / math.sqrt(steps)
    if correlation[of_velocities, at] < max(FOLLOWS_FROM, min(by_chance, 0.95)):
        return None, False
    return at - reach + of_velocities, not of_velocities


def _jerk(change: Floats) -> tuple[Floats, Floats]:
    """Returns each dimension's mean absolute jerk (third difference) in an episode, twice.

    The first mean is over all steps. The second leaves out the steps with the largest jerk.
    """
    size = np.sort(np.abs(np.diff(change, 2)), axis=1)
    count = size.shape[1]
    kept = count - min(count // 2, max(JERKS_LEFT_OUT, count // 20))
    return size.sum(axis=1) / count, size[:, :kept].sum(axis=1) / kept


def _jumps(motion: Motion, change: Floats, ranked: Floats, source_steps: Ints) -> None:
    """Fills in `motion` with each state or action dimension's largest one-step change.

    It also records the step of that change if it is abrupt, and otherwise -1.
    """
    size, rows = np.abs(change), np.arange(len(change))
    at = size.argmax(axis=1)
    motion.jump[:] = size[rows, at]
    at -= (at > 0) & (2 * size[rows, at - 1] > motion.jump)  # a spike begins on its way out
    # Near an end the window is moved inwards, so that it never counts the jump twice.
    steps = size.shape[1]
    if steps >= len(_AROUND):
        centre = np.maximum(np.minimum(at, steps - 1 - _AROUND[-1]), _AROUND[-1])
        size = size[rows[:, None], centre[:, None] + _AROUND]
    around = np.sort(size, axis=1)[:, (size.shape[1] - 1) // 2]
    is_abrupt = motion.jump > ABRUPT_RATIO * np.maximum(around, motion.jitter)
    if steps >= 2 * SHORTEST_HOLD and is_abrupt.any():
        low, high = ranked[:, :1], ranked[:, -1:]
        lows, highs = (ranked == low).sum(axis=1), (ranked == high).sum(axis=1)
        is_abrupt &= (lows + highs <= steps) | (np.minimum(lows, highs) < SHORTEST_HOLD)
    motion.abrupt_at[:] = np.where(is_abrupt, source_steps[at + 1], -1)


def _holds(
    motion: Motion,
    values: Floats,
    same: Mask,
    idle: Mask,
    followed: tuple[Ints, Ints, int] | None,
    source_steps: Ints,
) -> None:
    """Stores in `motion` each state dimension's worst run of one value while it should move.

    `same` [S, T - 1] is true where the next state has exactly the same value. `followed` gives the
    indices of matching state and action dimensions, and the steps by which the state lags.
    """
    if not same.any():
        return
    # For each step but the first, the step since which its value has been the same.
    since = np.maximum.accumulate(np.where(same, 0, np.arange(1, len(idle))), axis=1)

    def worst(rows: Any, amounts: Floats) -> tuple[Floats, Ints, Ints]:
        each, begun = np.arange(len(amounts)), since[rows]
        at = amounts.argmax(axis=1)
        start = begun[each, at]
        last = (begun <= start[:, None]).sum(axis=1)
        return amounts[each, at], source_steps[start], source_steps[last] + 1

    state, moved = slice(len(same)), np.cumsum(~idle)
    held = worst(state, moved[1:] - moved[since])
    motion.held[state], motion.held_start[state], motion.held_stop[state] = held
    if followed:
        rows, actions, lag = followed
        # The last commands have not had the time to take effect.
        due = np.maximum(np.arange(1, len(idle)) - max(lag, 0), since[rows])
        drift = np.abs(values[actions[:, None], due] - values[actions[:, None], since[rows]])
        ignored = worst(rows, drift)
        motion.ignored[rows], motion.ignored_start[rows], motion.ignored_stop[rows] = ignored
