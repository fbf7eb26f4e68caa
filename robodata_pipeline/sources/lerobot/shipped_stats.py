"""Reads the statistics that a LeRobot dataset comes with."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from robodata_pipeline.core.arrays import StatsTable
from robodata_pipeline.format.manifest import ACTION, STATE
from robodata_pipeline.sources.metadata import read_json, read_json_lines, reading

_WHOLE, _BY_EPISODE = "meta/stats.json", "meta/episodes_stats.jsonl"
_PER_DIMENSION = ("mean", "std", "min", "max", "q01", "q10", "q50", "q90", "q99")


def reader(
    root: Path, state: tuple[str, ...], action: tuple[str, ...]
) -> Callable[[], StatsTable] | None:
    """Returns a function that reads the dataset's own statistics, or None if it ships none."""
    if (root / _WHOLE).exists():
        return cache(partial(_read_whole, root, state, action))
    if (root / _BY_EPISODE).exists():
        return cache(partial(_read_by_episode, root, state, action))
    return None


def read_by_key(root: Path) -> StatsTable:
    """Reads meta/stats.json as it is, by the dataset's own keys. Without the file it is empty."""
    with reading(_WHOLE):
        return dict(read_json(root / _WHOLE)) if (root / _WHOLE).exists() else {}


def _read_whole(root: Path, state: tuple[str, ...], action: tuple[str, ...]) -> StatsTable:
    with reading(_WHOLE):
        by_key = read_json(root / _WHOLE)
        return {STATE: _joined(by_key, state), ACTION: _joined(by_key, action)}


def _read_by_episode(root: Path, state: tuple[str, ...], action: tuple[str, ...]) -> StatsTable:
    with reading(_BY_EPISODE):
        rows = read_json_lines(root / _BY_EPISODE)
        episodes = [{key: row["stats"][key] for key in state + action} for row in rows]
        by_key = {key: _pooled([stats[key] for stats in episodes]) for key in state + action}
        return {STATE: _joined(by_key, state), ACTION: _joined(by_key, action)}


def _joined(by_key: StatsTable, keys: tuple[str, ...]) -> dict[str, Any]:
    """Concatenates several columns' statistics into those of the state or action vector.

    A statistic, such as the mean, is included only if every column has it.
    """
    return {
        name: [float(value) for key in keys for value in np.ravel(by_key[key][name])]
        for name in _PER_DIMENSION
        if all(name in by_key[key] for key in keys)
    }


def _pooled(episodes: list[dict[str, Any]]) -> dict[str, Any]:
    """Combines each episode's mean, deviation and extremes into those of the whole dataset."""
    count, mean, std, low, high = (
        np.array([np.ravel(stats[name]) for stats in episodes], np.float64)
        for name in ("count", "mean", "std", "min", "max")
    )
    share = count / count.sum()
    pooled_mean = (share * mean).sum(axis=0)
    variance = (share * (std**2 + (mean - pooled_mean) ** 2)).sum(axis=0)
    return {"mean": pooled_mean, "std": np.sqrt(variance), "min": low.min(0), "max": high.max(0)}
