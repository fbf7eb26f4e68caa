"""Finds a version's samples by episode and time.

Packing lays the samples out in *rows*, one episode after another, and shuffles the rows into their
places. That shuffle can be undone from the manifest, so no table of it is stored.
"""

import json
from collections.abc import Iterator, Sequence

import numpy as np

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.format.sample import episode_and_step
from robodata_pipeline.format.shuffle import GroupShuffle
from robodata_pipeline.loader.version import StoredSample, Version

EPISODES = "episodes.jsonl"
_STEP_BITS = 32
_KEYS_AT_ONCE = 512


class SampleTimeline:
    """Finds the samples in a published dataset's shuffled shards by their episode and step.

    A sample's *index* counts the split's samples by their episode's number, then by step.

    A *stretch* is a range of steps that all have a sample: a whole episode, unless pauses are
    skipped.
    """

    def __init__(self, version: Version) -> None:
        self._version, settings = version, version.manifest.settings
        sizes = version.manifest.shuffle_groups.get(version.split) or [version.samples]
        self._shuffle = GroupShuffle(sizes, settings["seed"] if settings["shuffle"] else None)
        stretches = [
            (episode["episode"], start, stop)
            for episode in map(json.loads, version.file(EPISODES).splitlines())
            if episode["split"] == version.split
            for start, stop in episode.get("sample_steps", [(0, episode["length"])])
            if start < stop
        ]
        numbers, starts, stops = np.array(stretches, np.int64).reshape(-1, 3).T
        self._numbers, first_stretches = np.unique(numbers, return_index=True)
        self._stretch_starts = self._times(numbers, starts)
        # The first index of each stretch, and of each episode. Both end with the count of all.
        self._stretch_bounds = np.concatenate([[0], np.cumsum(stops - starts)])
        self._episode_bounds = self._stretch_bounds[[*first_stretches, -1]]
        # Episodes were packed in the source's order, which nearly always is that of their
        # numbers. `read` notices where it is not.
        self._first_rows = self._episode_bounds[:-1]

    def episodes(self) -> Iterator[tuple[int, range]]:
        """Yields each episode's number and the indices of its samples."""
        bounds = self._episode_bounds.tolist()
        return zip(self._numbers.tolist(), map(range, bounds, bounds[1:]), strict=True)

    def read(self, indices: Ints) -> list[StoredSample]:
        """Reads the samples with these indices, which count in the order of episodes and time."""
        samples = self._read_rows(self._rows_of(indices))
        if not np.array_equal(self._indices_of(samples), indices):
            self._first_rows = self._find_first_rows()
            samples = self._checked(self._read_rows(self._rows_of(indices)), indices)
        return samples

    def with_earlier(
        self, samples: Sequence[StoredSample], count: int
    ) -> tuple[list[list[StoredSample]], Ints]:
        """Returns each sample preceded by the `count` steps before it, and how many of those exist.

        Where an episode's start or a skipped pause leaves too few, the earliest is repeated.
        """
        indices = self._indices_of(samples)
        stretch_firsts = self._stretch_bounds[_range_of(self._stretch_bounds, indices)]
        existing = np.minimum(indices - stretch_firsts, count)
        owners, between = np.nonzero(np.arange(count) < existing[:, None])
        rows = self._shuffle.items_at(np.array([sample.place for sample in samples]))
        earlier = self._read_rows(rows[owners] - between - 1)
        self._checked(earlier, indices[owners] - between - 1)
        backwards = [[sample] for sample in samples]
        for owner, sample in zip(owners.tolist(), earlier, strict=True):
            backwards[owner].append(sample)
        padded = [steps[-1:] * (count + 1 - len(steps)) + steps[::-1] for steps in backwards]
        return padded, existing

    def _read_rows(self, rows: Ints) -> list[StoredSample]:
        return self._version.read(self._shuffle.places_of(rows)) if len(rows) else []

    def _rows_of(self, indices: Ints) -> Ints:
        episodes = _range_of(self._episode_bounds, indices)
        return np.asarray(self._first_rows[episodes] + indices - self._episode_bounds[episodes])

    def _indices_of(self, samples: Sequence[StoredSample]) -> Ints:
        """Works out each sample's index from the episode and step in its key."""
        keys = np.array([episode_and_step(sample.key) for sample in samples], np.int64)
        times = self._times(*keys.reshape(-1, 2).T)
        stretches = _range_of(self._stretch_starts, times)
        return np.asarray(self._stretch_bounds[stretches] + times - self._stretch_starts[stretches])

    def _times(self, numbers: Ints, steps: Ints) -> Ints:
        """Packs each episode number and step into one integer that sorts as the pair does."""
        return (np.searchsorted(self._numbers, numbers) << _STEP_BITS) + steps

    def _checked(self, samples: list[StoredSample], indices: Ints) -> list[StoredSample]:
        if not np.array_equal(self._indices_of(samples), indices):
            raise self._version.damaged(EPISODES, "does not describe the shards")
        return samples

    def _find_first_rows(self) -> Ints:
        """Finds where each episode's samples start in the order that they had before shuffling.

        It reads only some samples: the step in one's key tells where its episode starts, and the
        episode's length then tells where the next one does.
        """
        first_rows, lengths = np.full(len(self._numbers), -1), np.diff(self._episode_bounds)
        untried, tried = self._first_rows, np.array([self._version.samples])
        while len(rows := untried[:_KEYS_AT_ONCE]):
            indices = self._indices_of(self._read_rows(rows))
            episodes = _range_of(self._episode_bounds, indices)
            first_rows[episodes] = rows - (indices - self._episode_bounds[episodes])
            ends, tried = (first_rows + lengths)[first_rows >= 0], np.append(tried, rows)
            untried = np.setdiff1d(np.append(untried, ends), np.append(tried, first_rows))
        return first_rows


def _range_of(bounds: Ints, values: Ints) -> Ints:
    return np.searchsorted(bounds, values, side="right") - 1
