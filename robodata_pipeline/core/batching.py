"""Cuts work into batches."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.source import Ints


def cut(sizes: NDArray[Any], most: int) -> list[Ints]:
    """Positions in `sizes`, in runs that add up to about `most`."""
    run_of = np.cumsum(sizes, dtype=np.int64) // max(most, 1)
    return np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(run_of)) + 1)
