"""Reads the columns of episodes from parquet files, as LeRobot and the shard builder keep them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.columns import Column
from robodata_pipeline.core.errors import BadEpisode, RobodataError, naming
from robodata_pipeline.core.identity import identity_of
from robodata_pipeline.core.records import Slotted
from robodata_pipeline.core.steps import NO_TASK
from robodata_pipeline.sources.arrow import (
    StoredColumn,
    Texts,
    Vectors,
    check_has_column,
    describe_columns,
    integers,
    open_parquet,
    read_columns,
    seconds,
    signal_names,
    values_of,
)
from robodata_pipeline.sources.cutting import find_stretches
from robodata_pipeline.sources.description import Keys, Rows
from robodata_pipeline.sources.tracks import check_frame_numbers

USUAL_STATE, USUAL_ACTION = [("observation.state",), ("state",)], [("action",), ("actions",)]
BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")


@dataclass(frozen=True, slots=True)
class ParquetRows(Slotted):
    """A reader of episodes' per-step columns from one parquet file, or a few that they span."""

    files: tuple[str, ...]
    keys: Keys
    task: str = "task_index"
    shared: bool = False  # whether rows of several episodes are told apart by `episode_index`
    from_zero: bool = False  # whether an episode's frame numbers must start at 0
    by_run: bool = False  # whether, for want of `episode_index`, a part is a position in `runs`
    number: int | None = None  # what `episode_index` must be in a table of one episode
    markers: Keys = ()  # columns that cut a shared table, whose parts are then positions

    @property
    def cache_key(self) -> tuple[object, ...]:
        layout = self.shared, self.from_zero, self.by_run, self.number, self.markers
        return "parquet", self.keys, self.task, layout

    @property
    def dividers(self) -> Keys:
        """Returns the columns, like `episode_index`, that tell a parquet file's episodes apart."""
        if not self.shared:
            return ()
        return self.markers or ("frame_index" if self.by_run else "episode_index",)

    def rows_by_part(self, table: pa.Table) -> dict[int, Ints] | None:
        """Returns each episode's row numbers in a parquet table that holds several episodes.

        Returns None if the file is a single episode.
        """
        if not self.shared:
            return None
        if self.markers:
            values = [(key, values_of(table[key], key).take(slice(None))) for key in self.markers]
            stretches = find_stretches(values, table.num_rows)
            return {part: np.arange(rows.start, rows.stop) for part, rows in enumerate(stretches)}
        numbers = integers(table[self.dividers[0]], self.dividers[0])
        return _runs(numbers) if self.by_run else group_rows(numbers)

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Rows | BadEpisode]:
        try:
            tables = [_Table(self, root, file) for file in self.files]
        except BadEpisode as fault:
            yield from [fault] * len(parts)
            return
        for part in parts:
            pieces = [piece for table in tables if (piece := table.piece_of(part))]
            if pieces:
                yield self._in_frame_order(_joined(pieces), tables[0].numbers_frames)
            else:
                yield BadEpisode(f"it has no steps in {', '.join(self.files)}")

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        return (identity_of(columns.values()) for columns in self._episode_signals(root, parts))

    def _episode_signals(
        self, root: Path, parts: Sequence[int]
    ) -> Iterator[dict[str, NDArray[Any]]]:
        """Yields each episode's numeric parquet columns by name, as [T, width] arrays.

        All readable columns are included, and not only those that were requested.
        """
        try:
            files = [self._signals(root / file) for file in self.files]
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

    def _signals(self, path: Path) -> tuple[list[Vectors], dict[int, Ints] | None]:
        """Returns a parquet file's numeric columns, and each episode's row numbers in it.

        The row numbers are None if the file is a single episode.
        """
        with open_parquet(path) as parquet:
            names = [name for name in signal_names(parquet) if name not in BOOKKEEPING]
            read = read_columns(parquet, [*names, *self.dividers])
            return [Vectors(read[name], name) for name in names], self.rows_by_part(read)

    def _in_frame_order(self, piece: "_Piece", numbers_frames: bool) -> Rows:
        frames, columns, fault = piece.frames, piece.columns, None
        first = 0 if self.from_zero else int(frames.min())
        order: slice | Ints = slice(None)
        if np.count_nonzero(frames - np.arange(first, first + len(frames))):
            order = np.argsort(frames, kind="stable")
            columns = {key: values[order] for key, values in columns.items()}
            try:
                check_frame_numbers(frames[order], first, "its table")
            except BadEpisode as gap:
                fault = gap
        return Rows(
            columns,
            piece.faults,
            fault=fault,
            numbers=piece.numbers[order],
            first_frame=first if numbers_frames else 0,
            tasks=piece.tasks[order],
            seconds=piece.seconds[order],
        )


class _Piece(NamedTuple):
    """The rows that one episode has in one parquet file, in the file's order."""

    columns: dict[str, NDArray[Any]]
    faults: dict[str, BadEpisode]
    numbers: Ints
    frames: Ints
    tasks: Ints
    seconds: Floats


def _joined(pieces: Sequence[_Piece]) -> _Piece:
    if len(pieces) == 1:
        return pieces[0]
    columns, faults = {}, {key: why for piece in pieces for key, why in piece.faults.items()}
    for key in pieces[0].columns.keys() - faults.keys():
        if len({piece.columns[key].shape[1:] for piece in pieces}) > 1:
            faults[key] = BadEpisode("its dimensions differ from file to file")
        else:
            columns[key] = np.concatenate([piece.columns[key] for piece in pieces])
    arrays = zip(*(piece[2:] for piece in pieces), strict=True)
    return _Piece(columns, faults, *map(np.concatenate, arrays))


