"""Describes a shard builder's folder."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from robodata_pipeline.core import limits
from robodata_pipeline.core.arrays import Ints, StatsTable
from robodata_pipeline.core.cameras import Camera
from robodata_pipeline.core.errors import BadEpisode, RobodataError
from robodata_pipeline.core.source import as_fps
from robodata_pipeline.format.manifest import ACTION, STATE
from robodata_pipeline.sources.arrow import integers, open_parquet, read_columns
from robodata_pipeline.sources.base import ScanRequest
from robodata_pipeline.sources.description import (
    Description,
    FoundImages,
    ListedEpisode,
    RowReader,
    Selection,
)
from robodata_pipeline.sources.image_arrays import Levels
from robodata_pipeline.sources.metadata import add_task, read_json, reading
from robodata_pipeline.sources.parquet import (
    BOOKKEEPING,
    ParquetRows,
    describe,
    episode_rows,
    first_columns,
    group_rows,
)
from robodata_pipeline.sources.parquet_images import ImageColumn
from robodata_pipeline.sources.shard_builder import TABLES
from robodata_pipeline.sources.tracks import ByIndex, check_frame_numbers
from robodata_pipeline.storage.fingerprints import signature_of

_IMAGES = "shards/shard-*.parquet"

# The builder's JPEGs are passed on as they are, and it leaves the wrist camera empty at will.
_CAMERAS = {
    "cam0": Camera("cam0", one_size=False, trusted=True),
    "cam1": Camera("cam1", one_size=False, required=False, on_arm=True, trusted=True),
}


class BuilderFolder(Description):
    """The episodes, columns and cameras found in a folder of frames-part*.parquet and JPEGs.

    Each episode's `place` field names the parquet files that hold its rows.
    """

    usual_state, usual_action = (("state",),), (("action",),)
    bookkeeping = BOOKKEEPING
    has_nested_keys = False
    prefers_shipped_stats = True

    def __init__(self, request: ScanRequest) -> None:
        root = self.root = request.path
        table_files = _files(root, TABLES)
        image_files = _files(root, _IMAGES) if request.wants_images else ()
        if request.wants_images and not image_files:
            raise RobodataError(
                f"it has no {_IMAGES}. Fetch them, or set `cameras: []` to pack without images."
            )
        self.listed_from = {file: signature_of(root, file) for file in table_files + image_files}

        tables = _tables_by_episode(root, table_files)
        stored = first_columns(root, table_files, with_bytes=False)
        self.columns, self.unreadable_columns = describe(stored)
        self._index = _ImageIndex(root, image_files)
        self.images = {
            key: FoundImages(camera=partial(_CAMERAS.__getitem__, key))
            for key in self._index.cameras
        }
        self.tasks, self.carried_over = _read_tasks(root), _read_manifests(root)

        fps, numbers = as_fps(self.carried_over.get("fps")), sorted({*tables, *self._index.places})
        for number in numbers:
            if not 0 <= number < limits.EPISODE_NUMBER:
                raise RobodataError(
                    f"the episode number {number} is out of range. Mend the source."
                )
        self.episodes = [
            ListedEpisode(f"episode {number}", tables.get(number, table_files), number, fps=fps)
            for number in numbers
        ]

    def reader(self, episode: ListedEpisode, selection: Selection) -> tuple[RowReader, int]:
        assert episode.number is not None
        rows = ParquetRows(episode.place, selection.columns, shared=True, from_zero=True)
        return rows, episode.number

    def track(self, episode: ListedEpisode, key: str, levels: Levels | None) -> ByIndex | None:
        assert episode.number is not None
        return self._index.track(episode.number, key)

    def warnings(self, selection: Selection) -> list[str]:
        return self._index.unreadable

    def shipped_stats(self, selection: Selection) -> Callable[[], StatsTable]:
        return partial(_read_stats, self.root)


def _files(root: Path, pattern: str) -> tuple[str, ...]:
    return tuple(sorted(path.relative_to(root).as_posix() for path in root.glob(pattern)))


def _tables_by_episode(root: Path, files: tuple[str, ...]) -> dict[int, tuple[str, ...]]:
    """Maps each episode's number to the frames-part*.parquet files to read it from.

    An unreadable file is an error for the whole dataset, since its episodes are unknown.
    """
    homes = defaultdict(list)
    for file in files:
        with reading(file):
            for number in episode_rows(root / file):
                homes[number].append(file)
    # Episodes that span parts share one reader, so that no part is read once for each of them.
    spanned = tuple(sorted({file for found in homes.values() if len(found) > 1 for file in found}))
    return {number: (found[0],) if len(found) == 1 else spanned for number, found in homes.items()}


class _Place(NamedTuple):
    """The images that an episode has in one file: their rows there, and their frame numbers."""

    file: str
    rows: Ints
    frames: Ints


class _ImageIndex:
    """An index of where each episode's JPEGs lie in a dataset's parquet files of images.

    An episode's images may be in any of the files, in any order.
    """

    def __init__(self, root: Path, files: tuple[str, ...]) -> None:
        self.places: dict[int, list[_Place]] = defaultdict(list)
        self.unreadable: list[str] = []
        self._with_wrist: set[str] = set()
        for file in files:
            try:
                self._add(root, file)
            except BadEpisode as fault:
                self.unreadable.append(f"{file} {fault}")
        self.cameras = ["cam0"] if files else []
        if self._with_wrist:
            self.cameras.append("cam1")

    def _add(self, root: Path, file: str) -> None:
        with open_parquet(root / file) as parquet:
            table = read_columns(parquet, ["episode_index", "frame_index"])
            frames = integers(table["frame_index"], "frame_index")
            episodes = integers(table["episode_index"], "episode_index")
            for number, rows in group_rows(episodes).items():
                self.places[number].append(_Place(file, rows, frames[rows]))
            if "cam1" in parquet.schema_arrow.names:
                self._with_wrist.add(file)

    def track(self, number: int, key: str) -> ByIndex | None:
        """Returns one camera's images in an episode, or None if it lacks the wrist camera."""
        places = self.places.get(number, [])
        if key == "cam1" and self._with_wrist.isdisjoint(place.file for place in places):
            return None
        label = f"{_IMAGES} ({'; '.join(self.unreadable)})" if self.unreadable else _IMAGES
        frames = np.concatenate([place.frames for place in places] or [np.zeros(0, np.int64)])
        if 0 not in frames:  # `ByIndex` would let them start at 1
            check_frame_numbers(np.sort(frames), 0, label)
        streams = tuple(ImageColumn(place.file, key) for place in places)
        return ByIndex(streams, label, frames, [place.rows for place in places])


