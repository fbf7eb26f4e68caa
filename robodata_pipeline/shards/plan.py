"""Which sample goes where."""

import math

import numpy as np

from robodata_pipeline.episode import Ints


def shard_names(prefix: str, samples: int, max_samples: int) -> list[str]:
    return [f"{prefix}-{index:05d}.tar" for index in range(math.ceil(samples / max_samples))]


def deal(rows: range, shards: int, seed: int | None) -> list[Ints]:
    """Each shard's rows, in sizes that differ by at most one. None for a seed keeps the order."""
    order = np.arange(rows.start, rows.stop)
    if seed is not None:
        np.random.RandomState(seed).shuffle(order)  # the one generator whose stream NumPy freezes
    return np.array_split(order, shards) if shards else []
