"""Describes a LeRobot dataset."""

import math
from collections.abc import Callable
from functools import partial

from robodata_pipeline.core.arrays import StatsTable
from robodata_pipeline.core.cameras import CameraTrack
from robodata_pipeline.core.columns import Column
from robodata_pipeline.core.errors import some_of
from robodata_pipeline.sources.base import ScanRequest
from robodata_pipeline.sources.description import (
    Description,
    ListedEpisode,
    RowReader,
    Selection,
)
from robodata_pipeline.sources.image_arrays import Levels
from robodata_pipeline.sources.labels import success_column
from robodata_pipeline.sources.lerobot import shipped_stats
from robodata_pipeline.sources.lerobot.annotations import Annotations
from robodata_pipeline.sources.lerobot.info import INFO, load_info
from robodata_pipeline.sources.lerobot.layout import DatasetLayout
from robodata_pipeline.sources.lerobot.listing import read_tasks
from robodata_pipeline.sources.lerobot.modality import Modality, read_modality
from robodata_pipeline.sources.parquet import (
    BOOKKEEPING,
    USUAL_ACTION,
    USUAL_STATE,
    ParquetRows,
    describe,
    first_columns,
)

# Enough that one odd table makes its own episode bad, and does not speak for the rest.
_TABLES_LOOKED_AT = 3


class LeRobotDataset(Description):
    """The episodes, columns and cameras found in one LeRobot dataset.

    Each episode's `place` field holds its number.
    """

    usual_state, usual_action = USUAL_STATE, USUAL_ACTION
    has_nested_keys, infers_failure = False, True

    def __init__(self, request: ScanRequest) -> None:
        folder = self.root = request.path
        info = self._info = load_info(folder)
        tasks = self.tasks = read_tasks(folder)
        # Only an episode that is asked for by itself may be one that the listing lacks.
        layout = self._layout = DatasetLayout(folder, info, request.names_episodes)
        tables = dict.fromkeys(file for place in layout.episodes.values() for file in place.tables)
        stored = first_columns(folder, tables, request.wants_images, _TABLES_LOOKED_AT)
        numeric = [key for key, column in stored.items() if column.kind == "numbers"]
        self._modality = read_modality(folder, numeric)
        self._annotations = Annotations(folder, stored)

        columns, unreadable = describe(stored)
        named = {key: self._with_names(key, column) for key, column in columns.items()}
        self.columns = named | self._annotations.columns
        self.unreadable_columns = unreadable | self._annotations.unreadable
        self.bookkeeping = (*BOOKKEEPING, self._modality.task_column)
        self.success_column, self.groups = success_column(numeric), self._modality.groups
        self.robot_type, self.float_features = info.robot_type, info.float_features()
        self.stats_by_key = partial(shipped_stats.read_by_key, folder)
        self.listed_from = layout.tables.signatures

        # GR00T's annotation column rightly differs from the listing, which follows `task_index`.
        follows_listing = self._modality.task_column == Modality.task_column
        self._texts = set(tasks.values()) if follows_listing else set()
        self._only_task = next(iter(tasks.values())) if len(tasks) == 1 else ""
        self._reworded: list[int] = []
        self.episodes = [self._episode(number) for number in layout.episodes]
        self._images = None
        if request.wants_images:  # `robodata stats` is spared these imports
            from robodata_pipeline.sources.lerobot.cameras import ImageFinder

            self._images = ImageFinder(layout, tables, stored)
            self.images = self._images.found

    def _with_names(self, key: str, column: Column) -> Column:
        names = self._info.feature(key).dimension_names(math.prod(column.shape))
        return column if column.is_text else Column(column.dtype, column.shape, tuple(names))

    def _episode(self, number: int) -> ListedEpisode:
        entry = self._layout.listing.entry(number)
        listed = entry.tasks
        tasks = tuple(text for text in listed if text in self._texts)
        instruction = listed[0] if len(listed) == 1 else ""
        if self._texts and listed and not tasks:
            self._reworded.append(number)
        return ListedEpisode(
            name=f"episode {number}",
            place=number,
            number=number,
            fault=self._layout.episodes[number].fault,
            fps=self._info.fps,
            tags=entry.tags,
            length=entry.length,
            instruction=instruction or self._only_task,
            tasks=tasks,
        )

    def reader(self, episode: ListedEpisode, selection: Selection) -> tuple[RowReader, int]:
        number, located = episode.place, self._layout.episodes[episode.place]
        is_shared = located.rows is not None
        images = self._images if selection.cameras and not located.fault else None
        table = ParquetRows(
            tuple(located.tables),
            selection.columns,
            self._modality.task_column,
            shared=is_shared,
            by_run=located.run is not None,
            number=number if images and not is_shared and images.numbering.is_trusted else None,
        )
        part = number if is_shared else 0
        if located.run is not None:
            part = located.run
        return self._annotations.added_to(table), part

    def track(self, episode: ListedEpisode, key: str, levels: Levels | None) -> CameraTrack:
        assert self._images
        return self._images.track(key, episode.place, levels)

    def warnings(self, selection: Selection) -> list[str]:
        found = [*self._layout.warnings, *self._modality.warnings]
        keys = [*selection.state, *selection.action, *selection.cameras]
        declared = {*(self._info.features or ()), *self._annotations.columns}
        if undeclared := [key for key in keys if key not in declared]:
            found.append(f"{INFO} does not declare {some_of(undeclared)}, which the files have")
        if self._reworded:
            found.append(
                f"{self._layout.listing.name} gives episode {some_of(self._reworded)} a task that "
                "the tasks file lacks, so the text comes from the tasks file"
            )
        return found + (self._images.warnings if self._images else [])

    def shipped_stats(self, selection: Selection) -> Callable[[], StatsTable] | None:
        return shipped_stats.reader(self._layout.root, selection.state, selection.action)
