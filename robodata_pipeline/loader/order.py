"""Works out the order of an epoch's samples, any stretch of it without the rest.

Reading samples one by one at random would be slow on most storage. But shards are shuffled
already, so it is enough to shuffle short runs of neighbours, and then the samples of a few runs.
Where neighbours come from the same few episodes, the runs are shorter and a window has more.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.source import Ints
from robodata_pipeline.format.shuffle import Shuffle


class Grain(NamedTuple):
    """The sizes in which samples are shuffled: runs of neighbours, then windows that mix them."""

    run: int  # neighbours that are read together
    window: int  # samples that are shuffled together


COARSE = Grain(16, 512)
# A batch of 64 meets 58 runs on average, each from anywhere in the dataset.
FINE = Grain(4, 1024)
_RUNS_DEALT_TOGETHER = 16


def rounded_quotas(weights: Sequence[float], total: int) -> list[int]:
    """Divides `total` samples among datasets, in whole numbers in proportion to their weights."""
    shares = [Fraction(0), *accumulate(map(Fraction, weights))]
    return [b - a for a, b in pairwise(round(share / shares[-1] * total) for share in shares)]


def carried_quotas(weights: Sequence[float], total: int, epoch: int) -> list[int]:
    """Divides an epoch's samples among datasets by weight, carrying fractions to later epochs.

    So a dataset that is due half a sample an epoch gives one in every second.
    """
    quotas, rest = [], sum(map(Fraction, weights), Fraction(0))
    # Of all the samples since training began, this epoch's run from `first` to `last`.
    first, last = epoch * total, (epoch + 1) * total
    for weight in map(Fraction, weights):
        before, after = (round(place * weight / rest) if rest else 0 for place in (first, last))
        quotas.append(after - before)
        first, last, rest = first - before, last - after, rest - weight
    return quotas


class Share(NamedTuple):
    """The part of each dataset that one rank trains on, which is the same in every epoch.

    Ranks cannot agree on the epoch without waiting for each other: one may have begun a pass only
    to look at a batch. With shares that never change, they are disjoint whatever each one reads.
    """

    rank: int
    world_size: int
    seed: int

    def places(self, size: int) -> range:
        """Returns a rank's range of a dataset's samples. If there are too few, ranks share one."""
        first, stop = (size * rank // self.world_size for rank in (self.rank, self.rank + 1))
        return range(first, max(stop, first + 1))

    def turn_in(self, epoch: int) -> int:
        """Gives a rank's epoch a number unique among all ranks' epochs, for `carried_quotas`.

        Another rank is first each time, or a rare dataset could always fall to the same share.
        """
        return epoch * self.world_size + (self.rank + int(key_of(epoch), 16)) % self.world_size


@dataclass(frozen=True)
class Epoch:
    """The order in which one epoch draws samples from a dataset, or from those of a mixture."""

    sizes: Sequence[int]  # of each dataset
    quotas: Sequence[int]  # how many samples each gives; past its size, it starts over
    seed: tuple[int, ...] | None  # with the epoch's number. None keeps the stored order
    grain: Grain = COARSE
    share: Share | None = None  # None draws on all samples

    def windows(self, places: range, skip: int) -> Iterator[tuple[Ints, Ints]]:
        """Yields an epoch's shuffled dataset and sample numbers in chunks, after `skip` samples."""
        window = self.grain.window
        for start in places[skip - skip % window :: window]:
            stop = min(start + window, places.stop)
            drawn = [*map(np.arange, self._drawn_before(start), self._drawn_before(stop))]
            datasets = np.repeat(np.arange(len(drawn)), [len(turns) for turns in drawn])
            samples = np.concatenate([self._samples(at, turns) for at, turns in enumerate(drawn)])
            done = max(places.start + skip - start, 0)
            order = Shuffle(stop - start, self.seed and (self.seed, start)).items_at(
                np.arange(done, stop - start)
            )
            yield datasets[order], samples[order]

    def _drawn_before(self, place: int) -> list[int]:
        """Counts the samples that each dataset of a mixture gives before an epoch's `place`-th."""
        drawn, rest = [], sum(self.quotas)
        for quota in self.quotas:
            drawn.append(place * quota // rest if rest else 0)
            place, rest = place - drawn[-1], rest - quota
        return drawn

    def _samples(self, dataset: int, turns: Ints) -> Ints:
        if not len(turns):
            return turns
        size, run = self.sizes[dataset], self.grain.run
        own = self.share.places(size) if self.share else range(size)
        laps, samples = np.divmod(turns, len(own))
        for lap in np.unique(laps).tolist() if self.seed else ():
            seed = self.seed, dataset, lap
            samples[laps == lap] = _shuffled(samples[laps == lap], len(own), run, seed)
        if not self.share:
            return samples
        # Shares are dealt in stretches of many runs, so that few runs are cut in two.
        stretch = run * _RUNS_DEALT_TOGETHER
        return _shuffled(samples + own.start, size, stretch, (self.share.seed, dataset))


def _shuffled(places: Ints, size: int, run: int, seed: object) -> Ints:
    """Returns the sample numbers at these positions of a shuffle that keeps neighbours in runs."""
    samples = places.copy()
    in_runs = places < size - size % run
    runs, within = np.divmod(places[in_runs], run)
    samples[in_runs] = Shuffle(size // run, seed).items_at(runs) * run + within
    # Turned by some steps, so that other neighbours form runs each time.
    return (samples + int(key_of(seed), 16) % size) % size
