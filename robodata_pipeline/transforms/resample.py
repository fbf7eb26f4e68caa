"""Defines the `resample` transform, which lowers an episode's rate."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from pydantic import Field

from robodata_pipeline.config.settings import Choices
from robodata_pipeline.core import limits
from robodata_pipeline.core.deltas import Trajectory, delta_dimensions
from robodata_pipeline.core.dimensions import dimension_numbers
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.core.outcomes import merge_steps
from robodata_pipeline.core.source import Vector
from robodata_pipeline.transforms.base import Transform, known_fps

SAME_RATE = 0.002  # 29.97 Hz to 10 Hz is every third step


class Resample(Transform):
    """A transform that lowers an episode's rate to `fps`, by keeping only some recorded steps."""

    fps: float = Field(ge=0.001, lt=limits.FPS)
    sum: Choices | None = None  # the action's dimensions that are deltas

    def __call__(self, episode: Episode) -> Episode:
        recorded = known_fps(episode, "resampling")
        stride = _stride(recorded, self.fps)
        if stride < 1:
            raise RobodataError(
                f"it has {recorded:g} steps a second, and {self.fps:g} would need frames that were "
                f"never recorded. Choose an `fps` of at most {recorded:g}."
            )
        # Each new step is the latest recorded one at or before its time.
        count = -(-len(episode) * stride.denominator // stride.numerator)
        kept = np.arange(count) * stride.numerator // stride.denominator
        width = episode.action.shape[1]
        summed = dimension_numbers(self.sum or (), episode.action_names, width, "action")
        # A next state must lead to the next step that stays.
        lasts = np.r_[kept[1:], len(episode)] - 1
        action = episode.action[lasts if episode.action_is_next_state else kept]
        action[:, summed] = np.add.reduceat(episode.action[:, summed], kept)
        columns = merge_steps(episode.columns, kept)
        return episode.take(kept).replace(action=action, fps=self.fps, columns=columns)

    def doubts(self, episode: Episode) -> bool:
        leaves_out_steps = _stride(known_fps(episode, "resampling"), self.fps) > 1
        return self.sum is None and leaves_out_steps and not episode.action_is_next_state

    def check_doubted(self, episodes: Sequence[Episode], action: Vector) -> None:
        """Raises if actions to be resampled look like deltas, and the user has not set `sum`.

        Deltas must be added up over the skipped steps, or else that part of the motion is lost.
        """
        trajectories = [Trajectory(episode.state, episode.action) for episode in episodes]
        if deltas := delta_dimensions(action, trajectories):
            raise RobodataError(
                f"the action looks like a delta in dimension {some_of(deltas)}. List every delta "
                f"under `sum`, like `sum: {deltas}`. For positions or velocities, set `sum: []`."
            )


def _stride(recorded: float, wanted: float) -> Fraction:
    ratio = recorded / wanted
    if abs(ratio - round(ratio)) <= SAME_RATE * ratio:
        return Fraction(round(ratio))
    return Fraction(ratio).limit_denominator(10_000)
