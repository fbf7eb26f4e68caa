"""Lists a shard builder's folder as episodes."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import BadEpisode, RobodataError
from robodata_pipeline.core.source import (
    Alignment,
    Camera,
    EpisodeRef,
    Floats,
    FrameStream,
    Ints,
    SourceIndex,
    StatsTable,
    Steps,
    Vector,
    as_fps,
)
from robodata_pipeline.format.manifest import ACTION, STATE
from robodata_pipeline.sources.arrow import integers, open_parquet, read_columns
from robodata_pipeline.sources.cameras import choose_cameras
from robodata_pipeline.sources.keys import plain_keys
from robodata_pipeline.sources.metadata import add_task, read_json, reading
from robodata_pipeline.sources.parquet import (
    BOOKKEEPING,
    ImageColumn,
    ParquetRows,
    episode_rows,
    first_columns,
    group_rows,
)
from robodata_pipeline.sources.resolver.steps import StepsFromRows
from robodata_pipeline.sources.shard_builder import TABLES
from robodata_pipeline.sources.tracks import check_frame_numbers
from robodata_pipeline.storage.fingerprints import signature_of

_IMAGES = "shards/shard-*.parquet"

# The builder's JPEGs are passed on as they are, and it leaves the wrist camera empty at will.
_CAMERAS = {
    "cam0": Camera("cam0", one_size=False, trusted=True),
    "cam1": Camera("cam1", one_size=False, required=False, on_arm=True, trusted=True),
}


def open_source(config: DatasetConfig) -> SourceIndex:
    root = config.path
    table_files, image_files = _files(root, TABLES), _files(root, _IMAGES)
    if config.cameras == ():
        image_files = []
    elif not image_files:
        raise RobodataError(
            f"it has no {_IMAGES}. Fetch them, or set `cameras: []` to pack without images."
        )
    signatures = {file: signature_of(root, file) for file in table_files + image_files}

    state, action = map(Vector, plain_keys(config, "state", "action"))
    tables = _tables(root, table_files, state, action)
    columns = first_columns(root, table_files, with_bytes=False) if tables else {}
    images = _ImageIndex(root, image_files)
    choice = choose_cameras(config.cameras, dict.fromkeys(images.cameras), _CAMERAS.__getitem__)
    tasks, carried_over = _read_tasks(root), _read_manifests(root)
    fps = as_fps(carried_over.get("fps"))

    episodes = []
    no_table = _table(table_files, state, action)
    for number in sorted({*tables, *images.places}):
        if not 0 <= number < limits.EPISODE_NUMBER:
            raise RobodataError(f"the episode number {number} is out of range. Mend the source.")
        track = tuple(images.track(number, key) for key in choice.keys)
        table = tables.get(number, no_table)
        episodes.append(
            EpisodeRef(number, f"episode {number}", table, number, track, tasks, fps=fps)
        )
    return SourceIndex(
        format="shard_builder",
        root=root,
        episodes=episodes,
        state=state,
        action=action,
        cameras=choice.cameras,
        left_out=choice.left_out,
        left_out_columns=dict.fromkeys(
            [key for key in columns if key not in BOOKKEEPING], "is not read"
        ),
        tasks=tasks,
        warnings=tuple(images.unreadable),
        shipped_stats=partial(_read_stats, root),
        prefers_shipped_stats=not (config.state or config.action),
        carried_over=carried_over,
        listed_from=signatures,
    )


def _files(root: Path, pattern: str) -> list[str]:
    return sorted(path.relative_to(root).as_posix() for path in root.glob(pattern))


def _table(files: list[str], state: Vector, action: Vector) -> StepsFromRows:
    rows = ParquetRows(tuple(files), state.keys + action.keys, shared=True, from_zero=True)
    return StepsFromRows(rows, state.keys, action.keys)


def _tables(
    root: Path, files: list[str], state: Vector, action: Vector
) -> dict[int, StepsFromRows]:
    """Each episode's table. An unreadable part stops all: nothing says whose rows it held."""
    homes = defaultdict(list)
    for file in files:
        with reading(file):
            for number in episode_rows(root / file):
                homes[number].append(file)
    # Episodes that span parts share one table, so that no part is read once for each of them.
    spanned = sorted({file for found in homes.values() if len(found) > 1 for file in found})
    return {
        number: _table(found if len(found) == 1 else spanned, state, action)
        for number, found in homes.items()
    }


