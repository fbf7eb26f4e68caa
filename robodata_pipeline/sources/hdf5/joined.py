"""Notices arrays that hold several episodes, which must not pass for one."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.sources.hdf5.files import numbers

_REMEDY = "each needs a group or a file of its own"
_MOST_ROWS_OF_A_STEP = 4  # a pose as a matrix, or a row for each arm

Sign = Callable[[NDArray[Any]], Any]


def _varies(values: NDArray[Any]) -> bool:
    return len(np.unique(values)) > 1


def _restarts(values: NDArray[Any]) -> bool:
    return bool(values[1:].any())


def _goes_on(flags: NDArray[Any]) -> bool:
    return bool((flags[:-1].astype(bool) & ~flags[1:].astype(bool)).any())


_SIGNS: dict[str, Sign] = {
    **dict.fromkeys(("episode_index", "episode_id", "episode_ids", "traj_id"), _varies),
    **dict.fromkeys(("episode_starts", "is_first"), _restarts),
    "episode_ends": lambda ends: _varies(ends) if ends.max(initial=0) > 1 else _goes_on(ends),
    **dict.fromkeys(
        ("episode_lengths", "traj_lengths"), lambda sizes: len(sizes) > 1 and sizes[0] != len(sizes)
    ),
}
# D4RL's. In an episode's own group, a simulator may set such a flag and record on.
_SIGNS_IN_A_WHOLE_FILE: dict[str, Sign] = dict.fromkeys(("terminals", "timeouts"), _goes_on)


def joined_end_to_end(group: Any, names: Iterable[str]) -> str | None:
    """The fault, to follow a file's name, if one of these keys shows a second episode."""
    signs = _SIGNS | _SIGNS_IN_A_WHOLE_FILE if group.name == "/" else _SIGNS
    for name in names:
        if sign := signs.get(name.rpartition("/")[2]):
            with suppress(BadEpisode):  # it holds no numbers, so it is no such sign
                if sign(numbers(group, name).ravel()):
                    return f"holds several episodes end to end, as '{name}' shows; {_REMEDY}"
    return None


def stacked(key: str, state: Sequence[int], action: Sequence[int]) -> str | None:
    """A sentence, if these shapes of one row look like [steps, values] of a whole episode."""
    if min(len(state), len(action)) < 2 or action[0] <= _MOST_ROWS_OF_A_STEP:
        return None
    if state[0] - action[0] not in (0, 1):
        return None
    return f"each row of '{key}' has the shape {list(action)}, like a whole episode; {_REMEDY}"
