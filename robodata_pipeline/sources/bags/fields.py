"""Finds the text or the named numbers in a message: joints, poses, twists and arrays alike."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import BadEpisode

Names = tuple[str, ...]
Reading = tuple[Names, Sequence[float]]

_NUMBERS = float, int, np.number, np.bool_
_LISTS, _TEXTS = (np.ndarray, list, Sequence), (str, bytes)

_JOINT_NAMES = "name", "joint_names", "names"
# What the bare topic stands for, where its messages name joints.
_POSITIONS = "position", "positions", "feedback.positions", "actual.positions"
# Where the state of a ros2_control controller has what it was told. It was `desired` in ROS 1.
_COMMANDED = "reference.", "desired."
# No measurements. Nor has the place of one of /tf's `transforms` in their list any meaning.
_IGNORED = "header", "stamp", "timestamp", "layout", "time_from_start", "transforms"


class Field(NamedTuple):
    """Extracts one field's numbers and their names from any ROS message of one type."""

    read: Callable[[Any], Reading]
    of_joints: bool  # whether a message may hold any of the names, in any order


def field_of(message: Any, path: str) -> Field:
    """Returns a reader of one field, like "pose.position", for ROS messages of this one's type.

    An empty `path` selects all the numbers in a message.
    """
    if _lists_joints(message):
        return Field(partial(_of_listed_joints, path), True)
    if names := _joint_names(message):
        if hasattr(message, "points"):
            return Field(partial(_of_trajectory, names, path), True)
        if _is_list(attrgetter(path)(message)):
            return Field(partial(_of_parallel_arrays, names, path), True)
    return Field(partial(_flattened, attrgetter(path) if path else _itself), False)


def numeric_fields(message: Any) -> dict[str, tuple[Names, bool, bool]]:
    """Finds the fields of a ROS message that hold numbers, by their dotted paths.

    Each path maps to a tuple: the names of the field's values, whether those are joint names, and
    whether all the values are booleans.
    """
    has_joints = _lists_joints(message) or bool(_joint_names(message))
    inside = message
    if has_joints:
        inside = next(iter(getattr(message, "joints", getattr(message, "points", [message]))), None)
    found, refusal = {}, None
    for path in (*([] if has_joints else [""]), *_paths(inside)):
        try:
            field = field_of(message, path)
            names, values = field.read(message)
        except BadEpisode as fault:
            refusal = refusal or fault
            continue
        # Beside joints, only what is named after them: by position they would get mixed up.
        if names and (field.of_joints or not has_joints or len(names) == 1):
            are_flags = all(isinstance(value, bool | np.bool_) for value in values)
            found[path] = names, field.of_joints, are_flags
    if refusal and not found:
        raise refusal
    return found


def text_of(message: Any) -> str | None:
    """Returns the text that a message such as a std_msgs/String holds, or None for any other."""
    text = getattr(message, "data", getattr(message, "text", message))
    return text if isinstance(text, str) else None


def default_path(paths: Sequence[str]) -> str | None:
    """Picks the message field to read when the user names a ROS topic but no field.

    That is the whole message ("") if it can be read as numbers, or else the joint positions.
    """
    return next((path for path in ("", *_POSITIONS) if path in paths), None)


def commanded_paths(paths: Iterable[str]) -> list[str]:
    """Picks the fields in which a ROS controller's state message repeats its commands."""
    return [path for path in paths if path.startswith(_COMMANDED)]


def joints_in(message: Any) -> Names:
    if _lists_joints(message):
        return tuple(joint.name for joint in message.joints)
    return tuple(getattr(message, field)) if (field := _joint_names(message)) else ()


def _lists_joints(message: Any) -> bool:
    """Tells whether a message has a list of named joints, as foxglove.JointStates does."""
    joints = getattr(message, "joints", None)
    return _is_list(joints) and all(hasattr(joint, "name") for joint in joints or ())


def _joint_names(message: Any) -> str | None:
    """Returns the field of a message that names the joints of its arrays, if there is one."""
    for field in _JOINT_NAMES:
        names: Any = getattr(message, field, None)
        if _is_list(names) and all(isinstance(name, str) for name in names):
            return field
    return None


