"""Whether an episode is marked as failed."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from robodata_pipeline.core.errors import BadEpisode, counted
from robodata_pipeline.sources.hdf5.files import dataset
from robodata_pipeline.sources.hdf5.places import Seat, places, values_of
from robodata_pipeline.sources.labels import SUCCESS, says_failed

# RoboSet's is what the operator entered. RoboHive logs one for each step, even without a task.
_SOLVED = "config/solved", "env_infos/solved"


def has_failed(group: Any, seat: Seat, by_last_step: bool = False) -> bool:
    """By the nearest mark. A flag for each step counts if ever set, or else only `by_last_step`."""
    name, flags, is_shared = _nearest_mark(group, seat)
    if is_shared and len({says_failed([flag]) for flag in flags}) > 1:
        raise BadEpisode(
            f"has {len(flags):,} flags in '{name}' for {counted(seat.count, 'episode')}, so the "
            "failed ones cannot be told; `episodes: {failed: keep}` takes all"
        )
    return says_failed(flags[-1:] if by_last_step else flags)


def is_solved(group: Any, keys: Collection[str]) -> bool | None:
    """Whether an episode with these keys ever sets `solved`. None if it has no such flag."""
    with suppress(BadEpisode):  # recording broke off
        for key in _SOLVED:
            if key in keys and (flags := values_of(dataset(group, key))):
                return not says_failed(flags)
    return None


def _nearest_mark(group: Any, seat: Seat) -> tuple[str, list[Any], bool]:
    with suppress(BadEpisode):  # recording broke off, and reading the episode will say so
        for place in places(group, seat):
            for name, stored, is_shared in place.stored(SUCCESS):
                if flags := values_of(stored):
                    own = place.own_share(flags) if is_shared else flags
                    return name, own, is_shared and seat.count > 1
    return "", [], False
