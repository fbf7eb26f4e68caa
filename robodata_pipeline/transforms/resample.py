"""`resample`: lowers the rate. Every step that stays is a recorded one, with its own frames."""

from fractions import Fraction

import numpy as np
from pydantic import Field

from robodata_pipeline.config.settings import Choices
from robodata_pipeline.core import limits
from robodata_pipeline.core.dimensions import dimension_numbers
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.core.quantities import DELTAS, VELOCITIES, named_in
from robodata_pipeline.core.source import Floats
from robodata_pipeline.transforms.base import Transform, known_fps

SAME_RATE = 0.002  # 29.97 Hz to 10 Hz is every third step
FOLLOWS = 0.7  # the correlation at which an action evidently moves with something
LEAST_STEPS_TO_TELL = 20


class Resample(Transform):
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
        if self.sum is None and stride > 1 and not episode.action_is_next_state:
            _check_no_deltas(episode)
        width = episode.action.shape[1]
        summed = dimension_numbers(self.sum or (), episode.action_names, width, "action")
        # A next state must lead to the next step that stays.
        lasts = np.r_[kept[1:], len(episode)] - 1
        action = episode.action[lasts if episode.action_is_next_state else kept]
        action[:, summed] = np.add.reduceat(episode.action[:, summed], kept)
        return episode.take(kept).replace(action=action, fps=self.fps)


def _stride(recorded: float, wanted: float) -> Fraction:
    ratio = recorded / wanted
    if abs(ratio - round(ratio)) <= SAME_RATE * ratio:
        return Fraction(round(ratio))
    return Fraction(ratio).limit_denominator(10_000)


def _check_no_deltas(episode: Episode) -> None:
    """Leaving out steps of deltas loses their motion, and the policy would fall short."""
    kinds = [named_in(name) for name in episode.action_names]
    suspects = [at for at, kind in enumerate(kinds) if kind == DELTAS]
    if not suspects and len(episode) >= LEAST_STEPS_TO_TELL:
        width = min(episode.state.shape[1], episode.action.shape[1])
        state, action = episode.state[:, :width], episode.action[:-1, :width]
        follows_change = _correlations(action, np.diff(state, axis=0)) > FOLLOWS
        follows_state = np.abs(_correlations(action, state[:-1])) > FOLLOWS
        like_deltas = np.flatnonzero(follows_change & ~follows_state).tolist()
        if len(like_deltas) > follows_state.sum():  # among positions, a trembling one can look so
            suspects = [at for at in like_deltas if not kinds or kinds[at] != VELOCITIES]
    if suspects:
        raise RobodataError(
            f"the action looks like a delta in dimension {some_of(suspects)}. List every delta "
            f"under `sum`, like `sum: {suspects[:10]}`. For positions or velocities, set `sum: []`."
        )


def _correlations(one: Floats, other: Floats) -> Floats:
    one, other = one - one.mean(axis=0), other - other.mean(axis=0)
    scale = np.linalg.norm(one, axis=0) * np.linalg.norm(other, axis=0)
    return np.asarray((one * other).sum(axis=0) / np.where(scale > 0, scale, np.inf))