def _of_parallel_arrays(field: str, path: str, message: Any) -> Reading:
    return _paired(getattr(message, field), attrgetter(path)(message), path)


def _of_trajectory(field: str, path: str, message: Any) -> Reading:
    if len(message.points) > 1:
        raise BadEpisode(
            f"holds a plan of {len(message.points):,} points, not one command. The controller's "
            "state has what was commanded at each moment"
        )
    values = attrgetter(path)(message.points[0]) if message.points else ()
    return _paired(getattr(message, field), values, path)


def _paired(names: Sequence[str], values: Any, path: str) -> Reading:
    if not len(values):  # a publisher leaves empty what it does not measure
        return (), ()
    if not _is_number(values[0]):
        raise BadEpisode(f"has no numbers in '{path}'")
    if names and len(names) != len(values):
        raise BadEpisode(f"has {len(values)} values of '{path}' for {len(names)} joints")
    return tuple(names) or _indices("", len(values)), values


def _of_listed_joints(path: str, message: Any) -> Reading:
    values = [(joint.name, _optional(joint, path)) for joint in message.joints]
    known = [(name, value) for name, value in values if _is_number(value)]
    return tuple(name for name, _ in known), [value for _, value in known]


def _optional(message: Any, field: str) -> Any:
    """Returns a field's value, or None if it was never set, for which protobuf would give 0."""
    described = hasattr(message, "DESCRIPTOR") and message.DESCRIPTOR.fields_by_name.get(field)
    if described and described.has_presence and not message.HasField(field):
        return None
    return getattr(message, field, None)


def _flattened(get: Callable[[Any], Any], message: Any) -> Reading:
    names: list[str] = []
    values: list[float] = []
    _flatten(get(message), "", names, values)
    return tuple(names), values


def _flatten(value: Any, name: str, names: list[str], values: list[float]) -> None:
    if _is_number(value):
        names.append(name)
        values.append(value)
    elif not _is_list(value):
        for field in _fields(value):
            if not field.endswith("covariance"):
                _flatten(getattr(value, field), f"{name}.{field}" if name else field, names, values)
    elif len(values) + len(value) > limits.DIMENSIONS:
        raise BadEpisode(f"has more than {limits.DIMENSIONS:,} numbers in a message, the limit")
    elif isinstance(value, np.ndarray):
        names += _indices(name, len(value))
        values += value.tolist()
    else:
        for indexed, item in zip(_indices(name, len(value)), value, strict=True):
            _flatten(item, indexed, names, values)


@lru_cache(256)
def _indices(name: str, count: int) -> Names:
    return tuple(f"{name}[{index}]" for index in range(count))


def _paths(value: Any, depth: int = 8) -> Iterator[str]:
    """Yields a message's dotted field paths, down to `depth`: a protobuf type may hold itself."""
    for field in _fields(value) if depth else ():
        yield field
        yield from (f"{field}.{rest}" for rest in _paths(getattr(value, field), depth - 1))


def _fields(value: Any) -> Sequence[str]:
    kind: Any = type(value)
    return _wanted(vars(value)) if kind is SimpleNamespace else _of_type(kind)


@lru_cache(1024)
def _of_type(type: Any) -> Sequence[str]:
    if dataclasses.is_dataclass(type):
        return _wanted([field.name for field in dataclasses.fields(type)])
    if not hasattr(type, "DESCRIPTOR"):
        return ()
    own = type.DESCRIPTOR
    return _wanted([field.name for field in own.fields if field.message_type != own])


def _wanted(fields: Any) -> list[str]:
    made_up = "__msgtype__", "structure_needs_at_least_one_member"  # by rosbags
    return [field for field in fields if field not in (*_IGNORED, *made_up)]


def _is_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS)


def _is_list(value: Any) -> bool:
    return isinstance(value, _LISTS) and not isinstance(value, _TEXTS)


def _itself(message: Any) -> Any:
    return message
