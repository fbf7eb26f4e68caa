"""Finds the topic and the field that a key names, and the usual state and action of a bag."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

from robodata_pipeline.core.columns import Column
from robodata_pipeline.core.errors import RobodataError, counted, did_you_mean, some_of
from robodata_pipeline.sources.arrays import NEXT_STATE
from robodata_pipeline.sources.bags.fields import Names, commanded_paths, default_path
from robodata_pipeline.sources.bags.listing import Topic
from robodata_pipeline.sources.bags.series import Key

_COMMAND = re.compile(
    r"(?i)command|cmd|action|target|goal|leader|master|teleop|desired|setpoint|joint_trajectory$"
)
_OF_A_PART = re.compile(r"(?i)grip|hand|finger|claw|base|wheel|head|torso|left|right|vel")
_OF_NO_JOINTS = re.compile(r"(?i)cmd_vel|twist|(?<![a-z])(led|light)s?(?![a-z])")
# Topics that are known to be no commands, by their names or their types.
_MEASURED = re.compile(
    r"(?i)state|status|info|measured|current|feedback|diagnos|rosout|/tf|clock|statistics|event"
    r"|imu|odom|wrench|scan|range|cloud|battery|temperature|metadata|image"
)


def evident_state(topics: Sequence[Topic]) -> tuple[str, ...]:
    """Picks a bag's default state: the one topic of joint positions not named like a command.

    Raises RobodataError where that is for the user to say.
    """
    joints = [
        topic.name
        for topic in topics
        if default_path([*topic.fields]) in topic.joint_rates and not _COMMAND.search(topic.name)
    ]
    whole_robot = [name for name in joints if name.strip("/") == "joint_states"]
    if len(found := whole_robot or joints) != 1:
        raise RobodataError(
            "no topic is evidently a robot's state: set `state: [topic, topic.field, ...]` "
            "(or --state)."
        )
    return tuple(found)


def evident_action(
    topics: Mapping[str, Topic], usual: Collection[str], state: Sequence[Key]
) -> str:
    """Picks a bag's default action: the topic commanding the state's joints, or the next state.

    The topic must be among `usual`, those that most bags have. If the choice is unclear, it raises
    RobodataError to ask the user.
    """
    taken = {key.topic for key in state}
    others = [
        topic
        for topic in topics.values()
        if topic.name not in taken and topic.has_messages and (topic.fields or topic.problem)
    ]
    commands = [topic for topic in others if _COMMAND.search(topic.name)]
    controllers = [topic for topic in topics.values() if _is_controller(topic)]
    if controllers and not any(topic.fields for topic in commands):  # at most plans were sent
        commands = controllers
    why = ""
    if len(commands) == 1:
        why = _why_no_command(commands[0], state, topics)
        if not why and commands[0].name not in usual:
            why = f"most recordings lack {commands[0].name}"
        if not why:
            return commands[0].name
    elif commands:
        why = f"{some_of([topic.name for topic in commands])} may all hold commands"
    elif all(_MEASURED.search(f"{topic.name} {topic.type}") for topic in others):
        return NEXT_STATE
    raise RobodataError(
        f"no topic is evidently the action{f' ({why})' if why else ''}: set `action: [topic, "
        "topic.field, ...]` (or --action). Where no commands were recorded, set `action: "
        "next_state`."
    )


def _why_no_command(command: Topic, state: Sequence[Key], topics: Mapping[str, Topic]) -> str:
    """Says why a topic cannot be taken to command the state's joints; nothing if it can."""
    joints = dict.fromkeys(
        name for key in state if key.path in topics[key.topic].joint_rates for name in key.names
    )
    if (path := _bare_path(command, "action")) is None:
        return f"{command.name} {command.problem or 'has no commanded positions'}"
    names = command.fields[path]
    if all(map(_is_place, names)):
        # Numbers without names may leave out wheels, passive joints and fingers that mimic one.
        fewest = len(joints) if _OF_A_PART.search(command.name) else len(joints) / 3
        if joints and _OF_NO_JOINTS.search(command.name):
            return f"{command.name} is not named like a command for joints"
        if len(names) < fewest:
            return f"{command.name} has {counted(len(names), 'number')} for {len(joints)} joints"
    elif lacking := [joint for joint in joints if joint not in names]:
        return f"{command.name} does not command the state's {some_of(lacking)}"
    return ""


def _bare_path(topic: Topic, role: str) -> str | None:
    """Returns the message field to read where the state or the action names only a ROS topic."""
    if role == "action" and _is_controller(topic):
        commanded = commanded_paths(topic.fields)
        return next((path for path in commanded if path.endswith(".positions")), None)
    return default_path([*topic.fields])


