"""Where labs keep what they say about an episode: in it, in its subgroups, or above it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import h5py
import numpy as np

from robodata_pipeline.sources.hdf5.files import child, dataset, each_row, holds_numbers, numbers

_SUBGROUPS = (
    *("obs", "observation", "observations", "metadata", "meta"),
    *("info", "infos", "env_infos", "extras", "task", "data"),
)
_MOST_MEMBERS_LISTED = 64


@dataclass(frozen=True)
class Seat:
    """An episode's place among those that share its parent group, or its own."""

    number: str = ""  # what its keys carry, where episodes share a group
    position: int = 0
    count: int = 1


@dataclass(frozen=True)
class Place:
    group: Any
    seat: Seat
    is_shared: bool  # with other episodes

    @cached_property
    def _attributes(self) -> set[str]:
        return set(self.group.attrs)

    @cached_property
    def _members(self) -> set[str] | None:
        """Listing a small group is quicker than asking it for each name."""
        return set(self.group) if len(self.group) <= _MOST_MEMBERS_LISTED else None

    def child(self, key: str) -> Any:
        may_exist = self._members is None or "/" in key or key in self._members
        return child(self.group, key) if may_exist else None

    def stored(self, names: Sequence[str]) -> Iterator[tuple[str, Any, bool]]:
        """Each name that is here, its attribute or dataset, and whether episodes share that."""
        number = self.seat.number
        for name in names:
            own = [f"{name}{joint}{number}" for joint in ("_", "", "/")] if number else []
            for key in (*own, name):
                is_shared = self.is_shared and key == name
                if key in self._attributes:
                    yield name, self.group.attrs[key], is_shared
                elif isinstance(found := self.child(key), h5py.Dataset):
                    yield name, found, is_shared

    def own_share(self, values: list[Any]) -> list[Any]:
        """Of shared values, this episode's where there is one for each. Else all of them."""
        return [values[self.seat.position]] if len(values) == self.seat.count else values


def places(group: Any, seat: Seat) -> Iterator[Place]:
    """The nearest first."""
    yield (own := Place(group, seat, bool(seat.number)))
    for name in _SUBGROUPS:
        if isinstance(inner := own.child(name), h5py.Group):
            yield Place(inner, seat, own.is_shared)
    while group.name != "/":
        group = group.parent
        yield Place(group, seat, True)


def values_of(stored: Any) -> list[Any]:
    """Those of an attribute or a dataset, as a flat list."""
    if getattr(stored, "shape", ()) is None:  # declared, but empty
        return []
    if isinstance(stored, h5py.Dataset):
        file, key = stored.file, stored.name.lstrip("/")
        if not dataset(file, key).ndim:
            stored = stored[()]
        else:
            stored = (
                numbers(file, key)
                if holds_numbers(stored)
                else np.array([*each_row(stored)], object)
            )
    return list(np.ravel(stored).tolist())
