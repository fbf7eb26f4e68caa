"""Holds every step of a dataset so that one dimension at a time can be read back quickly."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.episode import Floats, Ints, Steps

Feature = Literal["state", "action"]

BLOCK_VALUES = 2_000_000


@dataclass(frozen=True)
class Block:
    """Whole episodes, stored one dimension after another."""

    lengths: Ints
    held: NDArray[Any] | None  # [dimensions, steps]; None once it is on disk
    descriptor: int
    offset: int
    dtype: np.dtype[Any]
    state_width: int

    def column(self, feature: Feature, dimension: int) -> Floats:
        index = dimension + (self.state_width if feature == "action" else 0)
        if self.held is not None:
            return np.asarray(self.held[index])
        size = int(self.lengths.sum()) * self.dtype.itemsize
        content = os.pread(self.descriptor, size, self.offset + index * size)
        return np.frombuffer(content, self.dtype).astype(np.float64, copy=False)


class Columns:
    """A small dataset stays in memory. A large one goes to a file that vanishes on closing."""

    def __init__(self, episodes: Iterable[Steps], scratch: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        self.blocks: list[Block] = []
        self.widths: dict[Feature, int] = {}
        for run, is_last in _runs(episodes):
            self._add(run, spill=not is_last)
        self._file.flush()
        self.episodes = sum(len(block.lengths) for block in self.blocks)
        self.steps = sum(int(block.lengths.sum()) for block in self.blocks)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def _add(self, run: list[Steps], spill: bool) -> None:
        state_width = run[0].state.shape[1]
        self.widths = {"state": state_width, "action": run[0].action.shape[1]}
        lengths = np.array([len(steps) for steps in run])
        values: NDArray[Any] = np.empty((sum(self.widths.values()), lengths.sum()))
        np.concatenate([steps.state.T for steps in run], axis=1, out=values[:state_width])
        np.concatenate([steps.action.T for steps in run], axis=1, out=values[state_width:])
        offset = self._file.tell()
        if spill:
            narrow = values.astype(np.float32)
            values = narrow if np.array_equal(narrow, values) else values
            self._file.write(values.data)
        held = None if spill else values
        self.blocks.append(
            Block(lengths, held, self._file.fileno(), offset, values.dtype, state_width)
        )


def _runs(episodes: Iterable[Steps]) -> Iterator[tuple[list[Steps], bool]]:
    run: list[Steps] = []
    values = 0
    for steps in episodes:
        if values >= BLOCK_VALUES:
            yield run, False
            run, values = [], 0
        run.append(steps)
        values += steps.state.size + steps.action.size
    if run:
        yield run, True
