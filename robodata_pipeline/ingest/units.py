"""Stops a pool whose datasets hold the same quantity in different units.

Another unit multiplies a dimension's size and its spread alike. Another workplace changes only the
size, and a task that needs less motion changes only the spread.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.arrays import Floats
from robodata_pipeline.core.batching import evenly_spread
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import RobodataError, first_lines, some_of
from robodata_pipeline.core.source import EpisodeRef
from robodata_pipeline.core.steps import Steps

EPISODES_OF_A_MEMBER = 8
# The factor that tells of another unit. Millimetres are 10 to the centimetre, and degrees 57 to
# the radian. A task may leave a joint or two almost unused, so fewer than three must differ more.
FACTOR, FACTOR_FOR_FEW, FEW = 8, 30, 3
RESTING_RANGE = 0.002  # no task moves so little, in metres, radians or any smaller unit
# A dimension's change in one step, as a share of its spread. That of pure noise is 1.4.
NOISY_FROM, SMOOTH_BELOW = 1.0, 0.5
MOST_LISTED = 20

T = TypeVar("T")


class _Extent(NamedTuple):
    """The range and the noisiness of each dimension of one dataset's state or action."""

    low: Floats
    high: Floats
    roughness: Floats

    @classmethod
    def of(cls, episodes: Sequence[Floats]) -> "_Extent":
        values = np.concatenate(episodes)
        changes = np.concatenate([np.diff(episode, axis=0) for episode in episodes])
        step = np.sqrt((changes**2).sum(axis=0) / max(len(changes), 1))
        low, high = np.quantile(values, [0.01, 0.99], axis=0)
        return cls(low, high, step / np.maximum(values.std(axis=0), 1e-30))

    def times(self, smaller: "_Extent") -> Floats:
        """Returns how many times larger each dimension's values are than in another dataset.

        A dimension that does not really move in the other dataset gets 0.
        """
        sizes = [np.maximum(-extent.low, extent.high) for extent in (self, smaller)]
        spread, smaller_spread = self.high - self.low, smaller.high - smaller.low
        only_trembles = (smaller.roughness > NOISY_FROM) & (self.roughness < SMOOTH_BELOW)
        moves = (smaller_spread > RESTING_RANGE) & ~only_trembles
        factors = np.zeros(len(moves))
        factors[moves] = np.minimum(
            sizes[0][moves] / sizes[1][moves], spread[moves] / smaller_spread[moves]
        )
        return factors

    def text(self, dimensions: Sequence[int]) -> str:
        return f"{self.low[dimensions].min():.3g} to {self.high[dimensions].max():.3g}"


def check_units(
    config: DatasetConfig,
    episodes: Iterable[tuple[EpisodeRef, T]],
    read: Callable[[T], Episode | Steps],
) -> None:
    """Raises if datasets pooled into one seem to have different units of state or action.

    `episodes` pairs each episode with the argument for which `read` returns its steps.
    """
    members = defaultdict(list)
    for episode, ticket in episodes:
        members[episode.member].append(ticket)
    if len(members) < 2 or config.format_options.get("pool_units") == "same":
        return
    extents: dict[str, dict[str, _Extent]] = {"state": {}, "action": {}}
    for member, tickets in members.items():
        sampled = [*map(read, evenly_spread(tickets, EPISODES_OF_A_MEMBER))]
        for what, by_member in extents.items():
            by_member[member] = _Extent.of([getattr(episode, what) for episode in sampled])

    largest = max(members, key=lambda member: len(members[member]))
    lines = [
        f"  {what} dimension {some_of(unlike)} spans {by_member[largest].text(unlike)} in "
        f"{largest}, but {by_member[member].text(unlike)} in {member}"
        for member in members
        for what, by_member in extents.items()
        if (unlike := _in_other_units(by_member[largest], by_member[member]))
    ]
    if lines:
        heading = "the pooled datasets seem to differ in their units, as degrees and radians do:"
        remedy = (
            "Build them apart, with `rescale` on one, and mix them. If the units do agree, set "
            "`pool_units: same` (or --pool-units same)."
        )
        raise RobodataError("\n".join([heading, *first_lines(lines, MOST_LISTED), remedy]))


def _in_other_units(first: _Extent, second: _Extent) -> list[int]:
    """Lists the state or action dimensions whose scale differs greatly between two datasets."""
    for factors in (first.times(second), second.times(first)):
        unlike = np.flatnonzero(factors >= FACTOR)
        if len(unlike) >= min(FEW, len(factors)) or factors.max() >= FACTOR_FOR_FEW:
            return list(unlike.tolist())
    return []
