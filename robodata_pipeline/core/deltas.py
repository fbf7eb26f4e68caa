"""Judges which dimensions of a dataset's action are deltas, from their names and their values.

A position command goes with where the state is, and a delta with how the state changes. Both are
tested by a linear fit on the whole state, so the two need not share an order, a frame or a unit.
Values cannot tell a delta from a velocity. Only a name can.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Floats
from robodata_pipeline.core.quantities import DELTAS, POSITIONS, named_grippers, quantities
from robodata_pipeline.core.source import Vector

EPISODES_JUDGED = 200  # callers spread this many over the dataset

_STEPS_JUDGED, _FEWEST_STEPS = 10_000, 15
_STATE_DIMENSIONS_JUDGED = 128
_LAGS = range(-2, 5)  # steps by which the state may trail the action, as after `shift_action`
_NOW = _LAGS.index(0)
# Shares of an action dimension's variance that a fit explains.
_CLEAR_FIT, _FAIR_FIT, _MARGIN = 0.9, 0.5, 0.05
_CENTRED_WITHIN = 0.75  # standard deviations between the mean and zero
_SWITCH_SHARE = 0.8  # of the steps, at either end of the range

Mask = NDArray[np.bool_]


class Trajectory(NamedTuple):
    """The states and the actions of one episode."""

    state: Floats  # [T, S]
    action: Floats  # [T, A]


def delta_dimensions(action: Vector, trajectories: Sequence[Trajectory]) -> list[int]:
    """Lists the action's dimensions that command a change (a delta), not a target position.

    Names and recorded values both count, since datasets also call deltas "x" or "pos".
    """
    width = trajectories[0].action.shape[1]
    named = quantities(action, width)
    is_named = np.array([kind == DELTAS for kind in named])
    is_open = np.array([kind in (None, POSITIONS) for kind in named])
    evident, plausible = _judge_values(trajectories)
    plausible[named_grippers(action, width)] = False
    deltas = is_named | (is_open & evident)
    # The state may show some deltas poorly, such as small turns beside a quaternion.
    if (evident & deltas).any():
        deltas |= is_open & plausible
    return list(np.flatnonzero(deltas).tolist())


def _judge_values(trajectories: Sequence[Trajectory]) -> tuple[Mask, Mask]:
    """Returns two masks of action dimensions: those that clearly are deltas, and those that may be.

    A delta commands a change, so a linear fit predicts it better from the state's change than from
    the state itself.
    """
    action, states, changes = _sample_steps(trajectories)
    if len(action) < _FEWEST_STEPS:
        return np.zeros(action.shape[1], bool), np.zeros(action.shape[1], bool)
    by_state = np.max([_fit(state, action) for state in states], axis=0)
    by_change = np.max([_fit(change, action) for change in changes], axis=0)

    low, high = action.min(axis=0), action.max(axis=0)
    at_an_end = np.minimum(action - low, high - action) < 0.05 * (high - low)
    is_switch = at_an_end.mean(axis=0) > _SWITCH_SHARE
    is_centred = np.abs(action.mean(axis=0)) <= _CENTRED_WITHIN * action.std(axis=0)
    looks_like_one = is_centred & ~is_switch

    needed = np.where(looks_like_one, _FAIR_FIT, _CLEAR_FIT)
    evident = by_change > np.maximum(needed, by_state + _MARGIN)
    # A state that also holds velocities explains a delta both ways.
    positions = states[:, :, ~_are_velocities(states[_NOW], changes[_NOW - 1])]
    by_positions = np.max([_fit(state, action) for state in positions], axis=0)
    evident |= (by_change > _CLEAR_FIT) & (by_positions < _FAIR_FIT)
    is_change, is_state = _compare_in_order(action, states, changes[_NOW])
    evident = (evident & ~is_state) | is_change

    plausible = looks_like_one & (by_state < np.maximum(_FAIR_FIT, by_change + _MARGIN))
    # Zeros among deltas are an unused axis. After the last of them, they may be an unused gripper.
    last = np.flatnonzero((evident | plausible) & (low < high)).max(initial=-1)
    return evident, plausible & (np.arange(len(plausible)) <= last)


def _compare_in_order(action: Floats, states: Floats, change: Floats) -> tuple[Mask, Mask]:
    """Returns two masks of action dimensions: those that are deltas, and target positions.

    Action dimension i is compared only with state dimension i and its change. That works where a
    fit to the whole state fails: in steady or swinging motion, or with few episodes.
    """
    is_change, is_state = np.zeros((2, action.shape[1]), bool)
    width = min(action.shape[1], change.shape[1])
    action, states, change = action[:, :width], states[:, :, :width], change[:, :width]
    with_state = np.array([np.diag(_pair_fits(state, action)) for state in states])
    is_state[:width] = with_state.max(axis=0) > _CLEAR_FIT
    follows = (np.diag(_pair_fits(change, action)) > _CLEAR_FIT) & (with_state[_NOW] < _FAIR_FIT)
    equals = np.linalg.norm(action - change, axis=0) < _MARGIN * np.linalg.norm(action, axis=0)
    is_change[:width] = equals | (follows & ~is_state[:width])
    return is_change, is_state


def _are_velocities(state: Floats, last_change: Floats) -> Mask:
    """Finds the state dimensions that are velocities: those that track another one's change."""
    fits = _pair_fits(state, last_change)
    return np.asarray(((fits > _FAIR_FIT) & (fits > 2 * fits.T)).any(axis=1))


