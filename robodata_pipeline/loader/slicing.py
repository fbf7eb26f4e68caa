"""Narrows published datasets to the episodes that meet a `where` condition, without repacking."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import compress, islice
from typing import Any

import numpy as np

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.columns import Tags
from robodata_pipeline.core.errors import about
from robodata_pipeline.format.where import Measures, basics_of, choose_where, joined_instructions
from robodata_pipeline.loader.timeline import Timeline, interval_of
from robodata_pipeline.loader.version import Version


class Slice:
    """A subset of a dataset's episodes, whose samples are numbered from 0 by episode and step."""

    def __init__(self, timeline: Timeline, numbers: Sequence[int]) -> None:
        is_kept = np.isin(timeline.numbers, numbers)
        self._numbers = timeline.numbers[is_kept]
        self._first_indices = timeline.episode_bounds[:-1][is_kept]
        self._bounds = np.append(0, np.cumsum(np.diff(timeline.episode_bounds)[is_kept]))
        self.samples = int(self._bounds[-1])

    def episodes(self) -> Iterator[tuple[int, range]]:
        """Yields each selected episode's number, and its samples' indices within the selection."""
        bounds = self._bounds.tolist()
        return zip(self._numbers.tolist(), map(range, bounds, bounds[1:]), strict=True)

    def indices_of(self, samples: Ints) -> Ints:
        """Converts sample indices within a subset of episodes to indices in the whole dataset."""
        episodes = interval_of(self._bounds, samples)
        return np.asarray(self._first_indices[episodes] + samples - self._bounds[episodes])


def slices_where(where: str, versions: Sequence[Version]) -> list[Slice]:
    """Returns, for each published dataset, the subset of its episodes that meet an SQL condition.

    It is evaluated over all datasets together, so it may use a tag that only some of them have.
    """
    tags: list[Tags] = []
    measures: list[Measures] = []
    numbers: list[list[int]] = []  # of each dataset's episodes

    def noted(version: Version) -> Iterator[dict[str, Any]]:
        """Yields a dataset's episode records, and collects their tags for the `where` filter."""
        text_of = version.manifest.tasks.__getitem__
        instruction_of = cache(lambda *tasks: joined_instructions(map(text_of, tasks)))
        numbers.append(own := [])
        for record in version.episodes():
            number, instruction = record["episode"], instruction_of(*record["tasks"])
            own.append(number)
            tags.append(record.get("tags", {}))
            measures.append(basics_of(number, record["source"], record["length"], instruction))
            yield record

    # One pass serves both, and keeps no record: holding them all takes as long as parsing them.
    for version in versions:
        version.timeline = Timeline(noted(version), version.split)
    names = ", ".join(version.manifest.name for version in versions)
    with about(names):
        chosen = choose_where(where, tags, measures)
        chosen.announce(names)
    verdicts = iter(chosen.kept)
    return [
        Slice(version.timeline, list(compress(own, islice(verdicts, len(own)))))
        for version, own in zip(versions, numbers, strict=True)
    ]