def _read_tasks(root: Path) -> dict[int, str]:
    tasks: dict[int, str] = {}
    for file in _files(root, "tasks-part*.json"):
        with reading(file):
            for index, text in read_json(root / file).items():
                add_task(tasks, index, text)
    return dict(sorted(tasks.items()))


def _read_stats(root: Path) -> StatsTable:
    """Reads the state and action statistics from a dataset's stats-part*.json files.

    Raises RobodataError if there are none, or if they disagree.
    """
    parts = {}
    for file in _files(root, "stats-part*.json"):
        with reading(file):
            stats = read_json(root / file)
            parts[file] = {feature: dict(stats[feature]) for feature in (STATE, ACTION)}
    if not parts:
        raise RobodataError("the source has no stats-part*.json.")
    (first, stats), *others = parts.items()
    for file, other in others:
        if other != stats:
            raise RobodataError(f"the source's {first} and {file} disagree.")
    return stats


def _read_manifests(root: Path) -> dict[str, Any]:
    """Merges a shard builder's manifests. A key on which they disagree gets a list of values."""
    values = defaultdict(list)
    for file in _files(root, "manifest-part*.json"):
        with reading(file):
            for key, value in read_json(root / file).items():
                values[key].append(value)
    return {
        key: found[0] if found.count(found[0]) == len(found) else found
        for key, found in values.items()
    }
