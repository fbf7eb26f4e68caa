"""Lists a dataset of recordings, and settles what is taken from them."""

import re
from collections.abc import Mapping, Sequence

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import RobodataError, counted, did_you_mean, some_of
from robodata_pipeline.core.source import Camera, EpisodeRef, SourceIndex, Vector, as_fps
from robodata_pipeline.sources.arrays import NEXT_STATE
from robodata_pipeline.sources.bags import SUFFIXES, SyncSettings, keys
from robodata_pipeline.sources.bags.fields import default_path
from robodata_pipeline.sources.bags.instructions import usual_name
from robodata_pipeline.sources.bags.listing import Contents, Topic, list_contents
from robodata_pipeline.sources.bags.reading import RecordingReader, Selection, TopicFrames
from robodata_pipeline.sources.bags.recordings import Recording, find_recordings
from robodata_pipeline.sources.bags.series import Key
from robodata_pipeline.sources.base import CachedMap
from robodata_pipeline.sources.cameras import DEPTH, CameraChoice, Unfit, choose_cameras
from robodata_pipeline.sources.keys import MOST_LISTED
from robodata_pipeline.sources.walk import number_episodes
from robodata_pipeline.storage.fingerprints import signature_of

# Recorders end a name in the time of day, whose seconds are no episode number.
_DATED = re.compile(r"\d*([-_T:]\d\d){3}(_\d+)?$")
_TRANSPORT = re.compile(r"/(compressed|compressedDepth|h26[45]|foxglove)$")


def open_source(
    config: DatasetConfig, sync: SyncSettings, instruction: str | None, cached_map: CachedMap
) -> SourceIndex:
    root, recordings = find_recordings(config.path)
    if not recordings:
        raise RobodataError(f"{config.path} holds no recording ({', '.join(SUFFIXES)}).")
    contents = list_contents(root, recordings, cached_map)
    if not contents.topics:
        missing = {one: [f for f in one.files if not signature_of(root, f)] for one in recordings}
        raise _nothing_to_read(missing, contents)
    table = _table(contents.topics, sync.clock)
    try:
        state, action = _state_and_action(config, contents)
        choice = _cameras(config, contents)
        cameras = [contents.topics[key] for key in choice.keys]
        selection = Selection(
            state=state,
            action=action,
            cameras=tuple((one.name, one.label * (one.kind == "depth")) for one in cameras),
            instruction=_instruction(instruction, contents),
            fps=config.fps or _fps(cameras or [contents.topics[state[0].topic]], sync.clock),
            clock=sync.clock,
            max_ages=_max_ages(
                sync, contents, [*(key.topic for key in state + action), *choice.keys]
            ),
            trim_end=sync.trim_end,
        )
    except RobodataError as error:
        raise RobodataError("\n".join([str(error), "The topics are:", *_lines(table)])) from None

    warnings = list(choice.warnings)
    if not action and not config.action:
        warnings.append(
            "no topic holds commands, so each step's action is the next state; "
            "`action: next_state` confirms it"
        )
    numbers, numbers_shift = number_episodes([_DATED.sub("-", one.name) for one in recordings])
    episodes = [
        EpisodeRef(
            number=number,
            name=recording.name,
            step_reader=RecordingReader(recording, selection),
            part=0,
            tracks=tuple(
                TopicFrames(recording, *camera, column)
                for column, camera in enumerate(selection.cameras)
            ),
            tasks={},
            fault=recording.fault or contents.faults.get(recording.name),
            fps=selection.fps,
        )
        for number, recording in zip(numbers, recordings, strict=True)
    ]
    state_vector = keys.vector_of(state)
    return SourceIndex(
        format="bag",
        root=root,
        episodes=episodes,
        state=state_vector,
        action=keys.vector_of(action) if action else Vector((NEXT_STATE,), state_vector.names),
        cameras=choice.cameras,
        tasks={},
        warnings=tuple(warnings),
        left_out=choice.left_out,
        numbers_shift=numbers_shift,
        topics=table,
    )


def _nothing_to_read(missing: Mapping[Recording, list[str]], contents: Contents) -> RobodataError:
    lines = []
    for one, files in missing.items():
        fault = one.fault or contents.faults.get(one.name)
        lines.append(
            f"  {one.name}: {fault or (f'missing {some_of(files)}' if files else 'empty')}"
        )
    return RobodataError(
        "\n".join(["no recording can be read:", *lines[:MOST_LISTED], "Mend or fetch their files."])
    )


