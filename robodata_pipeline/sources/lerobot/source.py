"""Lists a LeRobot dataset as episodes."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from robodata_pipeline.config import DatasetConfig
from robodata_pipeline.episode import Camera, Episode, Footage, Source, Vector
from robodata_pipeline.errors import RobodataError, did_you_mean
from robodata_pipeline.sources.cameras import check_known, default_order
from robodata_pipeline.sources.footage import ByRow
from robodata_pipeline.sources.lerobot.info import INFO, Info, load_info
from robodata_pipeline.sources.lerobot.layout import (
    EpisodeFiles,
    list_episodes,
    read_tasks,
    task_column,
)
from robodata_pipeline.sources.lerobot.shipped_stats import read_shipped_stats
from robodata_pipeline.sources.parquet import ImageColumn, ParquetTable

_USUAL_KEYS = {"state": ("observation.state", "state"), "action": ("action", "actions")}
_BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")


def recognise(path: Path) -> bool:
    return os.path.isfile(path / INFO)


def open_source(config: DatasetConfig) -> Source:
    root = config.path
    info = load_info(root)
    state, action = _choose_vectors(info, config)
    listing = list_episodes(root, info)
    cameras, warnings = (
        _choose_cameras(root, info, listing, config.cameras) if listing else ([], [])
    )
    tasks, task = read_tasks(root), task_column(root, info)

    episodes = []
    for number, files in listing.items():
        footage = tuple(_footage(info, files, key) for key in cameras)
        unplaced = [key for key, shot in zip(cameras, footage, strict=True) if shot is None]
        episodes.append(
            Episode(
                number=number,
                identity=f"episode {number}",
                table=ParquetTable((files.table,), state.keys, action.keys, task, info.is_v3),
                part=number if info.is_v3 else 0,
                footage=footage,
                tasks=tasks,
                fault=f"meta/episodes names no video for {', '.join(unplaced)}"
                if unplaced
                else None,
            )
        )
    return Source(
        format="lerobot",
        root=root,
        episodes=episodes,
        state=state,
        action=action,
        cameras=tuple(Camera(key) for key in cameras),
        tasks=tasks,
        warnings=tuple(warnings),
        shipped_stats=partial(read_shipped_stats, root, state.keys, action.keys),
    )


def _footage(info: Info, files: EpisodeFiles, key: str) -> Footage | None:
    if info.features[key].dtype == "image":
        return ByRow(ImageColumn(files.table, key))
    return files.clips.get(key)


def _choose_vectors(info: Info, config: DatasetConfig) -> tuple[Vector, Vector]:
    numeric = {key: feature for key, feature in info.features.items() if feature.is_numeric}
    vectors, mistakes = [], []
    for role, chosen in (("state", config.state), ("action", config.action)):
        keys = chosen or tuple(key for key in _USUAL_KEYS[role] if key in numeric)[:1]
        if not keys:
            mistakes.append(
                f"no key is evidently the {role}: set `{role}: [key, ...]` (or --{role})."
            )
        for key in keys:
            if key not in numeric:
                hint = did_you_mean(key, numeric)
                mistakes.append(
                    f"`{role}` names '{key}', which is no numeric key of the source.{hint}"
                )
        names = (
            name for key in keys if key in numeric for name in numeric[key].dimension_names(key)
        )
        vectors.append(Vector(keys, tuple(names)))
    if mistakes:
        offered = [
            f"  {key}  {feature.dtype}{feature.shape or [1]}"
            for key, feature in numeric.items()
            if key not in _BOOKKEEPING
        ]
        raise RobodataError("\n".join([*mistakes, "The source's numeric keys are:", *offered]))
    return vectors[0], vectors[1]


def _choose_cameras(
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
        raise RobodataError(
            f"no camera has any file ({', '.join(absent)}). "
            "Fetch the videos, or set `cameras: []` to pack without images."
        )
    warnings = [f"camera '{key}' is declared but has no files, so it is left out" for key in absent]
    warnings += [f"camera '{key}' holds depth, not colour, so it is left out" for key in depth]
    return default_order(usable), warnings
