"""The parquet files of the steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from robodata_pipeline.core.source import Ints
from robodata_pipeline.exports.lerobot.layout import Clock, Entry, Table
from robodata_pipeline.format.manifest import ACTION, STATE, FileInfo
from robodata_pipeline.ingest.reader import EpisodeReader
from robodata_pipeline.publish.update import Destination

COUNTERS = ("frame_index", "episode_index", "index", "task_index")
# Past this, neighbouring float32 timestamps lie further apart than lerobot's default tolerance.
SECONDS_OF_EXACT_TIMES = 1024


def columns_of(entry: Entry, reader: EpisodeReader, clock: Clock) -> dict[str, NDArray[Any]]:
    """Each is [T, width]."""
    episode = reader.read(entry.accepted)
    steps = np.arange(len(episode), dtype=np.int64)[:, None]
    tasks = np.array([[entry.tasks[task]] for task in episode.tasks.tolist()], np.int64)
    counters = steps, np.full_like(steps, entry.index), entry.first_row + steps, tasks
    return {
        STATE: episode.state.astype(np.float32),
        ACTION: episode.action.astype(np.float32),
        "timestamp": _timestamps(steps, clock),
        **dict(zip(COUNTERS, counters, strict=True)),
    }


def _timestamps(steps: Ints, clock: Clock) -> NDArray[np.float32]:
    """Rounds each step's time up: GR00T takes the frame that plays then, not the nearest one."""
    exact = steps * clock.rate.denominator / clock.rate.numerator
    times = exact.astype(np.float32)
    is_early = times < exact
    if clock.is_v3:  # GR00T cannot read it, and lerobot would refuse the late steps
        is_early &= exact < SECONDS_OF_EXACT_TIMES
    return np.where(is_early, np.nextafter(times, np.float32(np.inf)), times)


@dataclass(frozen=True)
class TablesJob:
    tables: Sequence[Table]
    reader: EpisodeReader
    clock: Clock
    destination: Destination


def write_tables(job: TablesJob) -> list[FileInfo]:
    infos = []
    for table in job.tables:
        episodes = (columns_of(entry, job.reader, job.clock) for entry in table.entries)
        parts = (pa.table({key: _array(columns[key]) for key in columns}) for columns in episodes)
        infos.append(job.destination.put(table.name, [parquet_bytes(parts)]))
    return infos


def parquet_bytes(row_groups: Iterator[pa.Table]) -> bytes:
    sink, first = pa.BufferOutputStream(), next(row_groups)
    with pq.ParquetWriter(sink, first.schema) as writer:
        for group in chain([first], row_groups):
            writer.write_table(group)
    return bytes(sink.getvalue())


def _array(values: NDArray[Any]) -> pa.Array:
    """LeRobot wants a feature of one value as a scalar."""
    flat, width = np.ascontiguousarray(values).ravel(), values.shape[1]
    # `pa.array` would import pandas, where that is installed.
    buffers = [None, pa.py_buffer(flat)]
    array = pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), buffers)
    return array if width == 1 else pa.FixedSizeListArray.from_arrays(array, width)
