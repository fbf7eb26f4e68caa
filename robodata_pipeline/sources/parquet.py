"""Steps and images in parquet files, as LeRobot and the shard builder both keep them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robodata_pipeline.core.errors import BadEpisode, RobodataError, naming
from robodata_pipeline.core.identity import identity_of
from robodata_pipeline.core.source import NO_TASK, Frame, Ints, Steps, Videos
from robodata_pipeline.sources.arrow import (
    Column,
    Vectors,
    blobs,
    describe_columns,
    each_array,
    integers,
    open_parquet,
    read_columns,
    seconds,
    signal_names,
)
from robodata_pipeline.sources.image_arrays import Levels, Span, as_frames, span_of
from robodata_pipeline.sources.tracks import InOneFile, check_frame_numbers

USUAL_KEYS = [("observation.state",), ("state",)], [("action",), ("actions",)]
BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")

_IMAGE_BATCH_BYTES = 4 << 20


@dataclass(frozen=True, slots=True)
class ParquetSteps:
    files: tuple[str, ...]
    state: tuple[str, ...]
    action: tuple[str, ...]
    task: str = "task_index"
    shared: bool = False  # whether rows of several episodes are told apart by `episode_index`
    # Where each dimension of the state and of the action lies in the table; empty for in order.
    orders: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())
    from_zero: bool = False  # whether an episode's frame numbers must start at 0
    by_run: bool = False  # whether, for want of `episode_index`, a part is a position in `runs`
    number: int | None = None  # what `episode_index` must be in a table of one episode

    @property
    def cache_key(self) -> tuple[object, ...]:
        columns = self.state, self.action, self.task, self.orders
        return "parquet", columns, self.shared, self.from_zero, self.by_run, self.number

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

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        return (identity_of(columns.values()) for columns in self.columns(root, parts))

    def columns(
        self, root: Path, parts: Sequence[int], only: str | None = None
    ) -> Iterator[dict[str, NDArray[Any]]]:
        """Each episode's signals [T, width], chosen or not. Unreadable ones are absent."""
        try:
            files = [self._signals(root / file, only) for file in self.files]
        except BadEpisode:
            files = []
        for part in parts:
            pieces = defaultdict(list)
            for signals, groups in files:
                for signal in signals if groups is None or part in groups else ():
                    with suppress(BadEpisode):  # its rows differ in length
                        rows = slice(None) if groups is None else groups[part]
                        pieces[signal.name].append(signal.take(rows))
            yield {
                name: np.concatenate(found)
                for name, found in pieces.items()
                if len({piece.shape[1] for piece in found}) == 1
            }

    def _signals(
        self, path: Path, only: str | None
    ) -> tuple[list[Vectors], dict[int, Ints] | None]:
        """One file's signals and, if episodes share it, the rows of each."""
        with open_parquet(path) as parquet:
            names = [name for name in signal_names(parquet) if name not in BOOKKEEPING]
            names = [name for name in names if name == only] if only else names
            divider = "frame_index" if self.by_run else "episode_index"
            read = read_columns(parquet, [*names, divider] if self.shared else names)
            signals = [Vectors.of(read[name], name) for name in names]
            if not self.shared:
                return signals, None
            numbers = integers(read[divider], divider)
            return signals, _runs(numbers) if self.by_run else group_rows(numbers)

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
        first = 0 if self.from_zero else int(frames.min())
        if np.count_nonzero(frames - np.arange(first, first + len(frames))):
            order = np.argsort(frames, kind="stable")
            columns = {name: values[order] for name, values in columns.items()}
            check_frame_numbers(frames[order], first, "its table")
        for name, order_of in zip(("state", "action"), self.orders, strict=True):
            if order_of:
                if (width := columns[name].shape[1]) != len(order_of):
                    raise BadEpisode(f"its {name} has {width} dimensions for {len(order_of)} names")
                columns[name] = columns[name][:, order_of]
        first_frame = first if files[0].numbers_frames else 0
        return Steps(**columns, first_frame=first_frame, key_widths=key_widths)


