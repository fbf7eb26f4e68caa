"""Narrows published datasets to the episodes that meet a `where` condition, without repacking."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import compress, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.columns import Tags
from robodata_pipeline.format.where import (
    Chosen,
    Measures,
    basics_of,
    choose_where,
    joined_instructions,
)
from robodata_pipeline.loader.timeline import Timeline, interval_of
from robodata_pipeline.loader.version import Version


class Slice:
    """A subset of a dataset's episodes, whose samples are numbered from 0 by episode and step."""

    def __init__(self, timeline: Timeline, is_kept: NDArray[np.bool_]) -> None:
        """Selects episodes of a dataset's split by a flag for each of `timeline.numbers`."""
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


def weighted_slices(
    version: Version,
    parts: Sequence[tuple[float, Sequence[int] | None]],
    kept: Sequence[int] | None,
) -> Iterator[tuple[float, Slice | None]]:
    """Divides the episodes that a mixture takes of a dataset into disjoint subsets with weights.

    `parts` has the weight and the episodes' numbers of each of the dataset's parts, and `kept` the
    episodes that the loader's own `where` keeps. None stands for all, in the result too.

    Episodes that are in the same parts form one subset. So a sample that several parts have is
    drawn as often as they ask together, but is validated once and belongs to one rank.
    """
    if kept is None and all(episodes is None for _, episodes in parts):
        yield sum(weight for weight, _ in parts), None
        return
    numbers, lengths = version.timeline.numbers, np.diff(version.timeline.episode_bounds)
    is_kept, *is_in_part = (
        np.isin(numbers, numbers if episodes is None else episodes)
        for episodes in (kept, *(episodes for _, episodes in parts))
    )
    memberships, subsets = np.unique(is_in_part, axis=1, return_inverse=True)
    for subset, membership in enumerate(memberships.T):
        is_own = subsets.ravel() == subset
        weight = sum(
            parts[part][0] * float(lengths[is_own].sum() / lengths[is_in_part[part]].sum())
            for part in np.flatnonzero(membership).tolist()
        )
        if weight and (is_own & is_kept).any():
            yield weight, Slice(version.timeline, is_own & is_kept)


def episodes_where(where: str, versions: Sequence[Version]) -> tuple[Chosen, list[list[int]]]:
    """Evaluates an SQL condition on datasets' episodes, and lists the numbers that each keeps.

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
    chosen = choose_where(where, tags, measures)
    verdicts = iter(chosen.kept)
    return chosen, [list(compress(own, islice(verdicts, len(own)))) for own in numbers]
