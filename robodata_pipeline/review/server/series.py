"""Prepares an episode's state, action and other columns for the review page's plots."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.columns import Column, Columns, ColumnValues, holds_texts
from robodata_pipeline.core.episode import Episode

FEWEST_POINTS, MOST_POINTS = 100, 4000  # of one line in a plot, before it is thinned
MOST_VALUES = 500_000  # of all lines
MOST_COLUMN_LINES = 32  # a point cloud or an embedding has thousands of values in a step
MOST_STRETCHES, LONGEST_LABEL = 1000, 300


def series(
    episode: Episode, wanted: range, columns: Columns, declared: Mapping[str, Column]
) -> dict[str, Any]:
    """Returns an episode's state, action and other columns in a range of recorded steps, to plot.

    Numbers become lines, which are thinned if they are long. Texts, flags and constants become
    labelled stretches. `columns` are by recorded step, and `declared` names their dimensions.
    """
    recorded = episode.source_steps
    (rows,) = np.nonzero((recorded >= wanted.start) & (recorded < wanted.stop))
    steps = recorded[rows]
    tables = {key: values[recorded].reshape(len(episode), -1) for key, values in columns.items()}
    tables = {key: table for key, table in tables.items() if _is_worth_a_plot(table, episode)}
    numbers = {key: table[:, :MOST_COLUMN_LINES] for key, table in tables.items()}
    numbers = {key: table for key, table in numbers.items() if not _is_labels(table)}
    width = sum(table.shape[1] for table in (episode.state, episode.action, *numbers.values()))
    points = int(np.clip(MOST_VALUES // width, FEWEST_POINTS, MOST_POINTS))
    is_exact = len(rows) <= points
    firsts = np.linspace(0, len(rows), points // 2, endpoint=False).astype(np.int64)

    def lines(table: ColumnValues, names: Sequence[str]) -> dict[str, Any]:
        values = table[rows].astype(np.float64)
        values[np.isinf(values)] = np.nan
        shown = (values if is_exact else _extremes(values, firsts)).T
        return {
            "names": names[: len(shown)] or [""] * len(shown),
            "values": np.ma.masked_invalid(shown).tolist(),  # JSON has null, but no NaN
        }

    def column(key: str) -> dict[str, Any]:
        if key not in numbers:
            return {"key": key, "stretches": _stretches(tables[key][rows], steps)}
        dimensions = tables[key].shape[1]
        names = declared[key].names if key in declared else ()
        fitting = names if len(names) == dimensions else ()
        return {"key": key, "width": dimensions, **lines(numbers[key], fitting)}

    return {
        "steps": (steps if is_exact else steps[firsts].repeat(2)).tolist(),
        "is_exact": is_exact,
        "state": lines(episode.state, episode.state_names),
        "action": lines(episode.action, episode.action_names),
        "columns": [column(key) for key in tables],
    }


def _is_worth_a_plot(table: ColumnValues, episode: Episode) -> bool:
    """Tells whether a column [T, N] has values, and is no copy of the episode's state or action."""
    is_copy = np.array_equal(table, episode.state) or np.array_equal(table, episode.action)
    return table.size > 0 and not is_copy


def _is_labels(table: ColumnValues) -> bool:
    """Tells whether a column [T, N] reads better as labels than as lines in a plot."""
    if holds_texts(table):
        return True
    return table.shape[1] == 1 and (table.dtype == bool or bool((table == table[0]).all()))


def _stretches(table: ColumnValues, steps: Ints) -> list[dict[str, Any]]:
    """Lists the runs of steps in which a column [T, N] keeps its value, with that value as text."""
    if not len(steps):
        return []
    firsts = np.r_[0, np.flatnonzero((table[1:] != table[:-1]).any(axis=1)) + 1]
    firsts = firsts[:: math.ceil(len(firsts) / MOST_STRETCHES)]
    bounds = [*steps[firsts].tolist(), int(steps[-1]) + 1]
    labels = (", ".join(map(str, values))[:LONGEST_LABEL] for values in table[firsts])
    return [
        {"start": start, "stop": stop, "label": label.lower() if table.dtype == bool else label}
        for start, stop, label in zip(bounds, bounds[1:], labels, strict=False)
        if label
    ]


def _extremes(values: ColumnValues, firsts: Ints) -> ColumnValues:
    """Thins a plotted series to each interval's minimum and maximum, so that no spike is lost."""
    lowest, highest = np.fmin.reduceat(values, firsts), np.fmax.reduceat(values, firsts)
    return np.stack([lowest, highest], axis=1).reshape(2 * len(firsts), -1)
