"""Shuffles by a seed without using memory, so that any part can be worked out on its own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.hashing import key_of

_ROUNDS = 6

_Ints = NDArray[np.int64]
_Words = NDArray[np.uint64]


@dataclass(frozen=True)
class Shuffle:
    """A seeded shuffle of range(size) that can be computed for any position on its own.

    It is a Feistel network, so unlike NumPy's generators it gives the same order in every release.
    Without a seed, it keeps the order.
    """

    size: int
    seed: object | None  # any value that JSON can hold

    def items_at(self, places: _Ints) -> _Ints:
        """Returns the original index of the item that a shuffle puts at each of these positions."""
        return self._walk(places, backwards=False)

    def places_of(self, items: _Ints) -> _Ints:
        """Returns the position to which a shuffle moves each of these original indices."""
        return self._walk(items, backwards=True)

    def _walk(self, numbers: _Ints, backwards: bool) -> _Ints:
        return _walk(numbers, np.array([self.size]), self.seed, backwards)


class GroupShuffle:
    """A seeded permutation that cuts indices into consecutive groups and shuffles within each."""

    def __init__(self, sizes: Sequence[int], seed: object | None) -> None:
        self._sizes, self._seed = np.array(sizes, np.int64), seed
        self._starts = np.cumsum(self._sizes) - self._sizes

    def items_at(self, places: _Ints) -> _Ints:
        return self._walk(places, backwards=False)

    def places_of(self, items: _Ints) -> _Ints:
        return self._walk(items, backwards=True)

    def _walk(self, numbers: _Ints, backwards: bool) -> _Ints:
        groups = np.searchsorted(self._starts, numbers, side="right") - 1
        starts = self._starts[groups]
        return starts + _walk(numbers - starts, self._sizes[groups], self._seed, backwards)


def _walk(numbers: _Ints, sizes: _Ints, seed: object | None, backwards: bool) -> _Ints:
    """Returns where a seeded shuffle of range(size) sends each number, or the inverse of that.

    `sizes` has one size for each number, or one for all.
    """
    if seed is None:
        return numbers
    keys = [int(key_of(seed, turn)[:16], 16) for turn in range(_ROUNDS)]
    bits = np.maximum(3, (np.frexp(sizes - 1)[1] + 1) // 2).astype(np.uint64)
    ends, result = sizes.astype(np.uint64), numbers.astype(np.uint64)
    outside = np.arange(len(result))
    while len(outside):
        mask = (np.uint64(1) << bits) - np.uint64(1)
        left, right = result[outside] >> bits, result[outside] & mask
        for key in reversed(keys) if backwards else keys:
            left, right = right, left ^ (_mix(right + np.uint64(key)) & mask)
        # With the halves swapped at the end, the keys in reverse undo the whole.
        result[outside] = right << bits | left
        again = result[outside] >= ends
        outside = outside[again]
        if len(ends) > 1:
            bits, ends = bits[again], ends[again]
    return result.astype(np.int64)


def _mix(words: _Words) -> _Words:
    """Scrambles the bits of 64-bit words, with SplitMix64's finaliser."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
