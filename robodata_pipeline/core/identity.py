"""Hashes a recording's numbers into an identity that no setting and no renaming changes."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

UNKNOWN = ""  # the identity of a recording that cannot be read

_WIDEST_SIGNAL = 1024


def is_signal(dtype: object, shape: tuple[int, ...]) -> bool:
    """Tells by an array's type and per-step shape whether it holds measurements, not pixels."""
    width, kind = math.prod(shape), str(dtype)
    is_number = kind.startswith(("float", "int", "uint", "bool"))
    return is_number and width <= (1 if kind == "uint8" else _WIDEST_SIGNAL)


def identity_of(signals: Iterable[NDArray[Any]]) -> str:
    """Hashes an episode's per-step arrays, to recognise it after renumbering or conversion.

    If any vectors vary over time, only they are hashed: scalars are mostly counters and labels,
    which tools rewrite. The arrays' names, order and precision beyond float32 are ignored.
    """
    with np.errstate(over="ignore"):
        arrays = [array.reshape(len(array), -1).astype("<f4") for array in signals if array.size]
    moving = [array for array in arrays if array.shape[1] > 1 and (array != array[0]).any()]
    digests = {xxhash.xxh3_64_digest(array.tobytes()) for array in moving or arrays}
    return xxhash.xxh3_64_hexdigest(b"".join(sorted(digests))) if digests else UNKNOWN
