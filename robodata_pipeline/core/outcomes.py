"""Outcomes are the columns that say what came of a step: rewards, flags of the end, and events.

Often a single step holds one, and that step may be removed. They are known by their keys.
"""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.columns import (
    LANGUAGE_EVENTS,
    Columns,
    ColumnValues,
    holds_texts,
    messages_in,
    messages_text,
    take_steps,
)

_REWARD = re.compile(r"(?i)(.*[./])?rewards?")
_FLAG = re.compile(
    r"(?i)(.*[./])?(is_)?(dones?|last|success|terminals?|terminated|timeouts?|truncated)"
)


def merge_steps(columns: Columns, kept: NDArray[Any]) -> dict[str, ColumnValues]:
    """Downsamples an episode's columns to the `kept` steps, losing no reward, done flag or event.

    A dropped step's flags and events move to the kept step before it, and its reward is added
    there, so that the episode's return stays the same.
    """
    return _merged(columns, kept, _sums)


def end_early(columns: Columns, steps: int) -> dict[str, ColumnValues]:
    """Cuts an episode's columns to `steps` steps, moving later rewards and flags onto the last.

    The last step gets the highest of those rewards, since summing dense rewards would make a spike.
    """
    return _merged(columns, np.arange(steps), np.fmax.reduceat)


def count_outcomes(key: str, values: ColumnValues) -> int:
    """Counts the runs of steps with a reward, a set flag or an event. Other columns give 0."""
    if _is_events(key, values):
        happens = np.array([bool(messages_in(text)) for text in values])
    elif _is_reward(key, values) or _is_flag(key, values):
        happens = np.count_nonzero(np.nan_to_num(values).reshape(len(values), -1), axis=1) > 0
    else:
        return 0
    return int(np.count_nonzero(np.diff(happens, prepend=False) & happens))


def _merged(
    columns: Columns, kept: NDArray[Any], join_rewards: Callable[..., ColumnValues]
) -> dict[str, ColumnValues]:
    """Returns an episode's columns with only the `kept` steps left.

    Each kept step takes on the rewards, flags and events of the removed steps that follow it.
    """
    merged = take_steps(columns, kept)
    for key, values in columns.items():
        if _is_reward(key, values):
            merged[key] = join_rewards(values, kept)
        elif _is_flag(key, values):
            merged[key] = np.fmax.reduceat(values, kept)
        elif _is_events(key, values):
            for step, (start, stop) in enumerate(pairwise([*kept, len(values)])):
                events = [event for text in values[start:stop] for event in messages_in(text)]
                merged[key][step] = messages_text(events)
    return merged


def _sums(values: ColumnValues, starts: NDArray[Any]) -> ColumnValues:
    """Sums an episode's rewards over each run of steps from one of `starts` to the next.

    NaN means that no reward was recorded. It is skipped, but a run of only NaN stays NaN.
    """
    sums = np.add.reduceat(np.where(np.isnan(values), 0, values), starts)
    highest = np.fmax.reduceat(values, starts)
    return np.where(np.isnan(highest), highest, sums)


def _is_reward(key: str, values: ColumnValues) -> bool:
    return _is_named(_REWARD, key) and values.dtype.kind in "iuf"


def _is_flag(key: str, values: ColumnValues) -> bool:
    is_binary_reward = _is_named(_REWARD, key) and values.dtype == bool
    return is_binary_reward or (_is_named(_FLAG, key) and not holds_texts(values))


def _is_events(key: str, values: ColumnValues) -> bool:
    return key == LANGUAGE_EVENTS and holds_texts(values)


def _is_named(pattern: re.Pattern[str], key: str) -> bool:
    """Tells whether a column's key matches a pattern, such as the one for rewards.

    Keys under "scores/" never match: they hold a model's ratings of steps, whatever their names.
    """
    return bool(pattern.fullmatch(key)) and not key.startswith("scores/")
