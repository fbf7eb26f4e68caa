"""Numbers a version's samples by episode and time, and finds the other steps that one shows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.format.shuffle import Shuffle

Goal = Literal["last", "future"]

_STEP_BITS = 32
_DRAWS = 1 << 48  # so many more than an episode has steps that a remainder is uniform


@dataclass(frozen=True)
class View:
    """Says which steps' images a training sample has: offsets from its own step, and a goal."""

    frames: tuple[int, ...] | None = None  # offsets from its own step. None shows that step alone
    goal: Goal | None = None
    seed: object = None  # decides which steps are the "future" goals

    @property
    def offsets(self) -> tuple[int, ...]:
        return self.frames or (0,)

    @property
    def steps(self) -> int:
        return len(self.offsets) + bool(self.goal)


class Timeline:
    """Converts between a training sample's episode and step, and its index in a dataset's split.

    The *index* counts the split's samples by their episode's number, then by step. A *range* is a
    row of steps that all have a sample: a whole episode, unless pauses are skipped.
    """

    def __init__(self, episodes: Iterable[Mapping[str, Any]], split: str) -> None:
        ranges = [
            (episode["episode"], start, stop)
            for episode in episodes
            if episode["split"] == split
            for start, stop in episode.get("sample_steps", [(0, episode["length"])])
            if start < stop
        ]
        self._range_episodes, self._range_steps, stops = np.array(ranges, np.int64).reshape(-1, 3).T
        self.numbers, first_ranges = np.unique(self._range_episodes, return_index=True)
        self._range_times = self._times(self._range_episodes, self._range_steps)
        # The first index of each range, and of each episode. Both end with the count of all.
        self._range_bounds = np.concatenate([[0], np.cumsum(stops - self._range_steps)])
        self.episode_bounds = self._range_bounds[[*first_ranges, -1]]

    def episodes(self) -> Iterator[tuple[int, range]]:
        """Yields each episode's number and the indices of its samples."""
        bounds = self.episode_bounds.tolist()
        return zip(self.numbers.tolist(), map(range, bounds, bounds[1:]), strict=True)

    def indices_of(self, episodes: Ints, steps: Ints) -> Ints:
        """Returns the indices of the training samples with these episode numbers and steps."""
        times = self._times(episodes, steps)
        ranges = interval_of(self._range_times, times)
        return np.asarray(self._range_bounds[ranges] + times - self._range_times[ranges])

    def steps_of(self, indices: Ints) -> tuple[Ints, Ints]:
        """Returns the episode numbers and the steps of the training samples with these indices."""
        ranges = interval_of(self._range_bounds, indices)
        steps = self._range_steps[ranges] + indices - self._range_bounds[ranges]
        return self._range_episodes[ranges], steps

    def shown_by(self, indices: Ints, view: View) -> tuple[Ints, NDArray[np.bool_]]:
        """Returns the indices of the steps whose images N training samples show, [N, steps].

        The goal's step, if any, comes last. An offset that leaves the episode or crosses a skipped
        pause is clipped, and the second array, [N, frames], is true where that happened.
        """
        ranges = interval_of(self._range_bounds, indices)[:, None]
        wanted = indices[:, None] + np.array(view.offsets)
        shown = wanted.clip(self._range_bounds[ranges], self._range_bounds[ranges + 1] - 1)
        is_pad = shown != wanted
        if view.goal:
            goals = self.episode_bounds[interval_of(self.episode_bounds, indices) + 1] - 1
            if view.goal == "future":
                draws = Shuffle(_DRAWS, view.seed).items_at(indices)
                goals -= draws % np.maximum(goals - indices, 1)
            shown = np.column_stack([shown, goals])
        return shown, is_pad

    def _times(self, episodes: Ints, steps: Ints) -> Ints:
        """Packs each episode number and step into one integer that sorts as the pair does."""
        return (np.searchsorted(self.numbers, episodes) << _STEP_BITS) + steps


def interval_of(bounds: Ints, values: Ints) -> Ints:
    """Returns for each value the index i at which bounds[i] <= value < bounds[i + 1]."""
    return np.searchsorted(bounds, values, side="right") - 1
