"""The statistics that a LeRobot dataset comes with."""

from pathlib import Path
from typing import Any

import numpy as np

from robodata_pipeline.episode import StatsTable
from robodata_pipeline.errors import RobodataError
from robodata_pipeline.manifest import ACTION, STATE
from robodata_pipeline.sources.metadata import read_json, read_json_lines, reading

_PER_DIMENSION = ("mean", "std", "min", "max", "q01", "q10", "q50", "q90", "q99")


def read_shipped_stats(root: Path, state: tuple[str, ...], action: tuple[str, ...]) -> StatsTable:
    if (root / "meta/stats.json").exists():
        with reading("meta/stats.json"):
            by_key = read_json(root / "meta/stats.json")
            return {STATE: _joined(by_key, state), ACTION: _joined(by_key, action)}
    if (root / "meta/episodes_stats.jsonl").exists():
        with reading("meta/episodes_stats.jsonl"):
            episodes = [row["stats"] for row in read_json_lines(root / "meta/episodes_stats.jsonl")]
            by_key = {key: _pooled([stats[key] for stats in episodes]) for key in state + action}
            return {STATE: _joined(by_key, state), ACTION: _joined(by_key, action)}
    raise RobodataError("the source has neither meta/stats.json nor meta/episodes_stats.jsonl.")


def _joined(by_key: StatsTable, keys: tuple[str, ...]) -> dict[str, Any]:
    return {
        name: [float(value) for key in keys for value in np.ravel(by_key[key][name])]
        for name in _PER_DIMENSION
        if all(name in by_key[key] for key in keys)
    }


def _pooled(episodes: list[dict[str, Any]]) -> dict[str, Any]:
    count, mean, std, low, high = (
        np.array([np.ravel(stats[name]) for stats in episodes], np.float64)
        for name in ("count", "mean", "std", "min", "max")
    )
    share = count / count.sum()
    pooled_mean = (share * mean).sum(axis=0)
    variance = (share * (std**2 + (mean - pooled_mean) ** 2)).sum(axis=0)
    return {"mean": pooled_mean, "std": np.sqrt(variance), "min": low.min(0), "max": high.max(0)}
