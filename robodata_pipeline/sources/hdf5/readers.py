"""The steps and pictures of one episode's group."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.episode import Picture, Steps, Videos
from robodata_pipeline.errors import BadEpisode, naming
from robodata_pipeline.sources.arrays import as_text, steps_from
from robodata_pipeline.sources.footage import InOneFile
from robodata_pipeline.sources.hdf5.files import dataset, each_row, find, numbers, open_hdf5


@dataclass(frozen=True)
class _InGroup(InOneFile):
    group: str

    def _group_in(self, file: Any) -> Any:
        group = find(file, self.group)
        if group is None:
            raise BadEpisode(f"has no group '{self.group}'")
        return group


@dataclass(frozen=True)
class Hdf5Table(_InGroup):
    state: tuple[str, ...]
    action: tuple[str, ...]
    instruction: str | None = None  # a key, or an attribute of the group or the file
    needs_instruction: bool = False
    skip: str | None = None  # the key that flags rows to drop

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Steps | BadEpisode]:
        result: Steps | BadEpisode
        try:
            with naming(self.file), open_hdf5(root / self.file) as file:
                group = self._group_in(file)
                state, action, skip = (
                    {key: numbers(group, key) for key in keys if key}
                    for keys in (self.state, self.action, [self.skip])
                )
                result = steps_from(state, action, self._texts(group), skip)
        except BadEpisode as fault:
            result = fault
        yield from [result] * len(parts)

    def _texts(self, group: Any) -> list[str]:
        if not self.instruction:
            return []
        holders = [one for one in (group, group.file) if self.instruction in one.attrs]
        if holders:
            values = np.ravel(holders[0].attrs[self.instruction]).tolist()
        elif self.needs_instruction:
            found = dataset(group, self.instruction)
            values = [*each_row(found)] if found.ndim else [found[()]]
        else:
            return []
        if not all(isinstance(value, str | bytes) for value in values):
            raise BadEpisode(f"should have text in '{self.instruction}'")
        return [as_text(value) for value in values]


@dataclass(frozen=True)
class ImageRows(_InGroup):
    """A reel of raw RGB frames, or of encoded ones that may be padded with zeros."""

    key: str
    swap_red_blue: bool
    orientation: str  # "stored", "flip" or "rotate_180"

    def pictures(self, root: Path, videos: Videos) -> Iterator[tuple[float, Picture]]:
        with open_hdf5(root / self.file) as file:
            found = dataset(self._group_in(file), self.key)
            if not holds_images(found):
                raise BadEpisode(f"holds no RGB images in '{self.key}'")
            for row in each_row(found):
                yield math.nan, self._corrected(row if found.ndim == 4 else _encoded(row))

    def _corrected(self, picture: Any) -> Picture:
        if picture is None or (self.orientation == "stored" and not self.swap_red_blue):
            return picture
        if isinstance(picture, bytes):
            from robodata_pipeline.pixels import to_pixels

            picture = to_pixels(picture, None)
        down = 1 if self.orientation == "stored" else -1
        across = -1 if self.orientation == "rotate_180" else 1
        return picture[::down, ::across, :: -1 if self.swap_red_blue else 1]


def _encoded(row: Any) -> bytes | None:
    return (row if isinstance(row, bytes) else row.tobytes()).rstrip(b"\0") or None


def holds_images(found: Any) -> bool:
    if found.ndim == 4:
        return bool(found.dtype == np.uint8 and found.shape[3] == 3)
    padded, ragged = (
        (found.ndim, found.dtype) == (2, np.uint8),
        found.ndim == 1 and found.dtype.kind in "OS",
    )
    if not (padded or ragged) or not found.size:
        return False
    start = _encoded(found[0, :4] if padded else found[0]) or b""
    return start.startswith((b"\xff\xd8\xff", b"\x89PNG"))


@dataclass(frozen=True)
class StoredRows(_InGroup):
    """Some keys, row by row, in the types that they are stored in."""

    keys: tuple[tuple[str, str], ...]  # each with the name that it is exported under

    def rows(self, root: Path) -> Iterator[Mapping[str, NDArray[Any]]]:
        with naming(self.file), open_hdf5(root / self.file) as file:
            group = self._group_in(file)
            columns = {name: dataset(group, key) for key, name in self.keys}
            if len({len(column) for column in columns.values()}) > 1:
                lengths = ", ".join(f"{key} {len(columns[name])}" for key, name in self.keys)
                raise BadEpisode(f"has keys of different lengths in '{self.group}': {lengths}")
            for values in zip(*map(each_row, columns.values()), strict=True):
                yield dict(zip(columns, map(np.asarray, values), strict=True))
