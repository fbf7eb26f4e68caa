"""Converts 3-D rotations between quaternions, Euler angles, axis-angle and 6-D, with NumPy alone.

A rotation's components lie along the FIRST axis of every array here, as in [4, steps], and the
other axes broadcast. Quaternions are unit, in the order w, x, y, z. Nothing sums in an order that
depends on an array's shape, so one sample gives the same values alone as in a batch.
"""

from itertools import product

import numpy as np

from robodata_pipeline.core.arrays import Floats

_AXES = ["".join(axes) for axes in product("xyz", repeat=3) if axes[0] != axes[1] != axes[2]]
# The names of each form's values. r21 is the matrix's second row and first column.
ROTATION_FORMS = {
    "quat_xyzw": ("qx", "qy", "qz", "qw"),
    "quat_wxyz": ("qw", "qx", "qy", "qz"),
    "axis_angle": ("rx", "ry", "rz"),
    "rot6d": ("r11", "r21", "r31", "r12", "r22", "r32"),
    "rot6d_rows": ("r11", "r12", "r13", "r21", "r22", "r23"),
    "rot6d_interleaved": ("r11", "r12", "r21", "r22", "r31", "r32"),
    **{
        f"euler_{kind}{axes}": tuple(f"euler{turn}_{axis}" for turn, axis in enumerate(axes, 1))
        for kind in ("", "intrinsic_")
        for axes in _AXES
    },
}

UNIT_TOLERANCE = 0.05  # policies' and half-precision quaternions are a little off
_TOO_SHORT = 1e-7  # a vector of this length has no direction but that of its rounding errors


def to_quaternions(values: Floats, form: str, degrees: bool = False) -> Floats:
    """Converts rotations in one of `ROTATION_FORMS` to unit quaternions.

    A policy's prediction is seldom a valid rotation. So a quaternion is scaled to length 1, and 6-D
    axes are made orthonormal by Gram and Schmidt's method. Zeros, or parallel axes, give no turn.
    """
    if form.startswith("quat"):
        return _scaled_to_unit(values if form == "quat_wxyz" else values[[3, 0, 1, 2]])
    if form.startswith("rot6d"):
        turn = _from_columns(*_axes_of(values, form))
        return inverse(turn) if form == "rot6d_rows" else turn
    angles = np.radians(values) if degrees else values
    if form == "axis_angle":
        half = _length(angles) / 2
        return np.array([np.cos(half), *(angles * (np.sinc(half / np.pi) / 2))])
    turns = np.zeros((3, 4, *angles.shape[1:]))
    for turn, axis, angle in zip(turns, form[-3:], angles, strict=True):
        turn[0], turn[1 + "xyz".index(axis)] = np.cos(angle / 2), np.sin(angle / 2)
    outer, middle, inner = turns if "intrinsic" in form else turns[::-1]
    return compose(outer, compose(middle, inner))


def from_quaternions(turns: Floats, form: str, degrees: bool = False) -> Floats:
    """Converts unit quaternions to one of `ROTATION_FORMS`, the same for q as for -q.

    So w is not negative, and no angle passes half a turn.
    """
    if form.startswith("rot6d"):
        matrix = _matrix(turns)
        return np.array([matrix[name] for name in ROTATION_FORMS[form]])
    turns = np.where(turns[0] < 0, -turns, turns)
    if form.startswith("quat"):
        return turns if form == "quat_wxyz" else turns[[1, 2, 3, 0]]
    if form == "axis_angle":
        half = np.arctan2(_length(turns[1:]), turns[0])
        angles = turns[1:] * (2 / np.sinc(half / np.pi))
    else:
        angles = _euler_angles(turns, form)
    return np.asarray(np.degrees(angles) if degrees else angles)


def nearest_equivalent(values: Floats, near: Floats, form: str, degrees: bool = False) -> Floats:
    """Rewrites rotations with the quaternion sign or the angles that lie nearest to `near`."""
    if form.startswith("rot6d"):
        return values
    if form.startswith("quat"):
        return np.where(_dot(values, near) < 0, -values, values)
    if degrees:
        return np.degrees(nearest_equivalent(np.radians(values), np.radians(near), form))
    if form == "axis_angle":
        axis = _direction(np.where(_length(values) < _TOO_SHORT, near, values))
        return np.asarray(values + axis * _whole_turns(_dot(axis, near - values)))
    same, other = (way + _whole_turns(near - way) for way in (values, mirrored(values, form)))
    return np.where(_length(same - near) <= _length(other - near), same, other)


def rotation_fault(values: Floats, form: str, degrees: bool) -> tuple[int, str] | None:
    """Finds the step at which recorded values [components, T] are least like a rotation in `form`.

    It returns that step and what is wrong there, or None if all are rotations.
    """
    if form.startswith("quat"):
        lengths = {"quaternion": _length(values)}
    elif form.startswith("rot6d"):
        first, second = _axes_of(values, form)
        area = _length(_cross(_direction(first), second))
        lengths = {"axis": _length(first), "pair of axes": area}
    else:
        reach = np.abs(values).max(axis=0)
        if degrees or reach.max() <= 4 * np.pi:
            return None
        return int(reach.argmax()), (
            f"its angles reach {reach.max():.4g}, over two turns in radians. If they are degrees, "
            "set `degrees: true`"
        )
    for what, length in lengths.items():
        step = int(np.abs(length - 1).argmax())
        if abs(length[step] - 1) > UNIT_TOLERANCE:
            return step, f"the {what} has the length {length[step]:.3g}, not 1, so it is no {form}"
    return None


