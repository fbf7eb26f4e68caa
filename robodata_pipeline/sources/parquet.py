"""Steps and images in parquet files, as LeRobot and the shard builder both keep them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from robodata_pipeline.episode import Ints, Picture, Steps, Videos
from robodata_pipeline.errors import BadEpisode, naming
from robodata_pipeline.sources.arrow import Vectors, blobs, integers, open_parquet, scalars
from robodata_pipeline.sources.footage import InOneFile, check_frame_numbers

USUAL_KEYS = [("observation.state",), ("state",)], [("action",), ("actions",)]
BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")

_IMAGE_BATCH_BYTES = 4 << 20


@dataclass(frozen=True, slots=True)
class ParquetTable:
    files: tuple[str, ...]
    state: tuple[str, ...]
    action: tuple[str, ...]
    task: str = "task_index"
    shared: bool = False  # whether rows of several episodes are told apart by `episode_index`
    timed: bool = False  # whether to read the timestamps, which only serve to pair video

    @property
    def recipe(self) -> tuple[object, ...]:
        return "parquet", self.state, self.action, self.task, self.shared, self.timed

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Steps | BadEpisode]:
        try:
            files = [_Rows(self, root, file) for file in self.files]
        except BadEpisode as fault:
            yield from [fault] * len(parts)
            return
        for part in parts:
            try:
                yield self._steps(files, part)
            except BadEpisode as fault:
                yield fault

    def _steps(self, files: list["_Rows"], part: int) -> Steps:
        pieces = [piece for rows in files if (piece := rows.of_episode(part))]
        if not pieces:
            raise BadEpisode(f"it has no steps in {', '.join(self.files)}")
        if len({(piece["state"].shape[1], piece["action"].shape[1]) for piece in pieces}) > 1:
            raise BadEpisode("its dimensions differ from file to file")
        key_widths, *_ = [piece.pop("key_widths") for piece in pieces]
        columns = pieces[0]
        if len(pieces) > 1:
            columns = {name: np.concatenate([piece[name] for piece in pieces]) for name in columns}
        frames = columns.pop("frame")
        if np.count_nonzero(frames - np.arange(len(frames))):
            order = np.argsort(frames, kind="stable")
            columns = {name: values[order] for name, values in columns.items()}
            first = 0 if files[0].counts_from_zero else frames.min()
            check_frame_numbers(frames[order], first, "its table")
        return Steps(**columns, key_widths=key_widths)


class _Rows:
    """The columns of one file."""

    def __init__(self, table: ParquetTable, root: Path, file: str) -> None:
        with naming(file), open_parquet(root / file) as parquet:
            present = parquet.schema_arrow.names
            required = [*table.state, *table.action, *(["episode_index"] if table.shared else [])]
            for name in required:
                if name not in present:
                    raise BadEpisode(f"has no column '{name}'; it has {', '.join(present)}")
            counter = next((name for name in ("frame_index", "index") if name in present), None)
            wanted = [counter, table.task, *["timestamp"] * table.timed]
            if counter != "frame_index":  # nothing else would show a second episode
                wanted.append("episode_index")
            optional = [name for name in wanted if name in present]
            read = parquet.read(list(dict.fromkeys(required + optional)), use_threads=False)

            count = read.num_rows
            self.counts_from_zero = counter == "frame_index"
            self._state = [Vectors.of(read[name], name) for name in table.state]
            self._action = [Vectors.of(read[name], name) for name in table.action]
            self._frame = integers(read[counter], counter) if counter else None
            has_tasks = table.task in present
            self._task = (
                integers(read[table.task], table.task) if has_tasks else np.zeros(count, np.int64)
            )
            self._time = np.full(count, np.nan)
            if "timestamp" in optional:
                self._time = scalars(read["timestamp"], "timestamp").astype(np.float64)
            self._groups = None
            if table.shared:
                self._groups = group_rows(integers(read["episode_index"], "episode_index"))
            elif "episode_index" in optional and len(read["episode_index"].unique()) > 1:
                raise BadEpisode("holds the rows of several episodes")

    def of_episode(self, part: int) -> dict[str, Any] | None:
        numbers = np.arange(len(self._task)) if self._groups is None else self._groups.get(part)
        if numbers is None or not len(numbers):
            return None
        first, last = int(numbers[0]), int(numbers[-1])
        rows = slice(first, last + 1) if last - first < len(numbers) else numbers
        state, action = (
            {column.name: column.take(rows) for column in columns}
            for columns in (self._state, self._action)
        )
        return {
            "key_widths": {key: values.shape[1] for key, values in (state | action).items()},
            "state": np.concatenate([*state.values()], axis=1, dtype=np.float64),
            "action": np.concatenate([*action.values()], axis=1, dtype=np.float64),
            "task": self._task[rows],
            "row": numbers,
            "time": self._time[rows],
            "frame": np.arange(len(numbers)) if self._frame is None else self._frame[rows],
        }


def group_rows(episodes: Ints) -> dict[int, Ints]:
    """The rows of each episode number, in file order."""
    order = np.argsort(episodes, kind="stable")
    starts = np.flatnonzero(np.diff(episodes[order], prepend=episodes[order[:1]] - 1))
    return dict(zip(episodes[order[starts]].tolist(), np.split(order, starts[1:]), strict=False))


@dataclass(frozen=True)
class ImageColumn(InOneFile):
    """A reel of encoded images: one column of one file, plain or as LeRobot's {bytes, path}."""

    column: str

    def pictures(self, root: Path, videos: Videos) -> Iterator[tuple[float, Picture]]:
        with open_parquet(root / self.file, streaming=True) as parquet:
            if self.column not in parquet.schema_arrow.names:
                raise BadEpisode(f"has no column '{self.column}'")
            row_bytes = (root / self.file).stat().st_size / max(parquet.metadata.num_rows, 1)
            rows = min(math.ceil(_IMAGE_BATCH_BYTES / row_bytes), 256)
            for batch in parquet.iter_batches(rows, columns=[self.column], use_threads=False):
                images = batch.column(0)
                if pa.types.is_struct(images.type) and "bytes" in images.type.names:
                    images = images.field("bytes")
                for image in blobs(images):
                    yield math.nan, image
