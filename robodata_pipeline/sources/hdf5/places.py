"""Finds what a file says about an episode: in its group, in its subgroups, or above it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import h5py

from robodata_pipeline.sources.hdf5.files import Stretch, child

_SUBGROUPS = (
    *("obs", "observation", "observations", "metadata", "meta"),
    *("info", "infos", "env_infos", "extras", "task", "data"),
)
_MOST_MEMBERS_LISTED = 64


class Seat(NamedTuple):
    """An episode's place among several that share the same HDF5 arrays or attributes.

    It holds the episode's number, its position among those episodes, and any range of rows.
    """

    number: str = ""  # what its keys carry, where episodes share a group
    position: int = 0
    count_of_all: int = 1
    stretch: Stretch | None = None  # its rows, where episodes lie end to end
    outer: "Seat | None" = None  # there, the seat of the whole group

    def share_of(self, length: int) -> slice | None:
        """Returns one episode's slice of an HDF5 array that covers several episodes.

        The array's `length` shows whether it has a row for each step or one for each episode.
        Returns None if it fits neither.
        """
        if self.stretch and length == self.stretch.table_rows:
            return slice(self.stretch.start, self.stretch.stop)
        return slice(self.position, self.position + 1) if length == self.count_of_all else None


class Label(NamedTuple):
    """An HDF5 attribute or dataset that holds episode metadata, such as an instruction."""

    name: str  # without the episode's number
    stored: Any  # the dataset, or the attribute's value
    shared_by: Seat | None  # the episode's seat, if the label may speak of others too


@dataclass(frozen=True)
class LabelGroup:
    """An HDF5 group that may hold an episode's metadata, such as its instruction or success."""

    group: Any
    is_above: bool = False  # whether it is a parent of the episode's group

    @cached_property
    def _attributes(self) -> dict[str, Any]:
        """Caches an HDF5 group's attributes by name, with None for those not read yet."""
        return dict.fromkeys(name for name in self.group.attrs if isinstance(name, str))

    @cached_property
    def _members(self) -> dict[str, None] | None:
        """Lists the names in an HDF5 group, or returns None for a large one.

        Listing a small group is quicker than asking it for each name.
        """
        if len(self.group) > _MOST_MEMBERS_LISTED:
            return None
        return dict.fromkeys(name for name in self.group if isinstance(name, str))

    def child(self, key: str) -> Any:
        """Returns the HDF5 subgroup or dataset with this key, or None."""
        may_exist = self._members is None or key.partition("/")[0] in self._members
        return child(self.group, key) if may_exist or key.startswith("/") else None

    def labels(self, names: Iterable[str], seat: Seat) -> Iterator[Label]:
        """Yields the HDF5 attributes and datasets of a group that hold an episode's metadata.

        Only `names` are looked up. For episode 3, "success_3" comes before the general "success".
        """
        is_shared = self.is_above or seat.number or seat.stretch
        shared_by = (self.is_above and seat.outer) or seat
        for name in names:
            own = [f"{name}{joint}{seat.number}" for joint in ("_", "", "/")] if seat.number else ()
            for key in (*own, name):
                sharer = shared_by if is_shared and key == name else None
                if key in self._attributes:
                    yield Label(name, self._attribute(key), sharer)
                elif isinstance(found := self.child(key), h5py.Dataset):
                    yield Label(name, found, sharer)

    def _attribute(self, name: str) -> Any:
        if self._attributes[name] is None:
            with suppress(TypeError):  # of a type that NumPy lacks
                self._attributes[name] = self.group.attrs[name]
        return self._attributes[name]

    @cached_property
    def _scalars(self) -> list[str]:
        """Lists an HDF5 group's scalar datasets, skipping numbered members, which are episodes."""
        members = (name for name in self._members or () if not name[-1].isdigit())
        return [name for name in members if getattr(self.child(name), "shape", None) == ()]

    def names(self, seat: Seat) -> list[str]:
        """Lists the names of the metadata in an HDF5 group that may apply to one episode.

        Those are its attributes and, in a parent of the episode's group, its scalar datasets. Where
        episodes share a group, "success_3" is listed as "success", and for episode 3 only.
        """
        names = [*self._attributes, *(self._scalars if self.is_above else ())]
        if not seat.number:
            return names
        stems = (name.removesuffix(seat.number) for name in names)
        return [stem.rstrip("_") for stem in stems if stem and not stem[-1].isdigit()]


def places_near(group: Any, above: dict[str, LabelGroup]) -> list[LabelGroup]:
    """Lists the HDF5 groups that may hold an episode's metadata, the nearest first.

    `above` keeps the parent groups by their paths, for the next episode in the same file.
    """
    own = LabelGroup(group)
    inner = (found for name in _SUBGROUPS if isinstance(found := own.child(name), h5py.Group))
    near, path = [own, *map(LabelGroup, inner)], group.name.rstrip("/")
    while path:
        path = path.rpartition("/")[0]
        if path not in above:
            above[path] = LabelGroup(group[path or "/"], is_above=True)
        near.append(above[path])
    return near
