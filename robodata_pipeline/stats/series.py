"""Defines the series of numbers that statistics are taken of. Each yields a block's share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.rotations import to_quaternions
from robodata_pipeline.format.manifest import ActionForm
from robodata_pipeline.format.poses import StateFrame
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
        steps, lasts = np.arange(block.steps), block.last_steps()
        aheads = (np.minimum(steps + ahead, lasts) for ahead in range(self.chunk))
        if (paired := self.form.state_pairs.get(self.dimension)) is not None:
            yield from map(_from_state(block, self.form, self.dimension, paired), aheads)
            return
        action = block.column("action", self.dimension)
        if self.dimension not in self.form.dimensions:
            yield from map(action.take, aheads)
            return
        firsts = np.cumsum(block.lengths) - block.lengths
        previous = np.roll(action, 1)
        previous[firsts] = action[firsts]
        for values in map(action.take, aheads):
            yield values - previous
            previous = values


@dataclass(frozen=True)
class Ahead:
    """One dimension of action[t + ahead], relative to state[t], for GR00T's statistics.

    A step t counts only if a whole action chunk fits between it and the episode's end.
    """

    form: ActionForm
    ahead: int
    chunk: int
    dimension: int
    state_dimension: int

    def of(self, block: Block) -> Iterator[Floats]:
        steps, lasts = np.arange(block.steps), block.last_steps()
        relative = _from_state(block, self.form, self.dimension, self.state_dimension)
        yield relative(np.minimum(steps + self.ahead, lasts))[steps + self.chunk - 1 <= lasts]


def _from_state(
    block: Block, form: ActionForm, dimension: int, state_dimension: int
) -> Callable[[Ints], Floats]:
    """Returns a function that gives one dimension of later actions, relative to each step's state.

    It takes the number of a later step for each step of a scratch file. A dimension of one of the
    form's poses is composed, and from any other `state_dimension` is subtracted.
    """
    pose = next((pose for pose in form.poses if dimension in pose.position + pose.rotation), None)
    if pose is None:
        action, state = block.column("action", dimension), block.column("state", state_dimension)
        return lambda later: action[later] - state
    position, rotation = pose.state_position, pose.state_rotation
    frame = StateFrame(pose, block.columns("state", position), block.columns("state", rotation))
    convert: Callable[[Floats], Floats]
    if dimension in pose.position:
        values, convert = block.columns("action", pose.position), frame.relative_position
        place = pose.position.index(dimension)
    else:
        values = to_quaternions(block.columns("action", pose.rotation), pose.form, pose.degrees)
        convert, place = frame.relative_rotation, pose.rotation.index(dimension)
    # The copy lets go of the other dimensions, while a sample of the series is held.
    return lambda later: convert(values.take(later, axis=1))[place].copy()


Series = Values | Differences | Chunks | Ahead