class _Rows:
    """The columns of one file."""

    def __init__(self, table: ParquetSteps, root: Path, file: str) -> None:
        with naming(file), open_parquet(root / file) as parquet:
            present = parquet.schema_arrow.names
            divider = "frame_index" if table.by_run else "episode_index"
            required = [*table.state, *table.action, *[divider] * table.shared]
            counter = next((name for name in ("frame_index", "index") if name in present), None)
            wanted = [counter, table.task, "timestamp"]
            # Without frame numbers, nothing else would show a second episode.
            if counter != "frame_index" or table.number is not None:
                wanted.append("episode_index")
            optional = [name for name in wanted if name and name in present]
            read = read_columns(parquet, required + optional)

            count = read.num_rows
            self.numbers_frames = counter == "frame_index"
            self._state = [Vectors.of(read[name], name) for name in table.state]
            self._action = [Vectors.of(read[name], name) for name in table.action]
            self._frame = integers(read[counter], counter) if counter else None
            has_tasks = table.task in present
            self._task = (
                integers(read[table.task], table.task) if has_tasks else np.full(count, NO_TASK)
            )
            self._time = np.full(count, np.nan)
            if "timestamp" in optional:
                self._time = seconds(read["timestamp"], "timestamp")
            self._groups = None
            if table.shared:
                numbers = integers(read[divider], divider)
                self._groups = _runs(numbers) if table.by_run else group_rows(numbers)
            elif "episode_index" in optional:
                if counter != "frame_index" and len(read["episode_index"].unique()) > 1:
                    raise BadEpisode("holds the rows of several episodes")
                if table.number is not None and (own := _sole_number(read)) not in (
                    None,
                    table.number,
                ):
                    raise BadEpisode(
                        f"has the episode_index {own}, so its images may be those of episode {own} "
                        f"or {table.number}. Rename the table, or mend the column"
                    )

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


def episode_rows(path: Path) -> dict[int, int]:
    """How many rows each episode has in a table that they share."""
    with open_parquet(path) as parquet:
        numbers = integers(read_columns(parquet, ["episode_index"])[0], "episode_index")
        return {number: len(rows) for number, rows in group_rows(numbers).items()}


def _runs(frames: Ints) -> dict[int, Ints]:
    """The rows from each frame 0 to the next."""
    return group_rows(np.cumsum(frames == 0))


def runs(path: Path) -> dict[tuple[int, int], int]:
    """For a table without `episode_index`: each run of frames, by its range of `index`."""
    with open_parquet(path) as parquet:
        names = parquet.schema_arrow.names
        if "episode_index" in names or not {"frame_index", "index"} <= set(names):
            return {}
        read = read_columns(parquet, ["frame_index", "index"])
        frames, index = (integers(read[name], name) for name in ("frame_index", "index"))
    return {
        (int(index[rows[0]]), int(index[rows[-1]]) + 1): run
        for run, rows in _runs(frames).items()
        if np.all(np.diff(index[rows]) == 1)
    }


def own_number(path: Path) -> int | None:
    """The episode that a table says it holds. None where it does not say, or cannot be read."""
    with suppress(BadEpisode), open_parquet(path) as parquet:
        return _sole_number(read_columns(parquet, ["episode_index"]))
    return None


def _sole_number(table: pa.Table) -> int | None:
    with suppress(BadEpisode):
        numbers = integers(table["episode_index"], "episode_index")
        if len(numbers) and numbers.min() == numbers.max():
            return int(numbers[0])
    return None


