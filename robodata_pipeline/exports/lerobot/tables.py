"""The parquet files of the steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from robodata_pipeline.exports.lerobot.layout import Entry, Table
from robodata_pipeline.format.manifest import ACTION, STATE, FileInfo
from robodata_pipeline.ingest.reader import EpisodeReader
from robodata_pipeline.shards.writer import Destination

COUNTERS = ("frame_index", "episode_index", "index", "task_index")


def columns_of(entry: Entry, reader: EpisodeReader, fps: float) -> dict[str, NDArray[Any]]:
    """Each is [T, width]."""
    episode = reader.read(entry.accepted)
    steps = np.arange(len(episode), dtype=np.int64)[:, None]
    tasks = np.array([[entry.tasks[task]] for task in episode.tasks.tolist()], np.int64)
    counters = steps, np.full_like(steps, entry.index), entry.first_row + steps, tasks
    return {
        STATE: episode.state.astype(np.float32),
        ACTION: episode.action.astype(np.float32),
        "timestamp": (steps / fps).astype(np.float32),
        **dict(zip(COUNTERS, counters, strict=True)),
    }


@dataclass(frozen=True)
class TablesJob:
    tables: Sequence[Table]
    reader: EpisodeReader
    fps: float
    destination: Destination


def write_tables(job: TablesJob) -> list[FileInfo]:
    infos = []
    for table in job.tables:
        episodes = [columns_of(entry, job.reader, job.fps) for entry in table.entries]
        parts = [pa.table({key: _array(one[key]) for key in one}) for one in episodes]
        infos.append(job.destination.put(table.name, [parquet_bytes(parts)]))
    return infos


def parquet_bytes(row_groups: Sequence[pa.Table]) -> bytes:
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, row_groups[0].schema) as writer:
        for group in row_groups:
            writer.write_table(group)
    return bytes(sink.getvalue())


def _array(values: NDArray[Any]) -> pa.Array:
    """LeRobot wants a feature of one value as a scalar."""
    flat, width = np.ascontiguousarray(values).ravel(), values.shape[1]
    # `pa.array` would import pandas, where that is installed.
    buffers = [None, pa.py_buffer(flat)]
    array = pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), buffers)
    return array if width == 1 else pa.FixedSizeListArray.from_arrays(array, width)
