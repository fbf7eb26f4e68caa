"""Defines the `binarize` transform, which makes a gripper 0 or 1, as in Open X-Embodiment."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import FiniteFloat, model_validator

from robodata_pipeline.config.settings import Choices
from robodata_pipeline.core.arrays import Floats
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.ranges import Ranges, as_ranges
from robodata_pipeline.core.source import Vector
from robodata_pipeline.transforms.base import NamedVector, OfDimensions
from robodata_pipeline.transforms.idle import USUAL_FPS

LONG_SECONDS, LONG_STEPS = 0.5, 4  # a stretch between the bounds is long if it reaches both
TRAVEL_SECONDS = 2  # what a slow gripper may take from one bound to the other
HALT_SHARE = 0.1  # of the way between the bounds: a gripper that covers less has halted


class _Gripper(NamedTuple):
    """One episode's values of a gripper dimension that is to be made 0 or 1."""

    dimension: str
    episode: Episode
    values: Floats

    def long_stretches(self, low: float, high: float) -> Ranges:
        """Finds the steps where a gripper lingers between the open and closed thresholds."""
        values, fps = self.values, self.episode.fps or USUAL_FPS
        long = max(LONG_STEPS, round(LONG_SECONDS * fps))

        def is_travel(start: int, stop: int) -> bool:
            if start == 0 or stop == len(values) or stop - start > TRAVEL_SECONDS * fps:
                return False
            covered = np.ptp(sliding_window_view(values[start:stop], long), axis=1)
            arrives = (values[start - 1] > high) != (values[stop] > high)
            return bool(arrives and covered.min() > HALT_SHARE * (high - low))

        between = as_ranges(np.flatnonzero((low <= values) & (values <= high)))
        return [run for run in between if run[1] - run[0] >= long and not is_travel(*run)]


class Binarize(OfDimensions):
    """A transform that makes state or action dimensions 0 below `low` and 1 above `high`."""

    state: Choices = ()
    action: Choices = ()
    low: FiniteFloat | None = None  # below it is 0; default 0.05
    high: FiniteFloat | None = None  # above it is 1; default 0.95

    @model_validator(mode="after")
    def _check_thresholds(self) -> Self:
        if self._thresholds[0] > self._thresholds[1]:
            raise ValueError("`low` should not be above `high`; they default to 0.05 and 0.95")
        return self

    @property
    def _thresholds(self) -> tuple[float, float]:
        return 0.05 if self.low is None else self.low, 0.95 if self.high is None else self.high

    def change(self, vector: NamedVector, dimensions: list[int]) -> NamedVector:
        values, (low, high) = vector.values.copy(), self._thresholds
        for at in dimensions:
            column = values[:, at]
            if self.low is None and self.high is None and _has_other_units(column):
                raise RobodataError(
                    f"{vector.what} dimension {at} spans {column.min():.3g} to {column.max():.3g}, "
                    "and the default thresholds are for 0 to 1. Set `low` and `high`."
                )
            # A step on the way takes the value that the gripper arrives at.
            decided = np.flatnonzero((column < low) | (column > high))
            outcomes = np.r_[column[decided] > high, column[-1]]
            values[:, at] = outcomes[np.searchsorted(decided, np.arange(len(column)))]
        return vector._replace(values=values)

    def doubts(self, episode: Episode) -> bool:
        return any(self._undecided([episode]))

    def check_doubted(self, episodes: Sequence[Episode], action: Vector) -> None:
        """Raises an error that shows where a gripper stays between `binarize`'s two thresholds.

        The error suggests new thresholds that suit all of the given episodes.
        """
        grippers = list(self._undecided(episodes))
        first, (low, high) = grippers[0], self._thresholds
        start, stop = first.long_stretches(low, high)[0]
        steps, subject = first.episode.source_steps, f"episode {first.episode.number}"
        if first.episode.name != subject:
            subject += f" ({first.episode.name})"
        better_low, better_high = _better_bounds(grippers, low, high)
        raise RobodataError(
            f"in {subject}, {first.dimension} stays near "
            f"{np.median(first.values[start:stop]):.3g} in steps {steps[start]} to "
            f"{steps[stop - 1]}. That is between `low` ({low:g}) and `high` ({high:g}), so it "
            "would take whatever value comes next. Set bounds that it only passes through, like "
            f"`low: {better_low:g}, high: {better_high:g}`."
        )

    def _undecided(self, episodes: Iterable[Episode]) -> Iterator[_Gripper]:
        for episode in episodes:
            for what, chosen in self._chosen().items():
                vector = NamedVector.of(episode, what)
                for at in vector.numbers(chosen):
                    gripper = _Gripper(f"{what} dimension {at}", episode, vector.values[:, at])
                    if gripper.long_stretches(*self._thresholds):
                        yield gripper


def _better_bounds(grippers: list[_Gripper], low: float, high: float) -> tuple[float, float]:
    """Suggests `binarize` thresholds, `low` and `high`, between which no gripper lingers."""
    levels = [
        np.median(gripper.values[start:stop])
        for gripper in grippers
        for start, stop in gripper.long_stretches(low, high)
    ]
    lowest, highest = np.array([(g.values.min(), g.values.max()) for g in grippers]).T

    def merit(gap: tuple[float, float]) -> float:
        """Scores a gap between a gripper's usual values as a place for the open/closed threshold.

        A gap scores higher the wider it is, and the more episodes have values on both sides of it.
        """
        middle = sum(gap) / 2
        return float((gap[1] - gap[0]) * (0.01 + np.mean((lowest < middle) & (middle < highest))))

    gaps = sorted(pairwise(sorted([low, *levels, high])), key=lambda gap: gap[0] - gap[1])
    start, stop = max(gaps[:10], key=merit)
    middle = (start + stop) / 2
    for share in (1 / 4, 1 / 8, 1 / 16, 0):
        reach = share * (stop - start)
        bounds = float(f"{middle - reach:.3g}"), float(f"{middle + reach:.3g}")
        if not any(gripper.long_stretches(*bounds) for gripper in grippers):
            break
    return bounds


def _has_other_units(gripper: Floats) -> bool:
    """Tells whether a gripper's values are evidently on another scale than 0 to 1.

    That is so if they go well past 1, as degrees or per cent do. It is also so if they vary but
    never come near 1, as with metres or a range from 0 to a negative value.
    """
    moves = np.ptp(gripper) > max(0.01, -gripper.min() / 4)  # and does not just tremble at -1
    return bool(gripper.max() > 1.5 or (gripper.max() < 0.15 and moves))
