"""The series that statistics are taken of, and stats.json's table of them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from robodata_pipeline.episode import Floats, StatsTable
from robodata_pipeline.manifest import ACTION, ACTION_DELTA, STATE
from robodata_pipeline.stats.columns import Block, Columns
from robodata_pipeline.stats.exact import STATISTICS, summarise

# The values that one block contributes to one dimension of a feature.
Values = Callable[[Block, int], Iterator[Floats]]


def states(block: Block, dimension: int) -> Iterator[Floats]:
    yield block.column("state", dimension)


def actions(block: Block, dimension: int) -> Iterator[Floats]:
    yield block.column("action", dimension)


def action_deltas(block: Block, dimension: int) -> Iterator[Floats]:
    between_episodes = np.cumsum(block.lengths)[:-1] - 1
    yield np.delete(np.diff(block.column("action", dimension)), between_episodes)


def describe(columns: Columns, values: Values, width: int) -> dict[str, Any]:
    """`count`, and each statistic as a list by dimension, which is empty if the count is 0."""
    table: dict[str, Any] = {"count": 0} | {name: [] for name in STATISTICS}
    for dimension in range(width):

        def series(dimension: int = dimension) -> Iterator[Floats]:
            return (piece for block in columns.blocks for piece in values(block, dimension))

        table["count"], summary = summarise(series)
        for name, value in summary.items():
            table[name].append(value)
    return table


def native_stats(columns: Columns) -> StatsTable:
    return {
        STATE: describe(columns, states, columns.widths["state"]),
        ACTION: describe(columns, actions, columns.widths["action"]),
        ACTION_DELTA: describe(columns, action_deltas, columns.widths["action"]),
    }
