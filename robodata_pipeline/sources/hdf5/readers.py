"""Reads the columns and tags of the episodes in an HDF5 file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.errors import BadEpisode, naming
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.identity import identity_of
from robodata_pipeline.sources.description import Keys, Rows
from robodata_pipeline.sources.hdf5.files import (
    Stretch,
    as_bad_episode,
    dataset,
    each_row,
    group_at,
    names_under,
    numbers,
    open_hdf5,
    signals,
    texts,
)
from robodata_pipeline.sources.hdf5.numbered import with_number
from robodata_pipeline.sources.hdf5.places import LabelGroup, Seat, places_near
from robodata_pipeline.sources.hdf5.tags import read_labels
from robodata_pipeline.sources.tracks import InOneFile


class WantedKeys(NamedTuple):
    """The keys that are to be read of each episode in an HDF5 file."""

    keys: Keys
    text_keys: Keys  # those of `keys` that hold texts
    vectors: Keys  # the action's keys, then the state's
    singles: Keys  # the names of the datasets that hold one value, and so make tags
    instruction: str | None = None  # the label that the entry names as such
    has_final_observation: bool = False
    longer: Keys = ()  # the keys that have a row after the last action while the state has none
    skip: str | None = None  # the key that flags rows to drop


@dataclass(frozen=True)
class GroupRows(InOneFile):
    """Reads the columns of consecutive episodes in an HDF5 file, by their index among them."""

    episodes: tuple[tuple[str, Seat], ...] = field(hash=False)  # each one's group and seat
    wanted: WantedKeys
    digest: str  # of `episodes`, which would be slow to hash for each of them

    @classmethod
    def of(cls, file: str, episodes: Sequence[tuple[str, Seat]], wanted: WantedKeys) -> Self:
        return cls(file, tuple(episodes), wanted, key_of(episodes))

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "group rows", self.digest, *self.wanted

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Rows | BadEpisode]:
        path, above = root / self.file, dict[str, LabelGroup]()
        with naming(self.file), open_hdf5(path) as file:
            for name, covering, seats in self._runs(parts):
                try:
                    with naming(self.file), as_bad_episode(path):
                        results = self._rows(path, group_at(file, name), covering, seats, above)
                except BadEpisode as fault:
                    results = [fault] * len(seats)
                yield from results

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        with open_hdf5(root / self.file) as file:
            for name, covering, seats in self._runs(parts):
                arrays = []
                with suppress(BadEpisode), as_bad_episode(root / self.file):
                    group, number = group_at(file, name), seats[0].number
                    keys = names_under(group)
                    if number:  # the group holds other episodes too
                        own = filter(re.compile(rf"(?<!\d){number}\D*$").search, keys)
                        keys = [*own, *(with_number(key, number) for key in self.wanted.vectors)]
                    arrays = list(signals(group, keys, covering))
                for seat in seats:
                    yield identity_of(array[_within(covering, seat)] for array in arrays)

    def _runs(self, parts: Sequence[int]) -> Iterator[tuple[str, Stretch | None, list[Seat]]]:
        """Batches the requested episodes that lie in the same HDF5 arrays, to read those once.

        For each batch it yields the HDF5 group's path, the range of rows that covers all its
        episodes (None for whole arrays), and where each episode lies within the group.
        """
        episodes = (self.episodes[part] for part in parts)
        for (group, _), run in groupby(episodes, lambda pair: (pair[0], pair[1].number)):
            seats = [seat for _, seat in run]
            cut = sorted(seat.stretch for seat in seats if seat.stretch)
            yield group, cut[0]._replace(stop=cut[-1].stop) if cut else None, seats

    def _rows(
        self,
        path: Path,
        group: Any,
        covering: Stretch | None,
        seats: Sequence[Seat],
        above: dict[str, LabelGroup],
    ) -> list[Rows | BadEpisode]:
        """Returns the columns and tags of each episode that shares one HDF5 group's arrays.

        Each array is read once, and then sliced for each episode.
        """
        wanted, arrays, faults, skip = self.wanted, {}, {}, None
        for key in wanted.keys:
            read = texts if key in wanted.text_keys else numbers
            try:
                with naming(self.file), as_bad_episode(path):
                    values = read(group, with_number(key, seats[0].number), covering)
                arrays[key] = values[:-1] if key in wanted.longer and not covering else values
            except BadEpisode as fault:
                faults[key] = fault
        if wanted.skip:
            flags = numbers(group, wanted.skip)
            skip = np.asarray(flags.any(axis=tuple(range(1, flags.ndim))))
        near, results = places_near(group, above), list[Rows | BadEpisode]()
        for seat in seats:
            columns = {key: values[_within(covering, seat)] for key, values in arrays.items()}
            steps = next((len(columns[key]) for key in wanted.vectors if key in columns), 0)
            try:
                with naming(self.file):
                    labels = read_labels(near, seat, steps, wanted.singles, wanted.instruction)
            except BadEpisode as fault:
                labels = Rows({}, fault=fault)
            rows = labels._replace(
                columns={**columns, **labels.columns},
                faults={key: faults[key] for key in faults if key not in labels.columns},
                skip=skip,
                has_final_observation=wanted.has_final_observation and not covering,
            )
            results.append(rows)
        return results


def _within(covering: Stretch | None, seat: Seat) -> slice:
    """Returns an episode's slice of the HDF5 rows that were read for several episodes at once."""
    if not (covering and seat.stretch):
        return slice(None)
    return slice(seat.stretch.start - covering.start, seat.stretch.stop - covering.start)


@dataclass(frozen=True)
class StoredRows(InOneFile):
    """Reads some HDF5 arrays row by row in their stored types, filler rows and images included."""

    group: str
    keys: tuple[tuple[str, str], ...]  # each with the name that it is exported under

    def rows(self, root: Path) -> Iterator[Mapping[str, NDArray[Any]]]:
        with naming(self.file), open_hdf5(root / self.file) as file:
            group = group_at(file, self.group)
            columns = {name: dataset(group, key) for key, name in self.keys}
            if len({len(column) for column in columns.values()}) > 1:
                lengths = ", ".join(f"{key} {len(columns[name])}" for key, name in self.keys)
                raise BadEpisode(f"has keys of different lengths in '{self.group}': {lengths}")
            for values in zip(*map(each_row, columns.values()), strict=True):
                yield dict(zip(columns, map(np.asarray, values), strict=True))
