"""Cuts a table whose episodes lie end to end into those episodes, in any format.

A format finds the episodes' rows with `find_stretches`, and its reader takes those rows.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.errors import BadEpisode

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
