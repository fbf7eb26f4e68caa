"""A seeded shuffle that takes no memory: any part of it can be worked out on its own."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.hashing import key_of

_ROUNDS = 6

_Ints = NDArray[np.int64]
_Words = NDArray[np.uint64]


@dataclass(frozen=True)
class Shuffle:
    """A permutation of range(size): a Feistel network, applied until it lands in the range.

    Unlike NumPy's generators, it is the same in every release. Without a seed, it keeps the order.
    """

    size: int
    seed: object | None  # any value that JSON can hold

    def items_at(self, places: _Ints) -> _Ints:
        return self._walk(places, backwards=False)

    def places_of(self, items: _Ints) -> _Ints:
        return self._walk(items, backwards=True)

    def _walk(self, numbers: _Ints, backwards: bool) -> _Ints:
        if self.seed is None:
            return numbers
        keys = [int(key_of(self.seed, turn)[:16], 16) for turn in range(_ROUNDS)]
        bits = max(3, ((self.size - 1).bit_length() + 1) // 2)
        mask = np.uint64((1 << bits) - 1)
        result = numbers.astype(np.uint64)
        outside = np.arange(len(result))
        while len(outside):
            left, right = result[outside] >> np.uint64(bits), result[outside] & mask
            for key in reversed(keys) if backwards else keys:
                left, right = right, left ^ (_mix(right + np.uint64(key)) & mask)
            # With the halves swapped at the end, the keys in reverse undo the whole.
            result[outside] = right << np.uint64(bits) | left
            outside = outside[result[outside] >= self.size]
        return result.astype(np.int64)


def _mix(words: _Words) -> _Words:
    """SplitMix64's finaliser."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
