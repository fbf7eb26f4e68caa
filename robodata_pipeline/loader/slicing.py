"""Narrows published datasets to the episodes that meet a `where` condition, without repacking."""

from collections.abc import Iterator, Sequence
from itertools import compress, islice

import numpy as np

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.errors import about
from robodata_pipeline.format.where import basics_of, choose_where
from robodata_pipeline.loader.timeline import Timeline, interval_of
from robodata_pipeline.loader.version import Version


class Slice:
    """Numbers the training samples of some of a dataset's episodes from 0, by episode and step."""

    def __init__(self, timeline: Timeline, numbers: Sequence[int]) -> None:
        is_kept = np.isin(timeline.numbers, numbers)
        self._numbers = timeline.numbers[is_kept]
        self._first_indices = timeline.episode_bounds[:-1][is_kept]
        self._bounds = np.append(0, np.cumsum(np.diff(timeline.episode_bounds)[is_kept]))
        self.samples = int(self._bounds[-1])

    def episodes(self) -> Iterator[tuple[int, range]]:
        """Yields each kept episode's number, and the numbers that its samples have in a slice."""
        bounds = self._bounds.tolist()
        return zip(self._numbers.tolist(), map(range, bounds, bounds[1:]), strict=True)

    def indices_of(self, samples: Ints) -> Ints:
        """Converts the numbers of a slice's training samples to their indices in the dataset."""
        episodes = interval_of(self._bounds, samples)
        return np.asarray(self._first_indices[episodes] + samples - self._bounds[episodes])


def slices_where(where: str, versions: Sequence[Version]) -> list[Slice]:
    """Returns, for each published dataset, the slice of its episodes that meet an SQL condition.

    The condition sees all episodes of all of them, so a tag that only some have is no unknown name.
    """
    listed = [version.episodes() for version in versions]
    tags = [episode.get("tags", {}) for episodes in listed for episode in episodes]
    measures = [
        basics_of(
            episode["episode"],
            episode["source"],
            episode["length"],
            map(version.manifest.tasks.__getitem__, episode["tasks"]),
        )
        for version, episodes in zip(versions, listed, strict=True)
        for episode in episodes
    ]
    names = ", ".join(version.manifest.name for version in versions)
    with about(names):
        chosen = choose_where(where, tags, measures)
        chosen.announce(names)
    verdicts, slices = iter(chosen.kept), []
    for version, episodes in zip(versions, listed, strict=True):
        version.timeline = Timeline(episodes, version.split)  # saves parsing the list again
        kept = compress(episodes, islice(verdicts, len(episodes)))
        slices.append(Slice(version.timeline, [episode["episode"] for episode in kept]))
    return slices