@dataclass(frozen=True)
class _Place:
    """Some of an episode's images: their rows in one file, and their frame numbers."""

    file: str
    rows: Ints
    frames: Ints


class _ImageIndex:
    def __init__(self, root: Path, files: list[str]) -> None:
        self.places: dict[int, list[_Place]] = defaultdict(list)
        self.unreadable: list[str] = []
        self._columns: dict[str, list[str]] = {}
        for file in files:
            try:
                self._add(root, file)
            except BadEpisode as fault:
                self.unreadable.append(f"{file} {fault}")
        wrist = any("cam1" in columns for columns in self._columns.values())
        self.cameras = ("cam0", "cam1")[: 1 + wrist] if files else ()

    def _add(self, root: Path, file: str) -> None:
        with open_parquet(root / file) as parquet:
            columns = parquet.schema_arrow.names
            table = read_columns(parquet, ["episode_index", "frame_index"])
            frames = integers(table["frame_index"], "frame_index")
            for number, rows in group_rows(
                integers(table["episode_index"], "episode_index")
            ).items():
                self.places[number].append(_Place(file, rows, frames[rows]))
            self._columns[file] = columns

    def track(self, number: int, key: str) -> "_Scattered | None":
        places = self.places.get(number, [])
        if not _CAMERAS[key].required and not any(key in self._columns[p.file] for p in places):
            return None
        return _Scattered(key, places, self.unreadable)


@dataclass(frozen=True)
class _Scattered:
    """A camera track whose images carry their frame numbers and lie in any files, in any order."""

    column: str
    places: list[_Place]
    unreadable: list[str]

    @property
    def streams(self) -> tuple[FrameStream, ...]:
        return tuple(ImageColumn(place.file, self.column) for place in self.places)

    @property
    def cache_key(self) -> tuple[object, ...]:
        layout = b"".join(place.rows.tobytes() + place.frames.tobytes() for place in self.places)
        return "scattered", hashlib.sha256(layout).hexdigest(), self.unreadable

    def align(self, steps: Steps, times: Sequence[Floats]) -> Alignment:
        sizes = [len(place.rows) for place in self.places]
        if sum(sizes) not in (len(steps), steps.recorded):
            mismatch = f"{_IMAGES} hold {sum(sizes):,} images for its {len(steps):,} steps"
            raise BadEpisode("; ".join([mismatch, *self.unreadable]))
        frames = np.concatenate([place.frames for place in self.places])
        order = np.argsort(frames)
        check_frame_numbers(frames[order], 0, "its list of images")
        rows = np.concatenate([place.rows for place in self.places])
        kept = order[: len(steps)]
        return Alignment(np.repeat(np.arange(len(sizes)), sizes)[kept], rows[kept])


def _read_tasks(root: Path) -> dict[int, str]:
    tasks: dict[int, str] = {}
    for file in _files(root, "tasks-part*.json"):
        with reading(file):
            for index, text in read_json(root / file).items():
                add_task(tasks, index, text)
    return dict(sorted(tasks.items()))


def _read_stats(root: Path) -> StatsTable:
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
    """Where the parts disagree on a key, its value becomes the list of theirs."""
    values = defaultdict(list)
    for file in _files(root, "manifest-part*.json"):
        with reading(file):
            for key, value in read_json(root / file).items():
                values[key].append(value)
    return {
        key: found[0] if found.count(found[0]) == len(found) else found
        for key, found in values.items()
    }