def _pair_fits(first: Floats, second: Floats) -> Floats:
    """Measures the R² of each column of `first` with each column of `second`."""
    return np.asarray((_standardised(first).T @ _standardised(second)) ** 2)


def _sample_steps(trajectories: Sequence[Trajectory]) -> tuple[Floats, Floats, Floats]:
    """Draws random steps from episodes, and returns their actions, states and state changes.

    Actions are [steps, A]. The others are [lags, steps, S], taken at a few offsets in time from
    each step, since a robot may respond late.
    """
    actions, states, changes = [], [], []
    random, share = np.random.default_rng(0), _STEPS_JUDGED // len(trajectories)
    for state, action in trajectories:
        count, state = len(action) - 1, state[:, :_STATE_DIMENSIONS_JUDGED]
        steps = random.choice(count, share, replace=False) if count > share else np.arange(count)
        lagged = np.clip(np.add.outer(_LAGS, steps), 0, count - 1)
        actions.append(action[steps])
        states.append(state[lagged])
        changes.append(state[lagged + 1] - state[lagged])
    state, change = np.concatenate(states, axis=1), np.concatenate(changes, axis=1)
    if change.size:  # an angle that wraps, or a quaternion that flips, would drown all real motion
        usual = np.quantile(np.abs(change[_NOW]), 0.9, axis=0)
        leap = np.maximum(10 * usual, np.ptp(state, axis=(0, 1)) / 2)
        change[np.abs(change) > leap] = 0
    return np.concatenate(actions), state, change


def _fit(inputs: Floats, action: Floats) -> Floats:
    """Measures how well a linear fit on `inputs` explains each action dimension, as adjusted R².

    It is 0 where there are too few steps to tell.
    """
    inputs, action = _standardised(inputs), _standardised(action)
    variances, directions = np.linalg.eigh(inputs.T @ inputs)
    kept = variances > 1e-8
    freedom = len(inputs) - 1 - np.count_nonzero(kept)
    if freedom < len(inputs) / 2:
        return np.zeros(action.shape[1])
    explained = (directions[:, kept].T @ (inputs.T @ action)) ** 2 / variances[kept, None]
    return np.asarray(1 - (1 - explained.sum(axis=0)) * (len(inputs) - 1) / freedom)


def _standardised(values: Floats) -> Floats:
    """Scales each column of a matrix to mean 0 and norm 1. A constant one becomes zeros."""
    centred = values - values.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    return np.asarray(centred / np.where(np.ptp(values, axis=0) > 0, lengths, np.inf))