def first_columns(
    root: Path, files: Iterable[str], with_bytes: bool, tables: int = 1
) -> dict[str, Column]:
    """Those of the first few tables that can be read. The others will be bad episodes."""
    faults, seen = [], defaultdict(list)
    for file in files:
        try:
            with open_parquet(root / file, streaming=True) as parquet:
                if not parquet.metadata.num_rows:
                    raise BadEpisode("has no rows")
                for name, column in describe_columns(parquet, with_bytes).items():
                    seen[name].append(column)
        except BadEpisode as fault:
            faults.append(f"{file} {fault}")
        else:
            if not (tables := tables - 1):
                break
    if not seen:
        cause = faults[0] if faults else "it has no parquet file with an episode's rows"
        raise RobodataError(f"no table can be read: {cause}. Fetch the files again.")
    return {name: _most_usual(columns) for name, columns in seen.items()}


def _most_usual(columns: list[Column]) -> Column:
    columns = [column for column in columns if column.first is not None] or columns
    shapes = [(column.kind, column.shape) for column in columns]
    return columns[shapes.index(max(shapes, key=shapes.count))]


def numeric_shapes(columns: Mapping[str, Column]) -> dict[str, tuple[str, tuple[int, ...]]]:
    """The type and the first row's shape of each column of numbers."""
    return {
        name: (column.dtype, column.shape)
        for name, column in columns.items()
        if column.kind == "numbers"
    }


@dataclass(frozen=True)
class ImageColumn(InOneFile):
    """Encoded images in one column of one file, plain or as LeRobot's {bytes, path}."""

    column: str

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        for batch in _batches(root / self.file, self.column):
            for image in blobs(batch):
                yield math.nan, image


@dataclass(frozen=True)
class ArrayColumn(InOneFile):
    """A frame stream of images as lists of numbers."""

    column: str
    shape: tuple[int, ...]  # of rows that are stored flat
    levels: Levels | None = None  # the camera's, where the pixels are not uint8

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        return ((math.nan, frame) for frame in as_frames(lambda: self._stored(root), self.levels))

    def span(self, root: Path, frames: int) -> Span | None:
        """Of its first frames: reaching later ones costs as much as reading all."""
        some = [frame for frame in islice(self._stored(root), frames) if frame is not None]
        return span_of(some) if some else None

    def _stored(self, root: Path) -> Iterator[Any]:
        for batch in _batches(root / self.file, self.column):
            for row in each_array(batch):
                is_flat = row is not None and row.shape == (math.prod(self.shape),)
                yield row.reshape(self.shape) if row is not None and is_flat else row


@dataclass(frozen=True)
class RawColumn(ArrayColumn):
    """Images as the bytes of their pixels, as NumPy's `tobytes` gives them."""

    dtype: str = "uint8"

    def _stored(self, root: Path) -> Iterator[Any]:
        for batch in _batches(root / self.file, self.column):
            yield from (raw_pixels(row, self.shape, self.dtype) for row in blobs(batch))


def raw_pixels(content: memoryview | None, shape: tuple[int, ...], dtype: str) -> Any:
    """None unless `content` has just the size for that."""
    if content is None or len(content) != math.prod(shape) * np.dtype(dtype).itemsize:
        return None
    return np.frombuffer(content, dtype).reshape(shape)


def _batches(path: Path, column: str) -> Iterator[pa.Array]:
    with open_parquet(path, streaming=True) as parquet:
        if (count := parquet.schema_arrow.names.count(column)) != 1:
            raise BadEpisode(f"has {'two columns named' if count else 'no column'} '{column}'")
        rows = _rows_in_a_batch(parquet.metadata, column)
        for batch in parquet.iter_batches(rows, columns=[column], use_threads=False):
            yield batch.column(0)


def _rows_in_a_batch(metadata: Any, column: str) -> int:
    """By the first row group. Plain pixels compress so well that their bytes say too little."""
    if not metadata.num_row_groups:
        return 1
    group = metadata.row_group(0)
    chunks = (group.column(index) for index in range(group.num_columns))
    size = sum(
        max(chunk.total_uncompressed_size, 8 * chunk.num_values)
        for chunk in chunks
        if f"{chunk.path_in_schema}.".startswith(f"{column}.")
    )
    return int(np.clip(_IMAGE_BATCH_BYTES * group.num_rows // max(size, 1), 1, 256))
