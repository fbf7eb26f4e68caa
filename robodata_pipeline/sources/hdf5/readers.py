"""Reads the columns and tags of the episodes in one HDF5 group."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.errors import BadEpisode, naming
from robodata_pipeline.core.identity import UNKNOWN, identity_of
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
from robodata_pipeline.sources.hdf5.places import Seat, places_near
from robodata_pipeline.sources.hdf5.tags import read_labels
from robodata_pipeline.sources.tracks import InOneFile


@dataclass(frozen=True)
class GroupRows(InOneFile):
    """A `RowReader` of one group. It has one part, unless episodes lie end to end in it."""

    group: str
    seat: Seat  # of part 0
    keys: Keys
    text_keys: Keys = ()  # those of `keys` that hold texts
    vectors: Keys = ()  # the action's keys, then the state's
    instruction: str | None = None  # the label that the entry names as such
    has_final_observation: bool = False
    longer: Keys = ()  # the keys that have a row after the last action while the state has none
    skip: str | None = None  # the key that flags rows to drop
    edges: tuple[int, ...] = ()  # part N has the rows from edge N to edge N + 1

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "group rows", *list(vars(self).values())[1:]

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Rows | BadEpisode]:
        results: list[Rows | BadEpisode]
        try:
            with naming(self.file), open_hdf5(root / self.file) as file:
                results = [*self._rows(root / self.file, group_at(file, self.group), parts)]
        except BadEpisode as fault:
            results = [fault] * len(parts)
        return iter(results)

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        with suppress(BadEpisode), open_hdf5(root / self.file) as file:
            group, number = group_at(file, self.group), self.seat.number
            keys = names_under(group)
            if number:  # the group holds other episodes too
                own = filter(re.compile(rf"(?<!\d){number}\D*$").search, keys)
                keys = [*own, *(with_number(key, number) for key in self.vectors)]
            covering, slices = self._stretches(parts)
            arrays = list(signals(group, keys, covering))
            return iter([identity_of(array[rows] for array in arrays) for rows in slices])
        return iter([UNKNOWN] * len(parts))

    def _stretches(self, parts: Sequence[int]) -> tuple[Stretch | None, list[slice]]:
        """Returns the rows that cover these parts, and where each part lies within those."""
        if not self.seat.stretch:
            return None, [slice(None)] * len(parts)
        start, stop = self.edges[min(parts)], self.edges[max(parts) + 1]
        slices = [slice(self.edges[part] - start, self.edges[part + 1] - start) for part in parts]
        return self.seat.stretch._replace(start=start, stop=stop), slices

    def _seat_of(self, part: int) -> Seat:
        if not self.seat.stretch:
            return self.seat
        stretch = self.seat.stretch._replace(start=self.edges[part], stop=self.edges[part + 1])
        return self.seat._replace(position=self.seat.position + part, stretch=stretch)

    def _rows(self, path: Path, group: Any, parts: Sequence[int]) -> Iterator[Rows]:
        covering, slices = self._stretches(parts)
        arrays, faults = {}, {}
        for key in self.keys:
            read = texts if key in self.text_keys else numbers
            try:
                with naming(self.file), as_bad_episode(path):
                    values = read(group, with_number(key, self.seat.number), covering)
                arrays[key] = values[:-1] if key in self.longer else values
            except BadEpisode as fault:
                faults[key] = fault
        skip = None
        if self.skip:
            flags = numbers(group, self.skip)
            skip = flags.any(axis=tuple(range(1, flags.ndim)))
        near = places_near(group, {})
        for part, rows in zip(parts, slices, strict=True):
            columns = {key: values[rows] for key, values in arrays.items()}
            steps = next((len(columns[key]) for key in self.vectors if key in columns), 0)
            try:
                with naming(self.file):
                    labels = read_labels(near, self._seat_of(part), steps, self.instruction)
            except BadEpisode as fault:
                labels = Rows({}, fault=fault)
            yield labels._replace(
                columns={**columns, **labels.columns},
                faults={key: faults[key] for key in faults if key not in labels.columns},
                skip=skip,
                has_final_observation=self.has_final_observation,
            )


@dataclass(frozen=True)
class StoredRows(InOneFile):
    """Reads some keys row by row, filler and images included, in their stored types."""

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
