"""Converts stored values, such as timestamps and texts, for all formats alike."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.errors import BadEpisode

# In place of the action's keys, for recordings without commands.
NEXT_STATE = "next_state"


def step_times(stamps: NDArray[Any] | None, at: Ints, rows: int) -> Floats:
    """Picks the steps' timestamps out of a column, by the row numbers in `at`.

    All are NaN if the column is missing, does not have about `rows` values, or is of a float type
    too coarse to tell the steps apart.
    """
    unknown = np.full(len(at), np.nan)
    if stamps is None or abs(stamps.size - rows) > 1 or stamps.size <= at.max(initial=0):
        return unknown
    time = stamps.ravel()[at].astype(np.float64)
    known = time[np.isfinite(time)]
    if stamps.dtype.kind == "f" and len(known):
        # float16 rounds 200 s to an eighth, which makes even intervals of a tenth look uneven.
        rounding = np.spacing(np.abs(known).max().astype(stamps.dtype))
        if rounding > np.ptp(known) / len(known) / 4:
            return unknown
    return time


def is_mostly_longer(lengths: Sequence[Mapping[str, int]], key: str, extra: int, than: str) -> bool:
    """Tells whether array `key` has `extra` more rows than array `than` in most episodes."""
    both = [rows[key] - rows[than] for rows in lengths if key in rows and than in rows]
    return 2 * both.count(extra) > len(both)


def as_text(value: object) -> str:
    """Returns bytes or any other value as a text. Raises BadEpisode unless it is valid UTF-8."""
    try:
        return value.decode() if isinstance(value, bytes) else str(value).encode().decode()
    except UnicodeError:
        raise BadEpisode("holds an instruction that is not UTF-8") from None
