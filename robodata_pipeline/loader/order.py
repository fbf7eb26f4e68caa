"""Works out the order of an epoch's samples, any stretch of it without the rest.

Reading samples one by one at random would be slow on most storage. But shards are shuffled
already, so it is enough to shuffle short runs of neighbours, and then the samples of a few runs.
Where neighbours come from the same few episodes, the runs are shorter and a window has more.

Video shards hold their steps in order, but are small. So there a window has hundreds of runs, and
the samples of each group of frames, which are decoded together, are given several batches apart.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.format.shuffle import Shuffle
from robodata_pipeline.format.stretches import GROUP_FRAMES
from robodata_pipeline.loader.timeline import View


class Grain(NamedTuple):
    """The sizes that set how finely the loader shuffles samples.

    Runs of neighbouring samples are read together, and then mixed within a larger window.
    """

    run: int  # neighbours that are read together
    window: int  # samples that are shuffled together
    spacing: int = 0  # how many samples apart those of a group of frames come. 0 is by chance


COARSE = Grain(16, 512)
# A batch of 64 meets 58 runs on average, each from anywhere in the dataset.
FINE = Grain(4, 1024)
# Reading from one more dataset costs as much as 20 samples do.
_SAMPLES_OF_EACH = 128
_JPEG_WINDOW_BYTES = 32 << 20
SPACING = 256
_VIDEO_WINDOWS = 16_384, 8_192, 4_096, 2_048
_RUNS_IN_A_VIDEO_WINDOW = 512
_VIDEO_WINDOW_BYTES = 256 << 20


def jpeg_grain(are_shuffled: bool, datasets: int, bytes_per_sample: float) -> Grain:
    """Chooses how to shuffle JPEG shards, whose samples may have been shuffled when packed.

    A mixture of many datasets gets a wider window, as far as a fixed amount of memory allows.
    """
    grain = COARSE if are_shuffled else FINE
    wide = min(datasets * _SAMPLES_OF_EACH, int(_JPEG_WINDOW_BYTES / bytes_per_sample))
    return grain._replace(window=max(grain.window, wide))


def video_grain(samples: int, bytes_per_step: float, view: View) -> Grain:
    """Chooses how to shuffle video shards, of which each rank reads `samples` in an epoch.

    The window is the widest whose compressed frames fit into a fixed amount of memory.
    """
    for window in _VIDEO_WINDOWS:
        # Of a small dataset, each of a rank's 8 workers should still get 256 runs.
        run = max(GROUP_FRAMES, min(window // _RUNS_IN_A_VIDEO_WINDOW, samples // (8 * 256)))
        frames = run + np.minimum(np.diff(sorted(view.offsets)), run).sum()
        frames += {None: 0, "last": GROUP_FRAMES, "future": run * GROUP_FRAMES}[view.goal]
        if window / run * frames * bytes_per_step <= _VIDEO_WINDOW_BYTES:
            break
    return Grain(run, window, SPACING)


def rounded_quotas(weights: Sequence[float], total: int) -> list[int]:
    """Divides `total` samples among datasets, in whole numbers in proportion to their weights."""
    shares = [Fraction(0), *accumulate(map(Fraction, weights))]
    return [b - a for a, b in pairwise(round(share / shares[-1] * total) for share in shares)]


def carried_quotas(weights: Sequence[float], total: int, epoch: int) -> list[int]:
    """Returns how many of an epoch's `total` samples each dataset of a mixture gives, by weight.

    Fractions carry over, so a dataset that is due half a sample gives one in every second epoch.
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
    """The fixed part of each dataset that one rank of a distributed training run reads.

    It is the same in every epoch, so ranks read different samples even if they disagree about the
    epoch, as they do after one has started an iteration only to look at a batch.
    """

    rank: int
    world_size: int
    seed: int

    def places(self, size: int) -> range:
        """Returns the range of a dataset's `size` samples that this rank reads.

        It is never empty: with fewer samples than ranks, several ranks read the same sample.
        """
        first, stop = (size * rank // self.world_size for rank in (self.rank, self.rank + 1))
        return range(first, max(stop, first + 1))

    def turn_in(self, epoch: int) -> int:
        """Returns this rank's turn, when every rank takes one numbered turn in each epoch.

        Turns count from 0 over all epochs. `carried_quotas` uses the turn to decide how many
        samples each dataset of a mixture gives. The ranks' order varies by epoch, so that a rare
        dataset is not always drawn by the same rank.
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
    # The datasets that are slices. Those are numbered by episode and step, so in JPEG shards a run
    # would show one moment and still take a read for each sample.
    slices: Collection[int] = ()

    def windows(
        self, places: range, skip: int, groups: Sequence[Callable[[Ints], Ints]] = ()
    ) -> Iterator[tuple[Ints, Ints]]:
        """Yields an epoch's samples one shuffle window at a time, as dataset and sample numbers.

        The first `skip` samples are left out. If samples that are read together must be spaced
        apart, `groups` needs a function for each dataset that gives such samples the same number.
        """
        window, spacing = self.grain.window, self.grain.spacing
        if spacing and places:  # of equal sizes, since a short last one would mix few runs
            window = math.ceil(len(places) / math.ceil(len(places) / window))
        for start in places[skip - skip % window :: window]:
            stop = min(start + window, places.stop)
            drawn = [*map(np.arange, self._drawn_before(start), self._drawn_before(stop))]
            datasets = np.repeat(np.arange(len(drawn)), [len(turns) for turns in drawn])
            parts = [self._samples(at, turns) for at, turns in enumerate(drawn)]
            order = Shuffle(stop - start, self.seed and (self.seed, start)).items_at(
                np.arange(stop - start)
            )
            if spacing and self.seed:
                labels = np.concatenate([of(part) for of, part in zip(groups, parts, strict=True)])
                labels = labels * len(parts) + datasets
                order = order[_spaced(labels[order], spacing, (self.seed, start, "groups"))]
            order = order[max(places.start + skip - start, 0) :]
            yield datasets[order], np.concatenate(parts)[order]

    def _drawn_before(self, place: int) -> list[int]:
        """Counts the samples that each dataset of a mixture gives before a position in an epoch."""
        drawn, rest = [], sum(self.quotas)
        for quota in self.quotas:
            drawn.append(place * quota // rest if rest else 0)
            place, rest = place - drawn[-1], rest - quota
        return drawn

    def _samples(self, dataset: int, turns: Ints) -> Ints:
        if not len(turns):
            return turns
        is_single = dataset in self.slices and not self.grain.spacing
        size, run = self.sizes[dataset], 1 if is_single else self.grain.run
        own = self.share.places(size) if self.share else range(size)
        laps, samples = np.divmod(turns, len(own))
        for lap in np.unique(laps).tolist() if self.seed else ():
            seed = self.seed, dataset, lap
            samples[laps == lap] = _shuffled(samples[laps == lap], len(own), run, seed)
        if not self.share:
            return samples
        # Shares are dealt in blocks of several runs, so that few runs are cut in two. Those of
        # video are short, since a block holds steps of one episode.
        block = run * (4 if self.grain.spacing else 16)
        return _shuffled(samples + own.start, size, block, (self.share.seed, dataset))


def _spaced(labels: Ints, spacing: int, seed: object) -> Ints:
    """Orders samples so that those that are decoded together come about `spacing` apart.

    Such samples have equal `labels`. Their groups start at an even pace, so that all batches take
    about as long to decode and few decoded frames wait in memory.
    """
    by_label = np.argsort(labels, kind="stable")
    _, firsts, counts = np.unique(labels[by_label], return_index=True, return_counts=True)
    # A small dataset of a mixture repeats within a window. Each repeat counts as another group.
    ranks = (np.arange(len(labels)) - np.repeat(firsts, counts)) % GROUP_FRAMES
    groups = np.cumsum(ranks == 0) - 1
    sizes = np.bincount(groups)
    turns = Shuffle(len(sizes), seed).items_at(np.arange(len(sizes)))
    starts = np.empty_like(sizes)
    starts[turns] = np.cumsum(sizes[turns]) - sizes[turns]
    # Without the last term, the same groups would share all their batches.
    due = starts[groups] + ranks * spacing + by_label % (spacing // 2)
    return by_label[np.argsort(due, kind="stable")]


def _shuffled(places: Ints, size: int, run: int, seed: object) -> Ints:
    """Returns the indices of the samples at these positions in a dataset's shuffled order.

    The shuffle moves `run` neighbouring samples together, so that one read fetches them all.
    """
    samples = places.copy()
    in_runs = places < size - size % run
    runs, within = np.divmod(places[in_runs], run)
    samples[in_runs] = Shuffle(size // run, seed).items_at(runs) * run + within
    # Turned by some steps, so that other neighbours form runs each time.
    return (samples + int(key_of(seed), 16) % size) % size
