"""Lists a LeRobot dataset as episodes."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from robodata_pipeline.config import DatasetConfig
from robodata_pipeline.episode import Camera, Episode, Footage, Source, Vector
from robodata_pipeline.errors import RobodataError
from robodata_pipeline.sources.cameras import (
    absent_warning,
    check_known,
    default_order,
    depth_warning,
    no_files_error,
)
from robodata_pipeline.sources.footage import ByRow
from robodata_pipeline.sources.keys import Keys, choose_keys
from robodata_pipeline.sources.lerobot import modality, shipped_stats
from robodata_pipeline.sources.lerobot.info import Info, load_info
from robodata_pipeline.sources.lerobot.layout import EpisodeFiles, list_episodes, read_tasks
from robodata_pipeline.sources.parquet import BOOKKEEPING, USUAL_KEYS, ImageColumn, ParquetTable


class Dataset:
    """One dataset's metadata, and the episodes that it describes."""

    def __init__(self, root: Path, config: DatasetConfig) -> None:
        self.root, self.info = root, load_info(root)
        offered = {
            key: f"{feature.dtype}{feature.shape or [1]}"
            for key, feature in self.info.features.items()
            if feature.is_numeric
            and (key not in BOOKKEEPING or key in (config.state or ()) + (config.action or ()))
        }
        state, action = choose_keys(config, offered, *USUAL_KEYS)
        self.state, self.action = self._vector("state", state), self._vector("action", action)
        self.tasks = read_tasks(root)
        self._task_column = modality.task_column(root, self.info)

    def episode(self, number: int, files: EpisodeFiles, cameras: list[str]) -> Episode:
        shared = self.info.is_v3
        table = ParquetTable(
            (files.table,),
            self.state.keys,
            self.action.keys,
            self._task_column,
            shared,
            bool(cameras),
        )
        footage = tuple(self._footage(files, key) for key in cameras)
        unplaced = [key for key, shot in zip(cameras, footage, strict=True) if shot is None]
        fault = f"meta/episodes names no video for {', '.join(unplaced)}" if unplaced else None
        part = number if shared else 0
        return Episode(number, f"episode {number}", table, part, footage, self.tasks, fault)

    def _vector(self, role: str, keys: Keys) -> Vector:
        names = [name for key in keys for name in self.info.features[key].dimension_names(key)]
        if names == [f"{keys[0]}[{index}]" for index in range(len(names))]:
            names = []  # they say no more than the numbers do
        return Vector(keys, tuple(names), modality.groups(self.root, role, keys))

    def _footage(self, files: EpisodeFiles, key: str) -> Footage | None:
        if self.info.features[key].dtype == "image":
            return ByRow(ImageColumn(files.table, key))
        return files.clips.get(key)


def open_source(config: DatasetConfig) -> Source:
    root, dataset = config.path, Dataset(config.path, config)
    listing = list_episodes(root, dataset.info)
    cameras, warnings = choose_cameras(
        root, dataset.info, listing, config.cameras if listing else ()
    )
    return Source(
        format="lerobot",
        root=root,
        episodes=[dataset.episode(number, files, cameras) for number, files in listing.items()],
        state=dataset.state,
        action=dataset.action,
        cameras=tuple(Camera(key) for key in cameras),
        tasks=dataset.tasks,
        warnings=tuple(warnings),
        shipped_stats=shipped_stats.reader(root, dataset.state.keys, dataset.action.keys),
        stats_by_key=partial(shipped_stats.read_by_key, root),
    )


def choose_cameras(
    root: Path, info: Info, listing: Mapping[int, EpisodeFiles], chosen: tuple[str, ...] | None
) -> tuple[list[str], list[str]]:
    """The cameras in order, and warnings of those left out."""
    declared = {key: feature for key, feature in info.features.items() if feature.is_camera}

    def has_files(key: str) -> bool:
        clips = (files.clips[key] for files in listing.values() if key in files.clips)
        return declared[key].dtype == "image" or any((root / clip.file).exists() for clip in clips)

    if chosen is not None:
        check_known(chosen, list(declared))
        for key in chosen:
            if declared[key].is_depth or not has_files(key):
                cause = (
                    "is a depth map, which JPEG cannot hold"
                    if declared[key].is_depth
                    else "has no files"
                )
                raise RobodataError(f"the camera '{key}' {cause}. Take it out of `cameras`.")
        return list(chosen), []

    # Depth is often recorded as ordinary video, with only its name to show for it.
    depth = [key for key in declared if declared[key].is_depth or "depth" in key.lower()]
    absent = [key for key in declared if key not in depth and not has_files(key)]
    usable = [key for key in declared if key not in depth + absent]
    if absent and not usable:
        raise no_files_error(absent)
    return default_order(usable), [*map(absent_warning, absent), *map(depth_warning, depth)]