def compose(outer: Floats, inner: Floats) -> Floats:
    """Multiplies quaternions, which gives the rotation by `inner` and then by `outer`."""
    (a, b, c, d), (w, x, y, z) = outer, inner
    return np.array(
        [
            a * w - b * x - c * y - d * z,
            a * x + b * w + c * z - d * y,
            a * y - b * z + c * w + d * x,
            a * z + b * y - c * x + d * w,
        ]
    )


def inverse(turns: Floats) -> Floats:
    """Returns the unit quaternions that undo the given ones."""
    return np.concatenate([turns[:1], -turns[1:]])


def rotate(turns: Floats, vectors: Floats) -> Floats:
    """Turns 3-D vectors by unit quaternions."""
    sideways = 2 * _cross(turns[1:], vectors)
    return np.asarray(vectors + turns[0] * sideways + _cross(turns[1:], sideways))


def gimbal_lock(form: str) -> float:
    """Returns the middle Euler angle at which the first and the last axis coincide."""
    return 0 if form[-3] == form[-1] else np.pi / 2


def mirrored(angles: Floats, form: str) -> Floats:
    """Returns the other Euler angles of the same rotations, on the far side of the gimbal lock."""
    return np.array([angles[0] + np.pi, 2 * gimbal_lock(form) - angles[1], angles[2] + np.pi])


def _euler_angles(turns: Floats, form: str) -> Floats:
    """Converts unit quaternions to Euler angles, by the method of Bernardes and Viollet (2022).

    In gimbal lock the last angle is 0.
    """
    order = -1 if "intrinsic" in form else 1  # moving axes are fixed ones, taken backwards
    first, second, last = (1 + "xyz".index(axis) for axis in form[-3:][::order])
    other, handedness = 6 - first - second, 1 if (second - first) % 3 == 1 else -1
    a, b, c, d = turns[0], turns[first], turns[second], turns[other] * handedness
    if last != first:
        a, b, c, d = a - c, b + d, c + a, d - b
    cosine, sine = np.hypot(a, b), np.hypot(c, d)
    half_sum, half_difference = np.arctan2(b, a), np.arctan2(d, c)
    half_difference = np.where(sine < _TOO_SHORT, -order * half_sum, half_difference)
    half_sum = np.where(cosine < _TOO_SHORT, -order * half_difference, half_sum)
    angles = np.array(
        [
            half_sum - half_difference,
            2 * np.arctan2(sine, cosine) - gimbal_lock(form),
            (half_sum + half_difference) * (1 if last == first else handedness),
        ]
    )
    return np.asarray((angles - _whole_turns(angles))[::order])


def _axes_of(values: Floats, form: str) -> tuple[Floats, Floats]:
    """Splits 6-D rotations into the two columns, or rows, of the matrix that they hold."""
    return (values[::2], values[1::2]) if form == "rot6d_interleaved" else (values[:3], values[3:])


def _from_columns(first: Floats, second: Floats) -> Floats:
    """Converts the first two columns of rotation matrices to unit quaternions."""
    first = _direction(first)
    third = _direction(_cross(first, second))
    (r11, r21, r31), (r12, r22, r32), (r13, r23, r33) = first, _cross(third, first), third
    # Each row is the quaternion times one of its components. The largest rounds least.
    rows = np.array(
        [
            [1 + r11 + r22 + r33, r32 - r23, r13 - r31, r21 - r12],
            [r32 - r23, 1 + r11 - r22 - r33, r12 + r21, r13 + r31],
            [r13 - r31, r12 + r21, 1 - r11 + r22 - r33, r23 + r32],
            [r21 - r12, r13 + r31, r23 + r32, 1 - r11 - r22 + r33],
        ]
    )
    best = np.take_along_axis(rows, rows.diagonal().argmax(axis=-1)[None, None], axis=0)[0]
    return _scaled_to_unit(np.where(_length(third) == 0, 0, best))


def _matrix(turns: Floats) -> dict[str, Floats]:
    """Returns the entries of unit quaternions' rotation matrices that the 6-D forms hold."""
    w, x, y, z = turns
    return {
        "r11": 1 - 2 * (y * y + z * z),
        "r12": 2 * (x * y - w * z),
        "r13": 2 * (x * z + w * y),
        "r21": 2 * (x * y + w * z),
        "r22": 1 - 2 * (x * x + z * z),
        "r23": 2 * (y * z - w * x),
        "r31": 2 * (x * z - w * y),
        "r32": 2 * (y * z + w * x),
    }


def _scaled_to_unit(quaternions: Floats) -> Floats:
    """Scales quaternions to length 1. Zeros become the quaternion of no turn."""
    turns = _direction(quaternions)
    turns[0] = np.where(_length(quaternions) < _TOO_SHORT, 1, turns[0])
    return turns


def _direction(vectors: Floats) -> Floats:
    """Scales vectors to length 1, or to 0 if they are too short to point anywhere."""
    length = _length(vectors)
    return np.asarray(vectors / np.where(length < _TOO_SHORT, np.inf, length))


def _whole_turns(angles: Floats) -> Floats:
    """Rounds angles to the nearest multiple of 2π."""
    return np.asarray(2 * np.pi * np.round(angles / (2 * np.pi)))


def _length(vectors: Floats) -> Floats:
    return np.asarray(np.sqrt(_dot(vectors, vectors)))


def _dot(first: Floats, second: Floats) -> Floats:
    return np.asarray(sum(a * b for a, b in zip(first, second, strict=True)))


def _cross(first: Floats, second: Floats) -> Floats:
    (a, b, c), (x, y, z) = first, second  # np.cross takes several times as long
    return np.array([b * z - c * y, c * x - a * z, a * y - b * x])
