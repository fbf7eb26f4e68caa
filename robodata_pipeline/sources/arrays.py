"""Steps from plain arrays, as HDF5 and RLDS hold them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.source import Floats, Ints, Steps

Arrays = Mapping[str, NDArray[Any]]  # by key; the first axis is time

# In place of the action's keys, for recordings without commands.
NEXT_STATE = "next_state"

# Like "time", "obs/timestamps" or "sim_time_ns". A `*` stands for an episode's number.
_CLOCK = re.compile(
    r"(?i)(^|[./])((sim|wall|elapsed|step)_)?(time_?stamp|time|stamp)s?(_(sec|[mun]?s))?(_?\*)?$"
)


def with_final_observation(
    state: Arrays, action: Arrays, texts: Sequence[str], skip: Arrays
) -> Steps:
    """For a state with one row more than the action: what the last action led to. That row goes.

    Without an action, each step's is the next state.
    """
    action = action or {key: values[1:] for key, values in state.items()}
    first, count = next((key, len(values)) for key, values in action.items())
    for key, values in state.items():
        if len(values) != count + 1:
            raise BadEpisode(
                f"has {len(values):,} rows of '{key}' for {count:,} of '{first}', where the other "
                "episodes have one more"
            )
    before = {key: values[:count] for key, values in state.items()}
    texts = texts[:count] if len(texts) == count + 1 else texts
    return replace(steps_from(before, action, texts, skip), trimmed=1)


def steps_from(state: Arrays, action: Arrays, texts: Sequence[str], skip: Arrays) -> Steps:
    """`texts` has an instruction for each row, one for all, or none. `skip` flags rows to drop."""
    if not any(texts[1:]):  # some recorders write it in the first row only
        texts = texts[:1]
    lengths = {key: len(values) for key, values in {**action, **state, **skip}.items()}
    if len(texts) > 1:
        lengths["instruction"] = len(texts)
    (first, count), *others = lengths.items()
    for key, length in others:
        if length != count:
            raise BadEpisode(f"has {length:,} rows of '{key}' but {count:,} of '{first}'")
    kept = np.ones(count, bool)
    for flags in skip.values():
        kept &= ~_flat(flags).any(axis=1)
    numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
    task = np.resize(np.array([numbers[text] for text in texts] or [0], np.int64), count)
    (rows,) = np.nonzero(kept)
    return Steps(
        state=_joined(state)[rows],
        action=_joined(action)[rows],
        task=task[rows],
        row=rows,
        time=np.full(len(rows), np.nan),
        skipped=count - len(rows),
        texts=tuple(numbers),
    )


def clock_among(shapes: Mapping[str, Sequence[int]]) -> str | None:
    """Picks the key of the steps' timestamps, given the shape of a row of each key of numbers."""
    keys = [key for key, shape in shapes.items() if math.prod(shape) == 1 and _CLOCK.search(key)]
    return min(keys, key=lambda key: key.count("/"), default=None)


def with_clock(steps: Steps, stamps: NDArray[Any]) -> Steps:
    """Returns the steps with their times, given the timestamp of each row."""
    return replace(steps, time=step_times(stamps, steps.row, steps.recorded + steps.skipped))


def step_times(stamps: NDArray[Any] | None, at: Ints, rows: int) -> Floats:
    """Returns the timestamps of the rows `at`, in any unit, or NaN if they cannot show a gap."""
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


def as_text(value: object) -> str:
    try:
        return value.decode() if isinstance(value, bytes) else str(value).encode().decode()
    except UnicodeError:
        raise BadEpisode("holds an instruction that is not UTF-8") from None


def _flat(values: NDArray[Any]) -> NDArray[Any]:
    return values.reshape(len(values), math.prod(values.shape[1:]))


def _joined(arrays: Arrays) -> Floats:
    return np.concatenate([_flat(values) for values in arrays.values()], axis=1, dtype=np.float64)
