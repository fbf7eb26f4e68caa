"""Reads the subtasks' texts and the scores, which a LeRobot dataset keeps outside its tables."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.columns import TEXT, Column
from robodata_pipeline.core.errors import BadEpisode, RobodataError, naming
from robodata_pipeline.sources.arrow import integers, open_parquet, values_of
from robodata_pipeline.sources.description import Keys, RowReader, Rows
from robodata_pipeline.sources.lerobot.listing import read_text_table
from robodata_pipeline.sources.parquet import BOOKKEEPING, ParquetRows, describe, first_columns
from robodata_pipeline.storage.fingerprints import signature_of

_SUBTASKS, _SUBTASK, _SUBTASK_NUMBER = "meta/subtasks.parquet", "subtask", "subtask_index"
_ROW_KEYS = "index", "episode_index", "frame_index"  # by which a score belongs to a row


class Annotations:
    """A LeRobot dataset's subtask names and per-step scores, which lie in files of their own."""

    def __init__(self, root: Path, in_tables: Collection[str]) -> None:
        self.columns: dict[str, Column] = {}
        self.unreadable: dict[str, str] = {}
        self._files: dict[str, str] = {}  # the file of each of `columns`
        has_subtasks = _SUBTASK_NUMBER in in_tables and (root / _SUBTASKS).exists()
        if has_subtasks and _SUBTASK not in in_tables:
            self.columns[_SUBTASK], self._files[_SUBTASK] = Column(TEXT), _SUBTASKS
        for path in sorted(root.glob("scores/[!.]*.parquet")):
            name, file = f"scores/{path.stem}", f"scores/{path.name}"
            try:
                signals, unreadable = describe(first_columns(root, [file], with_bytes=False))
            except RobodataError:
                self.unreadable[name] = f"lies in {file}, which is empty or damaged"
                continue
            self.unreadable |= {f"{name}/{signal}": why for signal, why in unreadable.items()}
            for signal, column in signals.items():
                if signal not in BOOKKEEPING and (key := f"{name}/{signal}") not in in_tables:
                    self.columns[key], self._files[key] = column, file

    def added_to(self, table: ParquetRows) -> RowReader:
        """Extends a reader of LeRobot's parquet files to also read subtask and score columns.

        Those lie in files of their own. If none is requested, the reader is returned as it is.
        """
        outside = tuple((key, self._files[key]) for key in table.keys if key in self._files)
        if not outside:
            return table
        inside = [key for key in table.keys if key not in self._files]
        keys: Keys = tuple(dict.fromkeys([*inside, _SUBTASK_NUMBER, *_ROW_KEYS]))
        return _AnnotatedRows(replace(table, keys=keys), outside)


@dataclass(frozen=True, slots=True)
class _AnnotatedRows:
    """A reader of LeRobot episodes that adds subtask and score columns from other files."""

    table: ParquetRows
    outside: tuple[tuple[str, str], ...]  # each column's key and file

    @property
    def files(self) -> tuple[str, ...]:
        return *self.table.files, *dict.fromkeys(file for _, file in self.outside)

    @property
    def cache_key(self) -> tuple[object, ...]:
        return *self.table.cache_key, [key for key, _ in self.outside]

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        return self.table.identify(root, parts)

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Rows | BadEpisode]:
        for rows in self.table.read(root, parts):
            yield self._annotated(root, rows) if isinstance(rows, Rows) else rows

    def _annotated(self, root: Path, rows: Rows) -> Rows:
        """Adds the subtask and score columns to the rows read for one LeRobot episode.

        A column that cannot be read gets an entry in the rows' `faults` instead.
        """
        columns, faults = dict(rows.columns), dict(rows.faults)
        for key, file in self.outside:
            path, signature = root / file, signature_of(root, file)
            try:
                with naming(file):
                    if key == _SUBTASK:
                        columns[key] = _subtasks(_read_subtasks(path, signature), rows)
                    else:
                        signal = key.split("/", 2)[2]
                        columns[key] = _read_scores(path, signature).of_rows(signal, rows)
            except BadEpisode as fault:
                faults[key] = fault
        return rows._replace(columns=columns, faults=faults)


# These files cover a whole dataset, whose tables may be one for each episode. The signature is
# there to keep a file that has changed from being taken out of the cache.
@lru_cache(maxsize=8)
def _read_subtasks(path: Path, signature: object) -> dict[int, str]:
    """Reads the subtasks' texts by their numbers. Raises BadEpisode if the file is malformed."""
    try:
        return read_text_table(path, _SUBTASK)
    except (ValueError, TypeError) as error:
        raise BadEpisode(f"is malformed ({error})") from None


def _subtasks(texts: Mapping[int, str], rows: Rows) -> NDArray[Any]:
    """Returns the subtask's text for each step of an episode. A negative number means none."""
    numbers = _counter(rows, _SUBTASK_NUMBER).tolist()
    if unknown := [number for number in numbers if number >= 0 and number not in texts]:
        raise BadEpisode(f"has no subtask {unknown[0]}")
    return np.array([texts.get(number, "") for number in numbers], object)


class _Scores:
    """One file in a LeRobot dataset's scores/, whose values are looked up by a step's `index`."""

    def __init__(self, path: Path, signature: object) -> None:
        with open_parquet(path) as parquet:
            self._table = parquet.read(use_threads=False).combine_chunks()
        if lacking := [key for key in _ROW_KEYS if key not in self._table.column_names]:
            raise BadEpisode(f"has no column '{lacking[0]}'")
        self._counters = {key: integers(self._table[key], key) for key in _ROW_KEYS}
        self._order = np.argsort(self._counters["index"], kind="stable")
        self._sorted = self._counters["index"][self._order]
        self._signals: dict[str, Any] = {}

    def of_rows(self, signal: str, rows: Rows) -> NDArray[Any]:
        """Returns one score for each of an episode's steps, or NaN where a step was not scored."""
        indices = _counter(rows, "index")
        places = np.searchsorted(self._sorted, indices)
        is_scored = np.searchsorted(self._sorted, indices, side="right") > places
        at = self._order[places[is_scored]]
        for key, counter in self._counters.items():
            if not np.array_equal(counter[at], _counter(rows, key)[is_scored]):
                raise BadEpisode(f"does not match its rows by '{key}'. Compute the scores again")
        if not is_scored.any():
            raise BadEpisode("has no rows of this episode")
        if signal not in self._signals:
            self._signals[signal] = values_of(self._table[signal], signal)
        scored = np.asarray(self._signals[signal].take(at))
        if is_scored.all():
            return scored
        if scored.dtype.kind != "f":
            raise BadEpisode(f"skips some rows, and its '{signal}' has no NaN to stand for them")
        values = np.full((len(indices), *scored.shape[1:]), np.nan, scored.dtype)
        values[is_scored] = scored
        return values


_read_scores = lru_cache(maxsize=8)(_Scores)


def _counter(rows: Rows, key: str) -> NDArray[Any]:
    """Returns an episode's column of one number a row, such as `index`, or raises BadEpisode."""
    values = rows.columns.get(key)
    if values is None or values.size != len(values) or values.dtype.kind not in "iuf":
        raise BadEpisode(
            f"cannot be matched with its table, which has no number '{key}' in each row"
        )
    return values.ravel()
