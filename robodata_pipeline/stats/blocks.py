"""Writes every step of a dataset to scratch files, for reading one dimension at a time."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.batching import batched
from robodata_pipeline.core.deltas import Trajectory
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.steps import Steps

Feature = Literal["state", "action"]

BLOCK_VALUES = 2_000_000


@dataclass(frozen=True, eq=False)
class Block:
    """A scratch file of several episodes' states and actions, one dimension after another."""

    path: str
    dtype: str
    lengths: Ints
    widths: tuple[int, int]  # of the state and the action

    @cached_property
    def steps(self) -> int:
        return int(self.lengths.sum())

    def column(self, feature: Feature, dimension: int) -> Floats:
        """Reads one component of the state or action vector from a scratch file of many steps."""
        index = dimension + (self.widths[0] if feature == "action" else 0)
        size = self.steps * np.dtype(self.dtype).itemsize
        with open(self.path, "rb", buffering=0) as file:
            content = os.pread(file.fileno(), size, index * size)
        return np.frombuffer(content, self.dtype).astype(np.float64, copy=False)

    def columns(self, feature: Feature, dimensions: Sequence[int]) -> Floats:
        """Reads some state or action dimensions from a scratch file, as [dimensions, steps]."""
        return np.array([self.column(feature, dimension) for dimension in dimensions])

    def episode(self, position: int) -> Trajectory:
        """Reads one episode's states and actions from a scratch file of several episodes."""
        start = self.lengths[:position].sum()
        values = np.memmap(self.path, self.dtype, "r", shape=(sum(self.widths), self.steps))
        rows = np.array(values[:, start : start + self.lengths[position]].T, np.float64)
        return Trajectory(*np.hsplit(rows, [self.widths[0]]))

    def last_steps(self) -> Ints:
        """Returns, for each step in a scratch file, the index of its episode's last step."""
        return np.repeat(np.cumsum(self.lengths) - 1, self.lengths)


def write_blocks(episodes: Iterable[Trajectory | Episode | Steps], scratch: Path) -> list[Block]:
    # A block holds thousands of short episodes, whose other arrays need not wait in memory.
    trajectories = (Trajectory(each.state.copy(), each.action.copy()) for each in episodes)
    batches = batched(trajectories, _values_in, BLOCK_VALUES, widths_of)
    return [_write(batch, scratch) for batch in batches]


def widths_of(steps: Trajectory | Steps) -> tuple[int, int]:
    return steps.state.shape[1], steps.action.shape[1]


def _values_in(steps: Trajectory) -> int:
    return steps.state.size + steps.action.size


def _write(episodes: list[Trajectory], scratch: Path) -> Block:
    widths, lengths = widths_of(episodes[0]), np.array([len(steps.state) for steps in episodes])
    values = np.empty((sum(widths), lengths.sum()))
    np.concatenate([steps.state.T for steps in episodes], axis=1, out=values[: widths[0]])
    np.concatenate([steps.action.T for steps in episodes], axis=1, out=values[widths[0] :])
    narrow = values.astype(np.float32)
    stored = narrow if np.array_equal(narrow, values) else values
    path = scratch / f"block-{os.urandom(8).hex()}"
    path.write_bytes(stored.data)
    return Block(str(path), stored.dtype.str, lengths, widths)
