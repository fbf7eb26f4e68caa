"""Lists a LeRobot dataset as episodes."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.errors import some_of
from robodata_pipeline.core.source import FAILED, EpisodeRef, SourceIndex, Vector
from robodata_pipeline.sources.base import CachedMap
from robodata_pipeline.sources.cameras import CameraChoice
from robodata_pipeline.sources.keys import Keys, choose_keys
from robodata_pipeline.sources.lerobot import shipped_stats
from robodata_pipeline.sources.lerobot.info import INFO, load_info
from robodata_pipeline.sources.lerobot.layout import Layout
from robodata_pipeline.sources.lerobot.listing import read_tasks
from robodata_pipeline.sources.lerobot.modality import Modality, read_modality
from robodata_pipeline.sources.lerobot.success import Tables, find_failed, success_column
from robodata_pipeline.sources.parquet import (
    BOOKKEEPING,
    USUAL_KEYS,
    ParquetSteps,
    first_columns,
    numeric_shapes,
)

# Enough that one odd table makes its own episode bad, and does not speak for the rest.
_TABLES_LOOKED_AT = 3


class Dataset:
    def __init__(self, root: Path, config: DatasetConfig, with_unlisted: bool) -> None:
        self.info, self.tasks = load_info(root), read_tasks(root)
        self.layout = Layout(root, self.info, with_unlisted)
        tables = dict.fromkeys(file for one in self.layout.episodes.values() for file in one.tables)
        wants_images = config.wants_images
        columns = first_columns(root, tables, wants_images, _TABLES_LOOKED_AT)
        self._shapes = numeric_shapes(columns)
        self.success = None if config.episodes.failed == "keep" else success_column(self._shapes)
        chosen = (config.state or ()) + (config.action or ())
        offered = {
            key: shape
            for key, shape in self._shapes.items()
            if key not in BOOKKEEPING or key in chosen
        }
        state, action = choose_keys(config, offered, *USUAL_KEYS)
        self._modality = read_modality(root, self._shapes)
        # GR00T's annotation column rightly differs from the listing, which follows `task_index`.
        self._texts = (
            set(self.tasks.values())
            if self._modality.task_column == Modality.task_column
            else set()
        )
        bookkeeping = *BOOKKEEPING, self._modality.task_column
        self.columns = [key for key in columns if key not in bookkeeping]
        self._reworded: list[int] = []
        self.state, self.action = self._vector("state", state), self._vector("action", action)
        self._images, self.cameras = None, CameraChoice((), {}, [])
        if wants_images:  # `robodata stats` is spared these imports
            from robodata_pipeline.sources.lerobot.cameras import Images

            self._images = Images(self.layout, tables, columns, {*state, *action})
            self.cameras = self._images.choose(config.cameras, config.depth)

    def episode(self, number: int, prefix: str = "") -> EpisodeRef:
        """`prefix` starts every path."""
        located, entry = self.layout.episodes[number], self.layout.entry(number)
        images = None if located.fault else self._images
        track = [images.track(key, number, prefix) if images else None for key in self.cameras.keys]
        table, part = self._table(number, prefix)
        listed_tasks = tuple(text for text in entry.tasks if text in self._texts)
        if self._texts and entry.tasks and not listed_tasks:
            self._reworded.append(number)
        faults = [located.fault, *(one for one in track if isinstance(one, str))]
        only_task = next(iter(self.tasks.values())) if len(self.tasks) == 1 else ""
        return EpisodeRef(
            number=number,
            name=f"episode {number}",
            step_reader=table,
            part=part,
            tracks=tuple(None if isinstance(one, str) else one for one in track),
            tasks=self.tasks,
            fault="; ".join(filter(None, faults)) or None,
            instruction=entry.instruction or only_task,
            listed_steps=entry.length,
            fps=self.info.fps,
            listed_tasks=listed_tasks,
        )

    def tables(self, prefix: str) -> Tables:
        return {number: self._table(number, prefix) for number in self.layout.episodes}

    def _table(self, number: int, prefix: str) -> tuple[ParquetSteps, int]:
        """An episode's table, and which part of it the episode is."""
        located = self.layout.episodes[number]
        is_shared, images = located.rows is not None, None if located.fault else self._images
        table = ParquetSteps(
            tuple(prefix + file for file in located.tables),
            self.state.keys,
            self.action.keys,
            self._modality.task_column,
            shared=is_shared,
            by_run=located.run is not None,
            number=number if images and not is_shared and images.numbering.is_trusted else None,
        )
        return table, located.run if located.run is not None else number if is_shared else 0

    def warnings(self) -> list[str]:
        """Complete once the episodes are made."""
        found = [*self.layout.warnings, *self._modality.warnings, *self.cameras.warnings]
        keys = [*self.state.keys, *self.action.keys, *self.cameras.keys]
        if undeclared := [key for key in keys if key not in (self.info.features or ())]:
            found.append(f"{INFO} does not declare {some_of(undeclared)}, which the files have")
        if self._reworded:
            found.append(
                f"{self.layout.listing.name} gives episode {some_of(self._reworded)} a task that "
                "the tasks file lacks, so the text comes from the tasks file"
            )
        return found + (self._images.warnings if self._images else [])

    def _vector(self, role: str, keys: Keys) -> Vector:
        names: list[str] = []
        for key in keys:
            width = math.prod(self._shapes[key][1])
            numbered = [key] if width == 1 else [f"{key}[{index}]" for index in range(width)]
            names += self.info.feature(key).dimension_names(width) or numbered
        if names == [f"{keys[0]}[{index}]" for index in range(len(names))]:
            names = []  # they say no more than the numbers do
        groups = self._modality.groups.get((role, keys[0]), {}) if len(keys) == 1 else {}
        return Vector(keys, tuple(names), groups)


def failed_in(
    root: Path, datasets: Mapping[str, Dataset], cached_map: CachedMap
) -> set[tuple[str, int]]:
    """The failed episodes of datasets that are given by their folders under `root`."""
    flagged = {
        folder: (dataset.success, dataset.tables(folder and f"{folder}/"))
        for folder, dataset in datasets.items()
        if dataset.success
    }
    failed = find_failed(root, flagged, cached_map)
    return {(folder, number) for folder, numbers in failed.items() for number in numbers}


def open_source(config: DatasetConfig, cached_map: CachedMap) -> SourceIndex:
    root = config.path
    # Only an episode that is asked for by itself may be one that the listing lacks.
    with_unlisted = any("*" not in str(choice) for choice in config.episodes.include or ())
    dataset = Dataset(root, config, with_unlisted)
    failed = failed_in(root, {"": dataset}, cached_map)
    episodes = [
        replace(episode, fault=FAILED) if ("", episode.number) in failed else episode
        for episode in map(dataset.episode, dataset.layout.episodes)
    ]
    return SourceIndex(
        format="lerobot",
        root=root,
        episodes=episodes,
        state=dataset.state,
        action=dataset.action,
        cameras=dataset.cameras.cameras,
        tasks=dataset.tasks,
        warnings=tuple(dataset.warnings()),
        robot_type=dataset.info.robot_type,
        left_out=dataset.cameras.left_out,
        left_out_columns=dict.fromkeys(dataset.columns, "is not read"),
        shipped_stats=shipped_stats.reader(root, dataset.state.keys, dataset.action.keys),
        stats_by_key=partial(shipped_stats.read_by_key, root),
        float_features=dataset.info.float_features(),
        listed_from=dataset.layout.signatures,
        infers_failure=True,
    )
