"""Statistics of a folder of episodes with pandas, in the two usual ways."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

KEYS = ("observation.state", "action")


def running_sums(files: list[Path]) -> None:
    """A mean and std from sums that grow file by file."""
    count, sums = 0, np.zeros((len(KEYS), 2, 6))
    for file in files:
        frame = pd.read_parquet(file)
        count += len(frame)
        for total, key in zip(sums, KEYS, strict=True):
            values = np.stack(frame[key].to_numpy()).astype(np.float64)
            total += values.sum(axis=0), np.square(values).sum(axis=0)
    print(sums[:, 0] / count, np.sqrt(sums[:, 1] / count - np.square(sums[:, 0] / count)))


def filtered(files: list[Path]) -> None:
    """Percentiles of all rows, and a mean and std of those inside. Rows are fetched one by one."""

    def load(file: Path, key: str) -> np.ndarray:
        frame = pd.read_parquet(file)
        return np.stack([frame[key][row] for row in range(len(frame))])

    states, actions = ([load(file, key) for file in files] for key in KEYS)
    for episodes in (states, actions, [np.diff(action, axis=0) for action in actions]):
        values = np.concatenate(episodes)
        low, high = np.percentile(values, [1, 99], axis=0)
        inside = values[((low <= values) & (values <= high)).all(axis=1)]
        print(inside.mean(axis=0), inside.std(axis=0))


if __name__ == "__main__":
    way = {"running_sums": running_sums, "filtered": filtered}[sys.argv[1]]
    way(sorted(Path(sys.argv[2]).glob("data/*/*.parquet")))
