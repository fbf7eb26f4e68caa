"""Lists a dataset of recordings, and settles what is taken from them."""

import re
from collections.abc import Mapping, Sequence
from statistics import median_low

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import RobodataError, counted, did_you_mean, some_of
from robodata_pipeline.core.source import Camera, EpisodeRef, SourceIndex, Vector, as_fps
from robodata_pipeline.sources.arrays import NEXT_STATE
from robodata_pipeline.sources.bags import SUFFIXES, Bags, SyncSettings, keys
from robodata_pipeline.sources.bags.fields import default_path
from robodata_pipeline.sources.bags.indexes import with_indexes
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
# What image_transport appends to a camera's topic, in the order in which they are preferred.
_TRANSPORTS = "compressed", "compressedDepth", "zstd", "h264", "h265", "ffmpeg", "foxglove"


def open_source(config: DatasetConfig, options: Bags, cached_map: CachedMap) -> SourceIndex:
    root, files = find_recordings(config.path)
    if not files:
        raise RobodataError(f"{config.path} holds no recording ({', '.join(SUFFIXES)}).")
    sync = options.sync or SyncSettings()
    recordings, warnings = with_indexes(root, files, options.join_parts, cached_map)
    contents = list_contents(root, recordings, sync.clock, cached_map)
    if not contents.topics:
        missing = {one: [f for f in one.files if not signature_of(root, f)] for one in recordings}
        raise _nothing_to_read(missing, contents)
    table = _table(contents)
    try:
        state, action = _state_and_action(config, contents)
        choice = _cameras(config, contents)
        cameras = [contents.topics[key] for key in choice.keys]
        selection = Selection(
            state=state,
            action=action,
            cameras=tuple(
                (topic.name, topic.label if camera.is_depth else "")
                for topic, camera in zip(cameras, choice.cameras, strict=True)
            ),
            instruction=_instruction(options.instruction, contents),
            fps=config.fps or _fps(cameras, state, contents.topics),
            clock=sync.clock,
            max_ages=_max_ages(
                sync, contents, [*(key.topic for key in state + action), *choice.keys]
            ),
            trim_start=sync.trim_start,
            trim_end=sync.trim_end,
        )
    except RobodataError as error:
        raise RobodataError("\n".join([str(error), "The topics are:", *_lines(table)])) from None

    warnings += choice.warnings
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
    texts = config.action or (keys.evident_action(topics, state),)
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
        if topic.kind == "depth":  # mono16 may as well be an infrared picture
            found[name] = DEPTH._replace(can_be_chosen=topic.label == "mono16")
        elif topic.kind not in ("colour", "video"):
            if re.search(r"(Image|Video|Packet)$", topic.type):
                found[name] = Unfit(topic.problem or f"is a {topic.type}, which is not read")
        elif name not in contents.usual:
            found[name] = Unfit(f"is {_in_some(name, contents)}", can_be_chosen=True)
        elif (original := _preferred_transport(name, contents)) != name:
            found[name] = Unfit(f"repeats '{original}'", can_be_chosen=True)
        else:
            found[name] = None

    def camera(key: str) -> Camera:
        return Camera(key, depth_unit=topics[key].depth_unit)

    return choose_cameras(config.cameras, found, camera, config.depth)


def _preferred_transport(name: str, contents: Contents) -> str:
    """Of the topics that carry the same camera as `name`, gives the one that is taken."""
    camera, _, last = name.rpartition("/")
    if last not in _TRANSPORTS:
        return name
    alike = camera, *(f"{camera}/{transport}" for transport in _TRANSPORTS)
    usual = (contents.topics[topic] for topic in alike if topic in contents.usual)
    return next(topic.name for topic in usual if topic.kind in ("colour", "video"))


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


def _fps(cameras: Sequence[Topic], state: Sequence[Key], topics: Mapping[str, Topic]) -> float:
    """Gives the slowest camera's rate, or without cameras the median of the state's dimensions."""
    rates = {camera.name: as_fps(camera.rate) for camera in cameras}
    if not cameras:
        of_dimensions = (
            topics[key.topic].joint_rates.get(key.path, {}).get(name, topics[key.topic].rate)
            for key in state
            for name in key.names
        )
        rates[state[0].topic] = as_fps(median_low([*filter(None, of_dimensions)] or [0]))
    for name, rate in rates.items():
        if rate is None:
            raise RobodataError(f"the rate of {name} is unclear. Set `fps`.")
    return min(filter(None, rates.values()))


def _max_ages(
    sync: SyncSettings, contents: Contents, chosen: Sequence[str]
) -> tuple[tuple[str, float], ...]:
    if not isinstance(sync.max_age, dict):
        return tuple((name, sync.max_age) for name in dict.fromkeys(chosen) if sync.max_age)
    return tuple(
        (keys.find_topic(name, contents.topics, "sync.max_age")[0].name, seconds)
        for name, seconds in sync.max_age.items()
    )


def _table(contents: Contents) -> list[tuple[str, ...]]:
    """Each topic's name, type, rate and content. Those that stream come first."""
    rows: list[tuple[str, ...]] = []
    for topic in sorted(contents.topics.values(), key=lambda topic: not topic.rate):
        rate, content = f"{topic.rate:,.10g} Hz" if topic.rate else "", _content(topic)
        if rate and topic.kind and not topic.has_stamps:
            content += ", no stamps"
        if 0 < contents.holders[topic.name] < contents.recordings:
            content += f", {_in_some(topic.name, contents)}"
        rows.append((topic.name, topic.type.replace("/msg/", "/"), rate, content))
    if len(rows) > MOST_LISTED:
        rows[MOST_LISTED:] = [(f"and {len(rows) - MOST_LISTED:,} more", "", "", "")]
    return rows


def _in_some(topic: str, contents: Contents) -> str:
    return f"in only {contents.holders[topic]:,} of {contents.recordings:,} recordings"


def _content(topic: Topic) -> str:
    if (path := default_path([*topic.fields])) is not None:
        return counted(len(topic.fields[path]), "joint" if path in topic.joint_rates else "number")
    if topic.kind in ("depth", "video"):
        return f"{topic.kind}, {topic.label}"
    return "images" if topic.kind == "colour" else topic.kind or topic.problem


def _lines(table: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in table]
