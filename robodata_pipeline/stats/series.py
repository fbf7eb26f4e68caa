"""Defines the series of numbers that statistics are taken of. Each yields a block's share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from robodata_pipeline.core.arrays import Floats
from robodata_pipeline.format.manifest import ActionForm
from robodata_pipeline.stats.blocks import Block, Feature


@dataclass(frozen=True)
class Values:
    """The values of one state or action dimension at every step, as a series for statistics."""

    feature: Feature
    dimension: int

    def of(self, block: Block) -> Iterator[Floats]:
        yield block.column(self.feature, self.dimension)


@dataclass(frozen=True)
class Differences:
    """The step-to-step changes of one state or action dimension, as a series for statistics."""

    feature: Feature
    dimension: int

    def of(self, block: Block) -> Iterator[Floats]:
        between_episodes = np.cumsum(block.lengths)[:-1] - 1
        yield np.delete(np.diff(block.column(self.feature, self.dimension)), between_episodes)


@dataclass(frozen=True)
class Chunks:
    """The values that one action dimension takes in all action chunks, for computing statistics.

    A chunk starts at every step, and is padded where it passes the episode's end.
    """

    form: ActionForm
    chunk: int
    dimension: int

    def of(self, block: Block) -> Iterator[Floats]:
        form, action = self.form, block.column("action", self.dimension)
        kind = form.kind if self.dimension in form.dimensions else "absolute"
        origin = np.zeros_like(action)
        if kind == "relative":
            paired = form.state_dimensions[form.dimensions.index(self.dimension)]
            origin = block.column("state", paired)
        elif kind == "delta":
            firsts = np.cumsum(block.lengths) - block.lengths
            origin = np.roll(action, 1)
            origin[firsts] = action[firsts]
        steps, lasts = np.arange(len(action)), block.last_steps()
        for ahead in range(self.chunk):
            values = action[np.minimum(steps + ahead, lasts)]
            yield values - origin
            if kind == "delta":
                origin = values


@dataclass(frozen=True)
class Ahead:
    """The differences action[t + ahead] - state[t] in one dimension, for GR00T's statistics.

    A step t counts only if a whole action chunk fits between it and the episode's end.
    """

    ahead: int
    chunk: int
    dimension: int
    state_dimension: int

    def of(self, block: Block) -> Iterator[Floats]:
        starts = np.flatnonzero(np.arange(block.steps) + self.chunk - 1 <= block.last_steps())
        state = block.column("state", self.state_dimension)
        yield block.column("action", self.dimension)[starts + self.ahead] - state[starts]


Series = Values | Differences | Chunks | Ahead
