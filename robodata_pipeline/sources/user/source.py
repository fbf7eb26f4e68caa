"""Lists the episodes that the user's reader gives."""

import math
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.functions import UserFunction
from robodata_pipeline.core.errors import BadEpisode, RobodataError, some_of
from robodata_pipeline.core.source import FAILED, EpisodeRef, SourceIndex, Vector, as_fps
from robodata_pipeline.sources.arrays import NEXT_STATE, as_text
from robodata_pipeline.sources.base import CachedMap
from robodata_pipeline.sources.cameras import DEPTH, choose_cameras, depth_among
from robodata_pipeline.sources.tracks import ByRow
from robodata_pipeline.sources.user.reading import Given, Recording, UserFrames, UserSteps, texts_in
from robodata_pipeline.sources.user.recordings import find_recordings
from robodata_pipeline.sources.walk import check_episode_count, number_episodes


class _Listed(NamedTuple):
    """What the reader says of an episode, besides its bulk."""

    fault: str | None = None
    name: str = ""
    fps: float | None = None
    failed: bool = False
    cameras: tuple[str, ...] = ()
    names: tuple[tuple[str, ...], ...] = ((), ())  # of the state's and the action's dimensions


def open_source(config: DatasetConfig, pattern: str, cached_map: CachedMap) -> SourceIndex:
    function, next_state = config.format, config.action == (NEXT_STATE,)
    assert isinstance(function, UserFunction)
    is_plain = config.state in (None, ("state",)) and config.action in (
        None,
        ("action",),
        (NEXT_STATE,),
    )
    if not is_plain:
        raise RobodataError(
            f"{function} makes the state and the action, so `state` and `action` name no keys. "
            "The transform `select` chooses among their dimensions."
        )
    root = config.path if config.path.is_dir() else config.path.parent
    recordings, signatures = find_recordings(config.path, pattern, function)
    results = cached_map(_list, {key: (root, one) for key, one in recordings.items()})
    found = [
        (recording, part, _Listed(*row))
        for key, recording in recordings.items()
        for part, row in enumerate(results[key])
    ]
    several = {recording.path for recording, part, _ in found if part}
    stems = [_name(one, part, listed, one.path in several) for one, part, listed in found]
    if twice := [stem for stem, count in Counter(stems).items() if count > 1]:
        raise RobodataError(
            f"several episodes are called {some_of(twice, 3)}. Give each a `name` of its own, or "
            'narrow `recordings` to a pattern like "*.npz".'
        )
    sound = [listed for _, _, listed in found if not listed.fault]
    keys = [*dict.fromkeys(key for one in sound for key in one.cameras)]
    depth = depth_among(keys, config.depth)
    images = {key: DEPTH if key in depth else None for key in keys}
    choice = choose_cameras(config.cameras, images, depth=config.depth)
    usual = Counter(tuple(map(tuple, one.names)) for one in sound).most_common(1)
    names = usual[0][0] if usual else ((), ())

    def fault_of(listed: _Listed) -> str | None:
        if listed.fault:
            return listed.fault
        if listed.failed and config.episodes.failed != "keep":
            return FAILED
        if lacking := [key for key in choice.keys if key not in listed.cameras]:
            return f"the reader gives it no frames of {some_of(lacking)}"
        if tuple(map(tuple, listed.names)) != names:
            return "the reader gives its dimensions other names than those of the rest"
        return None

    numbers, numbers_shift = number_episodes(stems)
    episodes = [
        EpisodeRef(
            number=number,
            name=stem,
            step_reader=UserSteps(recording, next_state),
            part=part,
            tracks=tuple(
                ByRow((UserFrames(recording, part, key, key in depth),), f"its '{key}'")
                for key in choice.keys
            ),
            tasks={},
            fault=fault_of(listed),
            fps=listed.fps,
        )
        for number, stem, (recording, part, listed) in zip(numbers, stems, found, strict=True)
    ]
    return SourceIndex(
        format=str(function),
        root=root,
        episodes=episodes,
        state=Vector(("state",), names[0]),
        action=Vector((NEXT_STATE,), names[0]) if next_state else Vector(("action",), names[1]),
        cameras=choice.cameras,
        tasks={},
        warnings=tuple(choice.warnings),
        left_out=choice.left_out,
        numbers_shift=numbers_shift,
        listed_from=signatures,
    )


def _name(recording: Recording, part: int, listed: _Listed, has_others: bool) -> str:
    if recording.path == ".":
        return listed.name or f"episode {part}"
    if listed.name or has_others:
        return f"{recording.stem}/{listed.name or part}"
    return recording.stem


def _list(job: tuple[Path, Recording]) -> list[_Listed]:
    root, recording = job
    if not recording.files:
        return [_Listed(f"{recording.path} is empty")]
    listed: list[_Listed] = []
    try:
        for given in recording.episodes(root):
            try:
                with recording.blaming_the_file(root):
                    listed.append(_describe(given))
            except BadEpisode as fault:
                listed.append(_Listed(f"{recording.path} {fault}"))
            check_episode_count(len(listed))
    except BadEpisode as fault:
        rest = ", and any later episodes in it are lost too" * bool(listed)
        listed.append(_Listed(f"{recording.path} {fault}{rest}"))
    hint = "gives no episode (`recordings` says which files are recordings)"
    return listed or [_Listed(f"{recording.path} {hint}")]


def _describe(given: Given) -> _Listed:
    names = {key: tuple(texts_in(given, f"{key}_names")) for key in ("state", "action")}
    for key, some in names.items():
        if some and key in given and len(some) != (width := math.prod(np.shape(given[key])[1:])):
            raise BadEpisode(f"gets {len(some)} `{key}_names` from the reader for {width} values")
    fps = None
    if "fps" in given and not (fps := as_fps(np.asarray(given["fps"]).item())):
        raise BadEpisode(f"gets the `fps` {given['fps']!r:.40} from the reader, which is no rate")
    return _Listed(
        name=as_text(np.asarray(given.get("name", "")).item()),
        fps=fps,
        failed=bool(given.get("failed")),
        cameras=tuple(given["frames"]),
        names=tuple(names.values()),
    )
