"""Reads which recording each episode is, and at which of its moments the steps lie."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from robodata_pipeline.core.cameras import InterleavedReader
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.core.steps import StepReader, Steps, checked_steps
from robodata_pipeline.core.versions import STEPS_VERSION
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.storage.fingerprints import are_settled, signature_of

IDENTITIES, GRIDS = "identities", "grids"  # their names in a dataset's cache
EPISODES_PER_JOB = 200

_Table = tuple[StepReader, dict[int, int]]  # with its parts, by episode number


class Grid(NamedTuple):
    """The start time and period, in seconds, and the number of the steps sampled from a ROS bag."""

    start: float
    period: float
    steps: int

    @classmethod
    def of(cls, steps: object) -> "Grid | None":
        if not isinstance(steps, Steps) or not steps.grid:
            return None
        return cls(steps.grid[0], steps.grid[1], len(steps))


@dataclass
class Identifier:
    """Computes and caches an ID for each episode from its content, so it survives renaming.

    It also computes and caches the step times of ROS bags.
    """

    source: SourceIndex
    cache: Cache
    workers: Workers = field(default_factory=partial(Workers, 1))
    progress: Progress = field(default_factory=Progress)
    dry_run: bool = False

    def identities(self, episodes: Iterable[EpisodeRef]) -> dict[int, str]:
        """Returns, by episode number, an ID of its recording that survives renaming."""
        return self._cached(IDENTITIES, episodes)

    def grids(self, episodes: Iterable[EpisodeRef]) -> dict[int, Grid]:
        """Returns the start, period and count of each readable ROS bag's steps, by episode."""
        bags = [ref for ref in episodes if isinstance(ref.step_reader, InterleavedReader)]
        return {number: Grid(*grid) for number, grid in self._cached(GRIDS, bags).items() if grid}

    @cached_property
    def by_identity(self) -> dict[str, list[EpisodeRef]]:
        """Groups a source's episodes by the ID of their recording, which only duplicates share."""
        identities, found = self.identities(self.source.episodes), defaultdict(list)
        for episode in self.source.episodes:
            found[identities[episode.number]].append(episode)
        return dict(found)

    def _cached(self, kind: str, episodes: Iterable[EpisodeRef]) -> dict[int, Any]:
        refs = {episode.number: episode for episode in episodes}
        if not refs:
            return {}
        known, now = self.cache.get(kind) or {}, time.time_ns()
        readers = {ref.step_reader for ref in refs.values()}
        of_files = {reader: self._key_of_files(now, reader) for reader in readers}
        keys = {number: [of_files[ref.step_reader], ref.part] for number, ref in refs.items()}
        results = {}
        for number, key in keys.items():
            if (row := known.get(str(number))) and row[0] == key:
                results[number] = row[1]
        pending = [ref for number, ref in refs.items() if number not in results]
        if pending and not (self.dry_run and kind == GRIDS):  # a grid takes a pass over its bag
            read = self._read(kind, pending)
            results |= read
            if not self.dry_run:
                settled = {str(at): [keys[at], read[at]] for at in read if keys[at][0]}
                self.cache.put(kind, known | settled)
        return results

    def _key_of_files(self, now: int, reader: StepReader) -> str | None:
        """Returns a cache key from the sizes and times of the files that hold an episode's steps.

        Returns None if one has only just changed, since a second change might not alter its times.
        """
        signatures = [signature_of(self.source.root, file) for file in reader.files]
        if not are_settled(signatures, now):
            return None
        return key_of(STEPS_VERSION, reader.cache_key, signatures)

    def _read(self, kind: str, episodes: Sequence[EpisodeRef]) -> dict[int, Any]:
        tables: dict[StepReader, dict[int, int]] = defaultdict(dict)
        for episode in episodes:
            tables[episode.step_reader][episode.number] = episode.part
        is_quick = kind == IDENTITIES and len(episodes) <= EPISODES_PER_JOB
        workers = Workers(1) if is_quick else self.workers
        jobs = workers.batches([*tables.items()], EPISODES_PER_JOB, lambda table: len(table[1]))
        meter = self.progress.meter(
            "Identifying recordings", "episodes", lambda job: sum(len(parts) for _, parts in job)
        )
        results = workers.map(partial(_read_tables, kind, self.source.root), jobs, meter)
        return {number: value for result in results for number, value in result.items()}


def _read_tables(kind: str, root: Path, tables: list[_Table]) -> dict[int, Any]:
    results: dict[int, Any] = {}
    for reader, by_number in tables:
        parts = [*by_number.values()]
        if kind == IDENTITIES:
            results.update(zip(by_number, reader.identify(root, parts), strict=True))
        else:
            grids = map(Grid.of, checked_steps(reader, root, parts))
            results.update(zip(by_number, grids, strict=True))
    return results