class _Table:
    """The wanted columns of one parquet file, read once for all the episodes in it."""

    def __init__(self, reader: ParquetRows, root: Path, file: str) -> None:
        with naming(file), open_parquet(root / file) as parquet:
            present = parquet.schema_arrow.names
            counter = next((name for name in ("frame_index", "index") if name in present), None)
            wanted = [counter, reader.task, "timestamp"]
            # Without frame numbers, nothing else would show a second episode.
            if counter != "frame_index" or reader.number is not None:
                wanted.append("episode_index")
            optional = [name for name in wanted if name and name in present]
            keys = [key for key in reader.keys if present.count(key) == 1]
            read = read_columns(parquet, [*keys, *optional, *reader.dividers])

            self._columns: dict[str, Vectors | Texts] = {}
            self._faults: dict[str, BadEpisode] = {}
            for key in reader.keys:
                try:
                    check_has_column(present, key)
                    self._columns[key] = values_of(read[key], key)
                except BadEpisode as fault:
                    self._faults[key] = BadEpisode(f"{file} {fault}")

            count = read.num_rows
            self.numbers_frames = counter == "frame_index"
            self._frames = integers(read[counter], counter) if counter else None
            if reader.task in present:
                self._tasks = integers(read[reader.task], reader.task)
            else:
                self._tasks = np.full(count, NO_TASK)
            if "timestamp" in present:
                self._seconds = seconds(read["timestamp"], "timestamp")
            else:
                self._seconds = np.full(count, np.nan)
            self._groups = reader.rows_by_part(read)
            if not reader.shared and "episode_index" in optional:
                if counter != "frame_index" and len(read["episode_index"].unique()) > 1:
                    raise BadEpisode("holds the rows of several episodes")
                own = None if reader.number is None else _sole_number(read)
                if own not in (None, reader.number):
                    raise BadEpisode(
                        f"has the episode_index {own}, so its images may be those of episode {own} "
                        f"or {reader.number}. Rename the table, or mend the column"
                    )

    def piece_of(self, part: int) -> _Piece | None:
        numbers = np.arange(len(self._tasks)) if self._groups is None else self._groups.get(part)
        if numbers is None or not len(numbers):
            return None
        first, last = int(numbers[0]), int(numbers[-1])
        rows = slice(first, last + 1) if last - first < len(numbers) else numbers
        columns, faults = {}, dict(self._faults)
        for key, column in self._columns.items():
            try:
                columns[key] = column.take(rows)
            except BadEpisode as fault:
                faults[key] = fault
        frames = np.arange(len(numbers)) if self._frames is None else self._frames[rows]
        return _Piece(columns, faults, numbers, frames, self._tasks[rows], self._seconds[rows])


def group_rows(episodes: Ints) -> dict[int, Ints]:
    """Groups a table's row numbers by the episode number that each row has, in file order."""
    order = np.argsort(episodes, kind="stable")
    starts = np.flatnonzero(np.diff(episodes[order], prepend=episodes[order[:1]] - 1))
    bounds = pairwise([*starts.tolist(), len(order)])
    groups = (order[start:stop] for start, stop in bounds)  # np.split is slower
    return dict(zip(episodes[order[starts]].tolist(), groups, strict=True))


def episode_rows(path: Path) -> dict[int, int]:
    """Counts the rows of each `episode_index` in a parquet file that holds several episodes."""
    with open_parquet(path) as parquet:
        numbers = integers(read_columns(parquet, ["episode_index"])[0], "episode_index")
    found, counts = np.unique(numbers, return_counts=True)
    return dict(zip(found.tolist(), counts.tolist(), strict=True))


def _runs(frames: Ints) -> dict[int, Ints]:
    """Groups a table's rows into episodes, starting a new one wherever the frame number is 0."""
    return group_rows(np.cumsum(frames == 0))


def runs(path: Path) -> dict[tuple[int, int], int]:
    """Finds the episodes in a parquet file without `episode_index`, by where `frame_index` is 0.

    Maps each episode's (start, stop) in the `index` column to its position in the file.
    """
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
    """Returns a parquet file's one `episode_index`. None if it has none, several, or is damaged."""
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
) -> dict[str, StoredColumn]:
    """Returns the columns found in a dataset's first few readable parquet files."""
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


def _most_usual(columns: list[StoredColumn]) -> StoredColumn:
    columns = [column for column in columns if column.first is not None] or columns
    shapes = [(column.kind, column.shape) for column in columns]
    return columns[shapes.index(max(shapes, key=shapes.count))]


def describe(stored: Mapping[str, StoredColumn]) -> tuple[dict[str, Column], dict[str, str]]:
    """Returns the parquet columns that can be read as steps, and by key why the others cannot."""
    columns, unreadable = {}, {}
    for key, column in stored.items():
        if column.kind == "numbers":
            columns[key] = Column(column.dtype, column.shape)
        elif column.kind in ("text", "language"):
            columns[key] = Column(column.kind, ())
        elif column.kind == "bytes":
            unreadable[key] = "holds bytes, such as images or pickles, which are not loaded"
        else:
            unreadable[key] = f"holds values of {column.dtype} that are no numbers or single texts"
    return columns, unreadable
