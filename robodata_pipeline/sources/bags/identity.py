"""Tells which recording a bag holds, and at which of its moments the steps lie."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xxhash

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.identity import UNKNOWN
from robodata_pipeline.sources.bags.clocks import SECOND

_BLOCKS, _BLOCK_BYTES = 16, 64 << 10


def identity_of_files(root: Path, files: Sequence[str]) -> str:
    """Hashes a ROS bag's file sizes and samples of its bytes, to recognise it after renaming.

    Reading all of a bag would be slow, and since messages carry timestamps, samples tell bags
    apart.
    """
    digest, sizes = xxhash.xxh3_64(), 0
    for name in files:
        try:
            with (root / name).open("rb") as file:
                size = file.seek(0, os.SEEK_END)
                digest.update(size.to_bytes(8))
                for start in range(0, size, max(size // _BLOCKS, _BLOCK_BYTES)):
                    file.seek(start)
                    digest.update(file.read(_BLOCK_BYTES))
        except FileNotFoundError:
            return UNKNOWN
        sizes += size
    return digest.hexdigest() if sizes else UNKNOWN


def grid_of(logged: Ints, times: Ints, first_step: int, fps: float) -> tuple[float, float]:
    """Returns the time of a bag's first step and the time between steps, in the recorder's seconds.

    `logged` and `times` are the times of the same messages on the recorder's clock and on the
    steps' clock. They serve to convert from one clock to the other.
    """
    # A simulator's clock runs at a speed of its own. Rounding hides the jitter of the transport.
    speed = round(float(np.ptp(logged) / np.ptp(times)), 2) if np.ptp(times) else 1.0
    first = times.argmin()
    start = int(logged[first]) + (first_step - int(times[first])) * (speed or 1.0)
    return round(start / SECOND, 6), (speed or 1.0) / fps
