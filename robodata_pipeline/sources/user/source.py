"""Describes the episodes that the user's reader gives."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robodata_pipeline.core.columns import TEXT, Column, Tag, check_tag
from robodata_pipeline.core.errors import BadEpisode, RobodataError, some_of
from robodata_pipeline.core.source import as_fps
from robodata_pipeline.sources.arrays import as_text
from robodata_pipeline.sources.base import ScanRequest
from robodata_pipeline.sources.description import (
    SUCCESS_TAG,
    Description,
    FoundImages,
    ListedEpisode,
    RowReader,
    Selection,
)
from robodata_pipeline.sources.image_arrays import AS_STORED, Levels
from robodata_pipeline.sources.tracks import ByRow
from robodata_pipeline.sources.user.reading import (
    INSTRUCTION,
    VECTORS,
    Given,
    UserFrames,
    UserRecording,
    UserRows,
    column_in,
    numbers_in,
    texts_in,
)
from robodata_pipeline.sources.user.recordings import find_recordings
from robodata_pipeline.sources.walk import check_episode_count, number_in

# Describes a state or an action that is unusable. If it is wanted, reading it will say why.
_UNKNOWN = Column("float64")


class _Listed(NamedTuple):
    """A summary of one episode that the user's reader gave, without its arrays.

    It is cached as JSON.
    """

    fault: str | None = None
    name: str = ""
    fps: float | None = None
    tags: Mapping[str, Tag] = {}
    cameras: Sequence[str] = ()
    names: Sequence[Sequence[str]] = ((), ())  # of the state's and the action's dimensions
    columns: Mapping[str, tuple[str, Sequence[int]]] = {}  # each one's type and shape


class UserDescription(Description):
    """The episodes, columns and cameras that the user's own reader function gives.

    Each episode's `place` field holds its file or folder, its position there, and its cameras.
    """

    usual_state, usual_action = (("state",),), (("action",),)
    instruction_key = INSTRUCTION
    has_nested_keys = False

    def __init__(self, request: ScanRequest, pattern: str) -> None:
        path, function = request.path, request.function
        assert function
        self.root = path if path.is_dir() else path.parent
        self.hint = (
            f"{function} gives the keys: `state`, `action` and those of its `columns`. "
            "The transform `select` chooses among their dimensions."
        )
        recordings, self.listed_from = find_recordings(path, pattern, function)
        jobs = {key: (self.root, recording) for key, recording in recordings.items()}
        results = request.cached_map(_list_recording, jobs)
        found = {
            recording: [_Listed(*row) for row in results[key]]
            for key, recording in recordings.items()
        }
        sound = [listed for episodes in found.values() for listed in episodes if not listed.fault]
        cameras = (key for listed in sound for key in listed.cameras)
        self.images = dict.fromkeys(cameras, FoundImages(may_be_depth=True, is_apart=True))
        usual = Counter(tuple(map(tuple, listed.names)) for listed in sound).most_common(1)
        names = usual[0][0] if usual else ((), ())
        self.columns = _usual_columns(sound, dict(zip(VECTORS, names, strict=True)))

        self.episodes = episodes = list[ListedEpisode]()
        for recording, of_recording in found.items():
            for part, listed in enumerate(of_recording):
                name, fault = _name(recording, part, listed, len(of_recording) > 1), listed.fault
                if not fault and tuple(map(tuple, listed.names)) != names:
                    fault = "the reader gives its dimensions other names than those of the rest"
                place = recording, part, listed.cameras
                episodes.append(
                    ListedEpisode(name, place, number_in(name), fault, listed.fps, listed.tags)
                )
        counts = Counter(episode.name for episode in episodes)
        if twice := [name for name, count in counts.items() if count > 1]:
            raise RobodataError(
                f"several episodes are called {some_of(twice, 3)}. Give each a `name` of its own, "
                'or narrow `recordings` to a pattern like "*.npz".'
            )

    def reader(self, episode: ListedEpisode, selection: Selection) -> tuple[RowReader, int]:
        recording, part, _ = episode.place
        return UserRows(recording, selection.columns), part

    def track(self, episode: ListedEpisode, key: str, levels: Levels | None) -> ByRow:
        recording, part, cameras = episode.place
        if key not in cameras:
            raise BadEpisode(f"the reader gives it no frames of {key}")
        return ByRow((UserFrames(recording, part, key, levels == AS_STORED),), f"its '{key}'")


def _usual_columns(
    episodes: Sequence[_Listed], names: Mapping[str, tuple[str, ...]]
) -> dict[str, Column]:
    """Returns each column with its commonest shape, and a type that holds every episode's values.

    `names` has the names of the state's and the action's dimensions.
    """
    layouts = Counter(
        (key, dtype, tuple(shape))
        for listed in episodes
        for key, (dtype, shape) in listed.columns.items()
    )
    seen: dict[str, list[Column]] = defaultdict(list)
    for (key, dtype, shape), _ in layouts.most_common():
        seen[key].append(Column(dtype, shape))
    columns = {} if episodes else dict.fromkeys(VECTORS, _UNKNOWN)
    for key in dict.fromkeys(key for key, _, _ in layouts):
        common = Column.common([column for column in seen[key] if column.fits(seen[key][0])])
        columns[key] = replace(common, names=names.get(key, ()))
    return columns | {INSTRUCTION: Column(TEXT)}


def _name(recording: UserRecording, part: int, listed: _Listed, has_others: bool) -> str:
    """Names an episode from the user's reader after the file or folder that it was read from.

    The name that the reader gave it is appended, or else its position if there are several.
    """
    if recording.path == ".":
        return listed.name or f"episode {part}"
    if listed.name or has_others:
        return f"{recording.stem}/{listed.name or part}"
    return recording.stem


def _list_recording(job: tuple[Path, UserRecording]) -> list[_Listed]:
    """Runs the user's reader on a recording, and summarises each episode that it gives."""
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
        rest = ", and any later episodes in it are lost too" if listed else ""
        listed.append(_Listed(f"{recording.path} {fault}{rest}"))
    hint = "gives no episode (`recordings` says which files are recordings)"
    return listed or [_Listed(f"{recording.path} {hint}")]


