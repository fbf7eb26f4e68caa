"""Which topics and fields make up the state and the action."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from robodata_pipeline.core.errors import RobodataError, did_you_mean, some_of
from robodata_pipeline.core.source import Vector
from robodata_pipeline.sources.arrays import NEXT_STATE
from robodata_pipeline.sources.bags.fields import default_path
from robodata_pipeline.sources.bags.listing import Topic
from robodata_pipeline.sources.bags.series import Key
from robodata_pipeline.sources.keys import in_full

_COMMAND = re.compile(
    r"(?i)command|cmd|action|target|goal|leader|master|teleop|desired|setpoint|joint_trajectory$"
)
# Topics that are known to be no commands, by their names or their types.
_MEASURED = re.compile(
    r"(?i)state|status|info|measured|current|feedback|diagnos|rosout|/tf|clock|statistics|event"
    r"|imu|odom|wrench|scan|range|cloud|battery|temperature|metadata|image"
)


def evident_state(topics: Sequence[Topic]) -> tuple[str, ...]:
    """The one topic of joint positions that is not named like a command."""
    joints = [
        one.name
        for one in topics
        if default_path([*one.fields]) in one.joint_fields and not _COMMAND.search(one.name)
    ]
    whole_robot = [name for name in joints if name.strip("/") == "joint_states"]
    return tuple(found) if len(found := whole_robot or joints) == 1 else ()


def evident_action(topics: Sequence[Topic], state: Sequence[Key]) -> tuple[str, ...]:
    """The one topic that is named like a command; the next state, if none can be one."""
    taken = {key.topic for key in state}
    others = [one for one in topics if one.name not in taken and (one.fields or one.problem)]
    others = [one for one in others if one.rates]  # without messages, it has none
    if commands := [one.name for one in others if _COMMAND.search(one.name)]:
        return tuple(commands) if len(commands) == 1 else ()
    return (NEXT_STATE,) * all(_MEASURED.search(f"{one.name} {one.type}") for one in others)


def find_topic(text: str, topics: Mapping[str, Topic], setting: str) -> tuple[Topic, str]:
    """The topic that `text` starts with, and the rest. It may be given by its end."""
    cuts = [match.start() for match in re.finditer(r"[.:/]|$", text)]
    for cut in reversed(cuts):
        start = text[:cut]
        for name in (start, f"/{start}", start.lstrip("/"), in_full(start, topics)):
            if name in topics:
                return topics[name], text[cut + 1 :]
    raise RobodataError(
        f"`{setting}` names '{text}', which is no topic of the recordings."
        + did_you_mean(text.partition(".")[0], topics)
    )


def find_key(text: str, topics: Mapping[str, Topic], role: str) -> Key:
    """`text` is a topic, perhaps a field of it, and perhaps a pattern for its dimensions."""
    topic, rest = find_topic(text, topics, role)
    if not topic.fields:
        why = topic.problem or f"is a {topic.type}, without numbers to take"
        raise RobodataError(f"`{role}` names '{topic.name}', which {why}.")
    full = f"{topic.name}.{rest}" if rest else topic.name
    given = [path for path in topic.fields if path and f"{rest}.".startswith(f"{path}.")]
    path = max(given, key=len, default=default_path([*topic.fields]))
    pattern = rest[len(path or "") + 1 :] if given else rest
    paths = some_of([one for one in topic.fields if one and one.count(".") < 2], 30)
    if path is None:
        raise RobodataError(f"`{role}` names '{text}'. Add one of its topic's fields: {paths}.")

    names = topic.fields[path]
    if not pattern:
        return Key(full, topic.name, path, tuple(names))
    chosen = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
    are_joints = path in topic.joint_fields
    if not chosen and given and are_joints and not re.search(r"[*?\[]", pattern):
        chosen = [pattern]  # its publisher may start later than the messages that were sampled
    if not chosen:
        joints = f" Its joints are: {some_of(names, 30)}." * are_joints
        raise RobodataError(
            f"`{role}` names '{text}', but {topic.name} has no numbers in '{rest}'."
            f"{did_you_mean(rest, [*topic.fields, *names])} Its fields are: {paths}.{joints}"
        )
    return Key(full, topic.name, path, tuple(chosen), takes_all=False)


def in_order_of(state: Sequence[Key], key: Key) -> Key:
    """A command for the state's joints lists them as the state does."""
    order = [name for one in state for name in one.names]
    if not set(key.names) <= set(order):
        return key
    return replace(key, names=tuple(sorted(key.names, key=order.index)))


def vector_of(keys: Sequence[Key]) -> Vector:
    """A dimension goes by its own name, unless it has none or shares it."""
    uses = Counter(name for key in keys for name in key.names)
    names = []
    for key in keys:
        field = f"{key.topic}.{key.path}".strip("./")
        for name in key.names:
            is_place = name[:1] in ("", "[") or re.fullmatch(r"data(\[\d+\])?", name)
            if not is_place and uses[name] == 1:
                names.append(name)
            elif is_place:
                names.append(field.removesuffix(".data") + name.removeprefix("data"))
            else:
                names.append(f"{field}.{name}")
    return Vector(tuple(key.text for key in keys), tuple(names))
