"""Writes the parquet files that hold the steps of a LeRobot export."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.columns import (
    LANGUAGE_EVENTS,
    LANGUAGE_PERSISTENT,
    TEXT,
    Column,
    ColumnValues,
    holds_texts,
)
from robodata_pipeline.core.errors import readable
from robodata_pipeline.exports.lerobot.columns import COUNTERS, SUBTASK, SUBTASK_INDEX
from robodata_pipeline.exports.lerobot.language import language_array, retimed, with_subtasks
from robodata_pipeline.exports.lerobot.layout import ExportedEpisode, TableFile, Timing
from robodata_pipeline.format.manifest import ACTION, STATE, FileInfo
from robodata_pipeline.ingest.reader import EpisodeReader
from robodata_pipeline.publish.update import Destination

# Past this, neighbouring float32 timestamps lie further apart than lerobot's default tolerance.
SECONDS_OF_EXACT_TIMES = 1024


def columns_of(
    entry: ExportedEpisode, reader: EpisodeReader, clock: Timing
) -> dict[str, ColumnValues]:
    """Returns an episode's values of every LeRobot feature but the cameras, each as [T, ...]."""
    episode = reader.read(entry.accepted)
    steps = np.arange(len(episode), dtype=np.int64)
    tasks = _renumbered(episode.tasks, entry.tasks)
    counters = steps, np.full_like(steps, entry.index), entry.first_row + steps, tasks
    columns: dict[str, ColumnValues] = {
        STATE: episode.state.astype(np.float32),
        ACTION: episode.action.astype(np.float32),
        "timestamp": _timestamps(steps, clock),
        **dict(zip(COUNTERS, counters, strict=True)),
    }
    for name, feature in entry.columns.features.items():
        blank = feature.column.blank(len(steps))
        values = episode.columns.get(feature.key, blank)
        if name == SUBTASK_INDEX and entry.columns.subtasks:
            texts = episode.columns.get(SUBTASK, Column(TEXT).blank(len(steps)))
            values = _renumbered(texts, entry.columns.subtasks)
        elif feature.indexes_tasks:
            values = _renumbered(values, entry.annotations)
        elif name == LANGUAGE_PERSISTENT:
            recorded = reader.recorded_seconds(entry.accepted)[episode.source_steps]
            values = retimed(values, recorded.astype(np.float32), columns["timestamp"])
            if SUBTASK in entry.accepted.episode.labels.stretches and SUBTASK in episode.columns:
                values = with_subtasks(values, episode.columns[SUBTASK], columns["timestamp"])
        columns[name] = values.astype(blank.dtype, copy=False)
    return columns


def _renumbered(values: ColumnValues, numbers: Mapping[Any, int]) -> Ints:
    renumbered = [numbers[value] for value in values.ravel().tolist()]
    return np.array(renumbered, np.int64).reshape(values.shape)


def _timestamps(steps: Ints, clock: Timing) -> NDArray[np.float32]:
    """Returns the `timestamp` column of a LeRobot export: each step's seconds as a float32.

    Times are rounded up, since GR00T would take the previous video frame for a slightly early one.
    """
    exact = steps * clock.rate.denominator / clock.rate.numerator
    times = exact.astype(np.float32)
    is_early = times < exact
    if clock.is_v3:  # GR00T cannot read it, and lerobot would refuse the late steps
        is_early &= exact < SECONDS_OF_EXACT_TIMES
    return np.where(is_early, np.nextafter(times, np.float32(np.inf)), times)


@dataclass(frozen=True)
class TablesJob:
    """The parquet files of a LeRobot export that one worker process is to write."""

    tables: Sequence[TableFile]
    reader: EpisodeReader
    clock: Timing
    destination: Destination


def write_tables(job: TablesJob) -> list[FileInfo]:
    """Writes some of a LeRobot export's parquet files, and returns their sizes and checksums."""
    infos = []
    for table in job.tables:
        episodes = (columns_of(entry, job.reader, job.clock) for entry in table.entries)
        parts = (
            pa.table({name: _feature_array(name, values) for name, values in columns.items()})
            for columns in episodes
        )
        infos.append(job.destination.put(table.name, [parquet_bytes(parts)]))
    return infos


def parquet_bytes(row_groups: Iterator[pa.Table]) -> bytes:
    """Returns the content of a parquet file that has these tables as its row groups."""
    sink, first = pa.BufferOutputStream(), next(row_groups)
    with pq.ParquetWriter(sink, first.schema) as writer:
        for group in chain([first], row_groups):
            if group.num_rows:
                writer.write_table(group)
    return bytes(sink.getvalue())


def _feature_array(name: str, values: ColumnValues) -> pa.Array:
    is_language = name in (LANGUAGE_PERSISTENT, LANGUAGE_EVENTS)
    return language_array(name, values) if is_language else arrow_array(values)


def arrow_array(values: ColumnValues) -> pa.Array:
    """Converts a column to Arrow. LeRobot wants a feature of one value as a scalar."""
    flat = np.ascontiguousarray(values).ravel()
    if holds_texts(values):
        return pa.array([*map(readable, flat)], pa.string())
    # `pa.array` would import pandas, where that is installed.
    content = np.packbits(flat, bitorder="little") if flat.dtype == bool else flat
    buffers = [None, pa.py_buffer(content)]
    array = pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), buffers)
    for side in reversed(() if values.shape[1:] == (1,) else values.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, side)
    return array