def _describe(given: Given) -> _Listed:
    names = {key: tuple(texts_in(given, f"{key}_names")) for key in VECTORS}
    for key, some in names.items():
        if some and key in given and len(some) != (width := math.prod(np.shape(given[key])[1:])):
            raise BadEpisode(f"gets {len(some)} `{key}_names` from the reader for {width} values")
    fps = None
    if "fps" in given and not (fps := as_fps(np.asarray(given["fps"]).item())):
        raise BadEpisode(f"gets the `fps` {given['fps']!r:.40} from the reader, which is no rate")
    columns = {key: _UNKNOWN for key in VECTORS if key in given}
    for key in columns:
        with suppress(BadEpisode, ValueError):
            columns[key] = Column.of(numbers_in(given, key))
    columns |= {key: Column.of(column_in(given, key)) for key in given["columns"]}
    return _Listed(
        name=as_text(np.asarray(given.get("name", "")).item()),
        fps=fps,
        tags=_tags_in(given),
        cameras=tuple(given["frames"]),
        names=tuple(names.values()),
        columns={key: (column.dtype, column.shape) for key, column in columns.items()},
    )


def _tags_in(given: Given) -> dict[str, Tag]:
    """Returns an episode's `tags` in Python's own types, with `failed` as the tag `success`."""
    tags = {}
    for name, tag in given["tags"].items():
        if isinstance(tag, np.generic | np.ndarray) and tag.size == 1:
            tag = tag.item()
        if not (isinstance(tag, float) and math.isnan(tag)):
            tags[name] = as_text(tag) if isinstance(tag, bytes) else tag
            try:
                check_tag(name, tags[name])
            except BadEpisode as fault:
                raise BadEpisode(f"gets unusable `tags` from the reader: {fault}") from None
    if given.get("failed"):
        tags[SUCCESS_TAG] = False
    elif "failed" in given:
        tags.setdefault(SUCCESS_TAG, True)
    return tags
