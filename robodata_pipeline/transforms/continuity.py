"""Writes an episode's orientations without jumps.

An orientation has several quaternions, Euler triples and rotation vectors. Each step takes the one
nearest to the step before. That leaves one choice for the whole episode, which is made so that
episodes around the same pose agree, also around half a turn, where a gripper points down.
"""

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Floats
from robodata_pipeline.core.rotations import from_quaternions, gimbal_lock, mirrored, to_quaternions

_NEAR_HALF_A_TURN = 0.4  # radians, within which an angle counts as +π and not as -π
_SINGULAR_WITHIN = 1e-6  # float32 leaves this much of an angle that should be zero


def without_jumps(turns: Floats, form: str, degrees: bool) -> Floats:
    """Converts an episode's quaternions, [T, 4] as w, x, y, z, to continuous values in `form`."""
    if form.startswith("rot6d"):
        return from_quaternions(turns.T, form).T
    if form.startswith("quat"):
        return _quaternions(turns)[:, [0, 1, 2, 3] if form == "quat_wxyz" else [1, 2, 3, 0]]
    angles = _rotation_vectors(turns) if form == "axis_angle" else _euler_angles(turns, form)
    return np.degrees(angles) if degrees else angles


def _quaternions(turns: Floats) -> Floats:
    """Takes the sign flips between steps out of quaternions, [T, 4] as w, x, y, z.

    As q and -q are the same rotation, the overall sign is chosen to make the first component whose
    mean is clearly not 0 positive.
    """
    values = turns * _signs_that_align(turns)[:, None]
    mean = values.mean(axis=0)
    leading = np.argmax(np.abs(mean) > np.sin(_NEAR_HALF_A_TURN / 2))
    return np.asarray(values if mean[leading] >= 0 else -values)


def _rotation_vectors(turns: Floats) -> Floats:
    """Converts quaternions to rotation vectors without jumps, [T, 3] in radians.

    Their length may pass half a turn.
    """
    values = _quaternions(turns)
    sines = np.linalg.norm(values[:, 1:], axis=1)
    axes = values[:, 1:] / np.where(sines > 0, sines, 1)[:, None]
    axes = axes[_last_step_where(sines > 0)]
    signs = _signs_that_align(axes)
    angles = np.unwrap(signs * 2 * np.arctan2(sines, values[:, 0]))
    return np.asarray(axes * (signs * angles)[:, None])


def _euler_angles(turns: Floats, form: str) -> Floats:
    """Converts quaternions to Euler angles without jumps, [T, 3] in radians.

    The angles may pass half a turn.
    """
    angles = _through_gimbal_lock(from_quaternions(turns.T, form).T, form)
    beyond = mirrored(angles.T, form).T
    crosses = _distance(beyond[1:], angles[:-1]) < _distance(angles[1:], angles[:-1])
    is_beyond = np.cumsum(np.r_[False, crosses]) % 2 == 1
    if is_beyond.mean() > 0.5:
        is_beyond = ~is_beyond
    angles = np.unwrap(np.where(is_beyond[:, None], beyond, angles), axis=0)
    whole_turns = np.round((angles.mean(axis=0) - _NEAR_HALF_A_TURN) / (2 * np.pi))
    return np.asarray(angles - 2 * np.pi * whole_turns)


def _through_gimbal_lock(angles: Floats, form: str) -> Floats:
    """Keeps the third Euler angle steady during gimbal lock, and lets the first make up for it.

    In the lock, only the sum or the difference of the two counts.
    """
    is_locked = np.abs(np.sin(angles[:, 1] - gimbal_lock(form))) < _SINGULAR_WITHIN
    if not is_locked.any():
        return angles
    shift = angles[_last_step_where(~is_locked), 2] - angles[:, 2]
    added, subtracted = (angles + np.outer(shift, [sign, 0, 1]) for sign in (1, -1))
    true = to_quaternions(angles.T, form)
    fits = [np.abs((to_quaternions(way.T, form) * true).sum(axis=0)) for way in (added, subtracted)]
    return np.where((fits[0] >= fits[1])[:, None], added, subtracted)


def _signs_that_align(vectors: Floats) -> Floats:
    """Returns a sign for each quaternion or axis, so that none points away from the one before."""
    agreement = np.einsum("td,td->t", vectors[1:], vectors[:-1])
    return np.cumprod(np.r_[1, np.where(agreement < 0, -1, 1)], dtype=np.float64)


def _last_step_where(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Returns, for each step, the index of the latest step so far at which `mask` is true.

    Steps before the first true value get the index of that first one.
    """
    return np.maximum.accumulate(np.where(mask, np.arange(len(mask)), mask.argmax()))


def _distance(angles: Floats, others: Floats) -> Floats:
    return np.asarray(np.abs((angles - others + np.pi) % (2 * np.pi) - np.pi).sum(axis=1))