def _is_controller(topic: Topic) -> bool:
    """Tells whether a topic is a controller's state, even one whose commands are still empty."""
    is_of_type = topic.type.endswith("JointTrajectoryControllerState") and topic.has_messages
    return is_of_type or bool(commanded_paths(topic.fields))


def _is_place(name: str) -> bool:
    """Tells whether a dimension's name is only its index in an array."""
    return name[:1] in ("", "[") or bool(re.fullmatch(r"data(\[\d+\])?", name))


def find_topic(text: str, topics: Mapping[str, Topic], setting: str) -> tuple[Topic, str]:
    """Splits a key into its ROS topic and the rest. A topic may be named by its last parts."""
    cuts = [match.start() for match in re.finditer(r"[.:/]|$", text)]
    for cut in reversed(cuts):
        start = text[:cut]
        ending = [name for name in topics if name.endswith(f"/{start}")]
        for name in (start, f"/{start}", start.lstrip("/"), *(ending if len(ending) == 1 else ())):
            if name in topics:
                return topics[name], text[cut + 1 :]
    raise RobodataError(
        f"`{setting}` names '{text}', which is no topic of the recordings."
        + did_you_mean(text.partition(".")[0], topics)
    )


def find_key(text: str, topics: Mapping[str, Topic], role: str) -> Key:
    """Parses a column's key into a ROS topic, an optional field and an optional joint pattern."""
    topic, rest = find_topic(text, topics, role)
    if not topic.fields:
        why = topic.problem or f"is a {topic.type}, without numbers to take"
        raise RobodataError(f"`{role}` names '{topic.name}', which {why}.")
    given = [path for path in topic.fields if path and f"{rest}.".startswith(f"{path}.")]
    path = max(given, key=len, default=_bare_path(topic, role))
    pattern = rest[len(path or "") + 1 :] if given else rest
    paths = some_of([field for field in topic.fields if field and field.count(".") < 2], 30)
    if path is None:
        raise RobodataError(f"`{role}` names '{text}'. Add one of its topic's fields: {paths}.")

    if not given and commanded_paths([path]):  # so that it differs from the state's key
        rest = f"{path}.{rest}".rstrip(".")
    full, names = f"{topic.name}.{rest}" if rest else topic.name, topic.fields[path]
    if not pattern:
        return whole_field(topic, path, full)
    chosen = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
    are_joints = path in topic.joint_rates
    if not chosen and given and are_joints and not re.search(r"[*?\[]", pattern):
        chosen = [pattern]  # its publisher may start later than the messages that were sampled
    if not chosen:
        joints = f" Its joints are: {some_of(names, 30)}." if are_joints else ""
        raise RobodataError(
            f"`{role}` names '{text}', but {topic.name} has no numbers in '{rest}'."
            f"{did_you_mean(rest, [*topic.fields, *names])} Its fields are: {paths}.{joints}"
        )
    return whole_field(topic, path, full)._replace(names=tuple(chosen), takes_all=False)


def whole_field(topic: Topic, path: str, text: str) -> Key:
    """Makes the key of a column that holds all the numbers in one field of a ROS topic.

    `path` is the field's dotted path, and `text` becomes the column's name.
    """
    dtype = "bool" if path in topic.flags else "float64"
    return Key(text, topic.name, path, tuple(topic.fields[path]), dtype)


def in_order_of(state: Sequence[Key], key: Key) -> Key:
    """Reorders the joints of an action's column key to match the order of the state's joints.

    The key is returned unchanged if it has a joint that the state lacks.
    """
    order = [name for measured in state for name in measured.names]
    if not set(key.names) <= set(order):
        return key
    return key._replace(names=tuple(sorted(key.names, key=order.index)))


def column_of(key: Key, names: Names = ()) -> Column:
    """Returns the type, shape and dimension names of a bag's column. One number is a scalar."""
    if len(key.names) > 1:
        return Column(key.dtype, (len(key.names),), names or dimension_names([key])[0])
    return Column(key.dtype, (), names)


def dimension_names(keys: Sequence[Key]) -> list[Names]:
    """Returns unique names for the dimensions of the columns that are read from a ROS bag.

    A name that is a mere index, or that occurs twice, is prefixed with its topic and field.
    """
    uses = Counter(name for key in keys for name in key.names)

    def full_name(key: Key, name: str) -> str:
        field = f"{key.topic}.{key.path}".strip("./")
        if _is_place(name):
            return field.removesuffix(".data") + name.removeprefix("data")
        return name if uses[name] == 1 else f"{field}.{name}"

    return [tuple(full_name(key, name) for name in key.names) for key in keys]
