"""Which sample goes where."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from robodata_pipeline.core.source import Ints
from robodata_pipeline.format.manifest import Manifest
from robodata_pipeline.format.shuffle import Shuffle


def shard_names(prefix: str, samples: int, max_samples: int) -> list[str]:
    return [f"{prefix}-{index:05d}.tar" for index in range(math.ceil(samples / max_samples))]


@dataclass(frozen=True)
class Split:
    """A range of the row table, divided into shards whose sizes differ by at most one."""

    rows: range
    shards: int
    seed: int | None  # None keeps the order

    def rows_of(self, shard: int) -> Ints:
        places = np.arange(self.start_of(shard), self.start_of(shard + 1))
        return self.rows.start + Shuffle(len(self.rows), self.seed).items_at(places)

    def shards_of(self, rows: Ints) -> Ints:
        places = Shuffle(len(self.rows), self.seed).places_of(rows - self.rows.start)
        starts = [self.start_of(shard) for shard in range(1, self.shards)]
        return np.searchsorted(starts, places, side="right")

    def start_of(self, shard: int) -> int:
        size, larger = divmod(len(self.rows), self.shards)
        return shard * size + min(shard, larger)


@dataclass(frozen=True)
class Shard:
    name: str
    split: Split
    number: int

    @property
    def samples(self) -> int:
        return self.split.start_of(self.number + 1) - self.split.start_of(self.number)

    @property
    def first(self) -> int:
        """Where its first sample stands among all of the version, in their stored order."""
        return self.split.rows.start + self.split.start_of(self.number)

    def rows(self) -> Ints:
        return self.split.rows_of(self.number)


def shards_of(draft: Manifest, seed: int | None) -> Iterator[Shard]:
    first = 0
    for side in (draft, draft.validation):
        split = Split(range(first, first + side.samples), len(side.shards), seed)
        yield from (Shard(name, split, number) for number, name in enumerate(side.shards))
        first += side.samples
