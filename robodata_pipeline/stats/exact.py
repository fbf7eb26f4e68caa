"""Computes the exact statistics of a series of numbers that may be far larger than memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from robodata_pipeline.core.arrays import Floats

# Gives the series piece by piece, as often as it is called.
Pieces = Callable[[], Iterator[Floats]]

QUANTILES = {"q01": 0.01, "q10": 0.10, "q50": 0.50, "q90": 0.90, "q99": 0.99}
STATISTICS = ("mean", "std", "min", "max", *QUANTILES)

# Up to this many values are simply sorted. Past it, a sample of about this size guides a search.
SORTED_AT_ONCE = 2_000_000


@dataclass
class Moments:
    """Accumulates the count, mean, spread and range of values that come in pieces.

    Pieces are merged by Chan's formula. The mean of squares would lose a small spread.
    """

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0  # summed squared distance from the mean
    low: float = math.inf
    high: float = -math.inf

    def add(self, values: Floats) -> None:
        if not len(values):
            return
        low, high = float(values.min()), float(values.max())
        mean = low if low == high else float(values.mean())
        self.merge(Moments(len(values), mean, float(np.square(values - mean).sum()), low, high))

    def merge(self, other: "Moments") -> None:
        total, shift = self.count + other.count, other.mean - self.mean
        if other.count:
            self.squares += other.squares + shift * shift * self.count * other.count / total
            self.mean += shift * (other.count / total)
            self.count = total
            self.low, self.high = min(self.low, other.low), max(self.high, other.high)

    @property
    def std(self) -> float:
        return math.sqrt(self.squares / self.count)


def summarise(series: Pieces) -> tuple[int, dict[str, float]]:
    """Returns the count, mean, population std, range and quantiles of numbers read in pieces.

    An empty series has no statistics.
    """
    moments, sampler = Moments(), _Sampler()
    for values in series():
        moments.add(values)
        sampler.add(values)
    if not moments.count:
        return 0, {}

    sample = sampler.sorted()
    positions = [share * (moments.count - 1) for share in QUANTILES.values()]
    pairs = [(math.floor(position), math.ceil(position)) for position in positions]
    if len(sample) == moments.count:
        neighbours = [(float(sample[below]), float(sample[above])) for below, above in pairs]
    else:
        neighbours = _select(series, moments.count, sample, pairs)

    summary = {"mean": moments.mean, "std": moments.std, "min": moments.low, "max": moments.high}
    for name, position, (below, above) in zip(QUANTILES, positions, neighbours, strict=True):
        weight = position % 1
        # Measured from the nearer end, as NumPy does.
        near, step = (below, weight) if weight < 0.5 else (above, weight - 1)
        summary[name] = near + (above - below) * step
    # Adding 0 turns -0 into 0. Which of the two a sort puts first depends on the processor.
    return moments.count, {name: value + 0.0 for name, value in summary.items()}


class _Sampler:
    """Keeps a random sample of a long series of numbers, halving it whenever it grows too large."""

    def __init__(self) -> None:
        self._pieces: list[Floats] = []
        self._held = 0
        self._share = 1.0

    def add(self, values: Floats) -> None:
        self._pieces.append(self._thinned(values, self._share))
        self._held += len(self._pieces[-1])
        while self._held > SORTED_AT_ONCE:
            self._pieces = [self._thinned(np.concatenate(self._pieces), 0.5)]
            self._held = len(self._pieces[0])
            self._share /= 2

    def sorted(self) -> Floats:
        sample = np.concatenate(self._pieces)
        sample.sort()
        return sample

    def _thinned(self, values: Floats, share: float) -> Floats:
        if share == 1 or not len(values):
            return values
        random = np.random.default_rng(self._held)  # the sample steers the search, not its result
        return values[random.integers(len(values), size=int(len(values) * share + random.random()))]


def _select(
    series: Pieces, count: int, sample: Floats, pairs: list[tuple[int, int]]
) -> list[tuple[float, float]]:
    """Returns the values at pairs of ranks in a series too long to sort, for exact quantiles.

    As in Floyd and Rivest's method, a random `sample` gives bounds that very likely enclose each
    pair. One pass keeps only the values between them. If they miss, it repeats with wider bounds.
    """
    found: dict[tuple[int, int], tuple[float, float]] = {}
    margin = 4 * math.isqrt(len(sample)) + 1
    while missing := [pair for pair in dict.fromkeys(pairs) if pair not in found]:
        windows = {
            pair: _Window(sample, pair[0] * len(sample) // count, margin) for pair in missing
        }
        for values in series():
            for window in windows.values():
                window.add(values)
        for pair, window in windows.items():
            below, above = window.at(pair)
            if below is not None and above is not None:
                found[pair] = below, above
        margin *= 4
    return [found[pair] for pair in pairs]


class _Window:
    """Keeps a series' values between two bounds, and counts those below, to find exact quantiles.

    Values equal to a bound are counted but not kept, since a gripper repeats one millions of times.
    """

    def __init__(self, sample: Floats, centre: int, margin: int) -> None:
        self._low = float(sample[centre - margin]) if centre >= margin else -math.inf
        self._high = float(sample[centre + margin]) if centre + margin < len(sample) else math.inf
        self._under_low = self._up_to_low = self._up_to_high = 0
        self._between: list[Floats] = []

    def add(self, values: Floats) -> None:
        under = values < self._low
        inside = values[(values <= self._high) ^ under]
        under_low = int(np.count_nonzero(under))
        self._under_low += under_low
        self._up_to_low += under_low + int(np.count_nonzero(inside == self._low))
        self._up_to_high += under_low + len(inside)
        self._between.append(inside[(inside > self._low) & (inside < self._high)])

    def at(self, ranks: tuple[int, int]) -> list[float | None]:
        """Returns the values of two given ranks in a series of numbers, counted from the smallest.

        Only values near one quantile are held in memory, so a rank far from it gives None.
        """
        between = np.sort(np.concatenate(self._between))

        def value(rank: int) -> float | None:
            if not self._under_low <= rank < self._up_to_high:
                return None
            if rank < self._up_to_low:
                return self._low
            index = rank - self._up_to_low
            return float(between[index]) if index < len(between) else self._high

        return [value(rank) for rank in ranks]
