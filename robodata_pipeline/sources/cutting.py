"""Cuts a table whose episodes lie end to end into those episodes, in any format.

A format finds the episodes with `find_stretches`, and wraps its reader of the whole table in
`CutRows`. Their rows keep their numbers in that table, so `ByRow(streams, surplus=None)` pairs
them with frame streams that cover the whole table too.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.identity import UNKNOWN, identity_of
from robodata_pipeline.core.steps import path_of
from robodata_pipeline.sources.description import RowReader, Rows

# Takes a marker's values and the table's number of rows, and returns the rows that start episodes.
_Rule = Callable[[NDArray[Any], int], Ints]


def _is_flags(values: NDArray[Any], rows: int) -> bool:
    return len(values) == rows and bool(np.isin(values, (0, 1)).all())


def _where_it_changes(values: NDArray[Any], rows: int) -> Ints:
    _check_one_a_row(values, rows)
    return np.flatnonzero(values[1:] != values[:-1]) + 1


def _at_starts(values: NDArray[Any], rows: int) -> Ints:
    return np.flatnonzero(values) if _is_flags(values, rows) else _row_numbers(values, rows)


def _after_ends(values: NDArray[Any], rows: int) -> Ints:
    if _is_flags(values, rows):
        return _after_flags(values, rows)
    ends = _row_numbers(values, rows)
    if len(ends) and ends[-1] != rows:  # as when they are the last rows, and not those after
        raise BadEpisode(f"ends at row {ends[-1]:,}, but the table has {rows:,} rows")
    return ends


def _after_flags(values: NDArray[Any], rows: int) -> Ints:
    """Returns the row after each run of end-of-episode flags: a simulator may set several."""
    _check_one_a_row(values, rows)
    flags = values.astype(bool)
    return np.flatnonzero(flags[:-1] & ~flags[1:]) + 1


def _after_lengths(values: NDArray[Any], rows: int) -> Ints:
    return _after_ends(np.cumsum(values), rows)


def _check_one_a_row(values: NDArray[Any], rows: int) -> None:
    if len(values) != rows:
        raise BadEpisode(f"has {len(values):,} values for {rows:,} rows")


def _row_numbers(values: NDArray[Any], rows: int) -> Ints:
    is_row = (values >= 0) & (values <= rows) & (values == np.round(values))
    if not is_row.all() or np.any(values[1:] < values[:-1]):
        raise BadEpisode(f"holds neither flags nor rising row numbers up to {rows:,}")
    return values.astype(np.int64)


# The names of the arrays that say where episodes begin or end.
MARKERS: dict[str, _Rule] = {
    **dict.fromkeys(("episode_index", "episode_id", "episode_ids", "traj_id"), _where_it_changes),
    **dict.fromkeys(("episode_starts", "is_first"), _at_starts),
    "episode_ends": _after_ends,
    **dict.fromkeys(("episode_lengths", "traj_lengths"), _after_lengths),
    **dict.fromkeys(("is_last", "terminals", "timeouts"), _after_flags),
}


def choose_markers(keys: Iterable[str]) -> list[str]:
    """Picks the columns by which a table of many episodes is to be split into episodes.

    Flags like `terminals` are used only if there is nothing else, since they may be set
    mid-episode.
    """
    rules = {key: rule for key in keys if (rule := MARKERS.get(key.rpartition("/")[2]))}
    return [key for key, rule in rules.items() if rule is not _after_flags] or list(rules)


def find_stretches(markers: Sequence[tuple[str, NDArray[Any]]], rows: int) -> list[range]:
    """Returns each episode's rows in a table, from the columns that mark episodes' boundaries.

    An episode ends at any flag such as `terminals` or `timeouts`. Other markers must agree.
    """
    starts: dict[str, set[int]] = {}
    for key, values in markers:
        try:
            starts[key] = {0, rows, *_rule_of(key)(values.ravel(), rows).tolist()}
        except BadEpisode as fault:
            raise BadEpisode(f"cannot be cut into episodes: '{key}' {fault}") from None
    for first, second in pairwise(key for key in starts if _rule_of(key) is not _after_flags):
        if disputed := starts[first] ^ starts[second]:
            row = min(disputed)
            yes, no = (first, second) if row in starts[first] else (second, first)
            raise BadEpisode(
                f"cannot be cut into episodes: one starts at row {row:,} by '{yes}', but not by "
                f"'{no}'. Correct or remove the one that is wrong"
            )
    return [
        range(start, stop) for start, stop in pairwise(sorted({0, rows}.union(*starts.values())))
    ]


def shows_several(key: str, values: NDArray[Any]) -> bool:
    """Tells whether a column that marks episodes' boundaries shows more than one episode."""
    rule, count = _rule_of(key), len(values)
    # A lone episode may repeat its own end or length in each row.
    is_repeated = count > 1 and values.min() == values.max() > 1
    if count < 2 or (is_repeated and (rule is not _after_lengths or values[0] == count)):
        return False
    try:
        return len(find_stretches([(key, values)], count)) > 1
    except BadEpisode:  # it has no value for each row, so it has one for each episode
        return True


def _rule_of(key: str) -> _Rule:
    return MARKERS[key.rpartition("/")[2]]


@dataclass(frozen=True)
class CutRows:
    """Reads episodes that lie end to end in one table, by slicing another reader's whole table.

    Make it once for a table and a selection, and give it to all the episodes in that table.
    """

    table: RowReader
    signals: RowReader  # reads all the table's signals, chosen or not, to identify the episodes
    stretches: tuple[range, ...] = field(compare=False)  # they cover the table
    digest: str  # of `stretches`, which are too many to hash for every episode

    @classmethod
    def of(cls, table: RowReader, signals: RowReader, stretches: Sequence[range]) -> Self:
        digest = key_of([(stretch.start, stretch.stop) for stretch in stretches])
        return cls(table, signals, tuple(stretches), digest)

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.table.files, *self.signals.files]))

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "cut", self.table.cache_key, self.digest

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Rows | BadEpisode]:
        return self._cut(self.table, root, parts)

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        for rows in self._cut(self.signals, root, parts):
            yield identity_of(rows.columns.values()) if isinstance(rows, Rows) else UNKNOWN

    def _cut(
        self, reader: RowReader, root: Path, parts: Sequence[int]
    ) -> Iterator[Rows | BadEpisode]:
        (whole,) = reader.read(root, [0])
        if isinstance(whole, BadEpisode):
            yield from [whole] * len(parts)
            return
        count, faults = self.stretches[-1].stop, dict(whole.faults)
        for key, values in whole.columns.items():
            if len(values) != count:
                faults[key] = BadEpisode(
                    f"{path_of(reader)} has {len(values):,} rows of '{key}', "
                    f"but its episodes have {count:,}"
                )
        numbers = np.arange(count) if whole.numbers is None else whole.numbers
        for part in parts:
            at = slice(self.stretches[part].start, self.stretches[part].stop)
            yield whole._replace(
                columns={key: whole.columns[key][at] for key in whole.columns if key not in faults},
                faults=faults,
                numbers=numbers[at],
                tasks=None if whole.tasks is None else whole.tasks[at],
                seconds=None if whole.seconds is None else whole.seconds[at],
                skip=None if whole.skip is None else whole.skip[at],
            )
