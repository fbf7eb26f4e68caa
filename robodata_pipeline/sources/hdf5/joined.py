"""Finds the episodes that lie end to end in the arrays of one group."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import h5py

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.sources.cutting import MARKERS, choose_markers, find_stretches, shows_several
from robodata_pipeline.sources.hdf5.files import Stretch, check_written, child, key_among, numbers

# In an episode's own group, a simulator may set such a flag and record on.
_ONLY_IN_A_WHOLE_FILE = ("terminals", "timeouts", "is_last")


class Table(NamedTuple):
    """The arrays of an HDF5 group in which several episodes lie end to end."""

    stretches: Sequence[Stretch]  # one for each episode
    chunk_rows: dict[str, int]  # how many rows are inflated together, by each array's path

    def blocks_of(self, position: int, path: str) -> list[Stretch]:
        """Returns the ranges of rows to read from an HDF5 image array to get one episode's frames.

        For an episode shorter than a compressed chunk, those are whole chunks. Its neighbours get
        the same ranges, so each chunk is decompressed only once.
        """
        own, side = self.stretches[position], self.chunk_rows.get(path, 1)
        if side <= own.stop - own.start:
            return [own]
        starts = range(own.start - own.start % side, own.stop, side)
        return [own._replace(start=at, stop=min(at + side, own.table_rows)) for at in starts]


def find_table(group: Any, names: Collection[str], step_keys: Sequence[str]) -> Table | None:
    """Splits an HDF5 group's arrays into episodes, by boundary markers such as `terminals`.

    Returns None if there is only one episode. The total number of rows is that of the first array
    among `step_keys` that the group has.
    """
    markers = {}
    for name in names:
        kind = name.rpartition("/")[2]
        if kind in MARKERS and (group.name == "/" or kind not in _ONLY_IN_A_WHOLE_FILE):
            if isinstance(found := child(group, name), h5py.Dataset) and found.shape:
                check_written(found)
            with suppress(BadEpisode):  # it holds no numbers, so it is no marker
                markers[name] = numbers(group, name).ravel()
    chosen = [(name, markers[name]) for name in choose_markers(markers)]
    if not any(shows_several(name, values) for name, values in chosen):
        return None

    members = {name: child(group, name) for name in names}
    arrays = {name: found for name, found in members.items() if getattr(found, "shape", None)}
    key = key_among(step_keys, arrays)
    rows = len(arrays[key]) if key else max(map(len, arrays.values()))
    stretches = [Stretch(cut.start, cut.stop, rows) for cut in find_stretches(chosen, rows)]
    chunk_rows = {}
    for name, found in arrays.items():
        if len(found) in (rows, len(stretches)):
            check_written(found)  # here, since it would take as long again for each episode
        if found.compression:
            chunk_rows[f"{group.name}/{name}".lstrip("/")] = found.chunks[0]
    return Table(stretches, chunk_rows) if len(stretches) > 1 else None