def _state_and_action(
    config: DatasetConfig, contents: Contents
) -> tuple[tuple[Key, ...], tuple[Key, ...]]:
    topics = contents.topics
    if not (texts := config.state or keys.evident_state([topics[one] for one in contents.usual])):
        raise RobodataError(
            "no topic is evidently a robot's state: set `state: [topic, topic.field, ...]` "
            "(or --state)."
        )
    state = tuple(keys.find_key(text, topics, "state") for text in texts)
    if not (texts := config.action or keys.evident_action([*topics.values()], state)):
        raise RobodataError(
            "no topic is evidently the action: set `action: [topic, topic.field, ...]` (or "
            "--action). Where no commands were recorded, set `action: next_state`."
        )
    found = () if texts == (NEXT_STATE,) else (keys.find_key(t, topics, "action") for t in texts)
    action = tuple(keys.in_order_of(state, key) for key in found)
    for role, some in (("state", state), ("action", action)):
        if (width := sum(len(key.names) for key in some)) > limits.DIMENSIONS:
            raise RobodataError(
                f"the {role} has {width:,} dimensions; the limit is {limits.DIMENSIONS:,}."
            )
    return state, action


def _cameras(config: DatasetConfig, contents: Contents) -> CameraChoice:
    topics = contents.topics
    found: dict[str, Unfit | None] = {}
    for name, topic in topics.items():
        original = _TRANSPORT.sub("", name)
        if topic.kind == "depth":
            found[name] = DEPTH
        elif topic.kind not in ("colour", "video"):
            if re.search(r"(Image|Video|Packet)$", topic.type):
                found[name] = Unfit(topic.problem or f"is a {topic.type}, which is not read")
        elif name not in contents.usual:
            found[name] = Unfit("is in few of the recordings", can_be_chosen=True)
        elif original != name and original in contents.usual:
            found[name] = Unfit(f"repeats '{original}'", can_be_chosen=True)
        else:
            found[name] = None

    def camera(key: str) -> Camera:
        return Camera(key, depth_unit=topics[key].depth_unit)

    return choose_cameras(config.cameras, found, camera, config.depth)


def _instruction(name: str | None, contents: Contents) -> str | None:
    texts = {key: topic for key, topic in contents.topics.items() if topic.kind == "text"}
    if name is None or name in contents.labels:
        return name or usual_name(texts)
    try:
        return keys.find_topic(name, texts, "instruction")[0].name
    except RobodataError:
        known = [*texts, *contents.labels]
        raise RobodataError(
            f"`instruction` names '{name}', which is neither a topic of text nor a label of the "
            f"recordings.{did_you_mean(name, known)} Those are: {some_of(known) or 'none'}."
        ) from None


def _fps(topics: Sequence[Topic], clock: str) -> float:
    """The slowest one's rate."""
    rates = [as_fps(topic.rates[clock]) for topic in topics]
    if None in rates:
        raise RobodataError(f"the rate of {topics[rates.index(None)].name} is unclear. Set `fps`.")
    return min(filter(None, rates))


def _max_ages(
    sync: SyncSettings, contents: Contents, chosen: Sequence[str]
) -> tuple[tuple[str, float], ...]:
    if not isinstance(sync.max_age, dict):
        return tuple((name, sync.max_age) for name in dict.fromkeys(chosen) if sync.max_age)
    return tuple(
        (keys.find_topic(name, contents.topics, "sync.max_age")[0].name, seconds)
        for name, seconds in sync.max_age.items()
    )


def _table(topics: Mapping[str, Topic], clock: str) -> list[tuple[str, ...]]:
    """Each topic's name, type, rate and content. Those that stream come first."""
    rows: list[tuple[str, ...]] = []
    for topic in sorted(topics.values(), key=lambda one: not one.rates.get(clock)):
        rate = f"{hertz:,.10g} Hz" if (hertz := topic.rates.get(clock)) else ""
        note = ", no stamps" * bool(rate and topic.kind and not topic.has_stamps)
        rows.append((topic.name, topic.type.replace("/msg/", "/"), rate, _content(topic) + note))
    if len(rows) > MOST_LISTED:
        rows[MOST_LISTED:] = [(f"and {len(rows) - MOST_LISTED:,} more", "", "", "")]
    return rows


def _content(topic: Topic) -> str:
    if (path := default_path([*topic.fields])) is not None:
        return counted(len(topic.fields[path]), "joint" if path in topic.joint_fields else "number")
    if topic.kind in ("depth", "video"):
        return f"{topic.kind}, {topic.label}"
    return "images" if topic.kind == "colour" else topic.kind or topic.problem


def _lines(table: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in table]
