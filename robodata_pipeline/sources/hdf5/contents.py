"""Finds the columns and images of an HDF5 source by looking at some of its episodes."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import h5py

from robodata_pipeline.core import limits
from robodata_pipeline.core.columns import TEXT, Column
from robodata_pipeline.core.errors import BadEpisode, RobodataError, naming
from robodata_pipeline.sources.cameras import Unfit, judge_encoded, judge_shape
from robodata_pipeline.sources.hdf5.files import (
    check_rows,
    dataset,
    find,
    holds_numbers,
    holds_texts,
    key_among,
    names_under,
    open_hdf5,
    shape_of,
)
from robodata_pipeline.sources.hdf5.frames import first_encoded
from robodata_pipeline.sources.hdf5.images import holds_frames, unless_by_step, why_unread
from robodata_pipeline.sources.hdf5.numbered import keys_by_episode
from robodata_pipeline.sources.unread_images import IMAGE_FILES, SINGLE
from robodata_pipeline.sources.walk import natural, spread

_LINK = Unfit("is a link to another file or to itself, which is not followed")
_KEY_FOR_EACH = Unfit("has a key for each image, not one array with a row for each step")


class Spot(NamedTuple):
    """The HDF5 file and the group in which an episode lies."""

    file: str
    group: str = ""
    number: str = ""  # what its keys carry, where episodes share a group


@dataclass
class FoundArrays:
    """The arrays, texts and images that were found in a sample of an HDF5 source's episodes."""

    with_images: bool
    step_keys: Sequence[str] = ()  # the likely state and action, which have a row for each step
    texts: dict[str, bool] = field(default_factory=dict)  # whether its strings are UTF-8, by key
    singles: dict[str, None] = field(default_factory=dict)  # the names of datasets of one value
    numeric: dict[str, Column] = field(default_factory=dict)
    images: dict[str, Unfit | None] = field(default_factory=dict)  # keys with one in each row
    encoded: set[str] = field(default_factory=set)  # the images that are JPEG or the like
    rows: list[dict[str, int]] = field(default_factory=list)  # by episode, then by key
    unread: dict[str, Unfit] = field(default_factory=dict)  # images in any other form
    unless_by_step: dict[str, Unfit] = field(default_factory=dict)

    def add(self, group: Any, names: dict[str, str]) -> None:
        """Adds the types, shapes and lengths of one episode's HDF5 arrays to this inventory.

        `names` maps each key to the array's path in `group`.
        """
        self.rows.append({})
        for key in sorted(names, key=natural):
            try:
                found = find(group, names[key])
            except BadEpisode:
                self.unread |= {key: _LINK} if self.with_images else {}
                continue
            if not isinstance(found, h5py.Dataset) or found.shape is None:
                continue
            if found.shape in ((), (1,)):
                self.singles[key.rstrip("/_*").rpartition("/")[2]] = None
            if found.shape:
                self.rows[-1][key] = len(found)
                if found.dtype.kind in "fiub":
                    self.numeric.setdefault(key, Column(found.dtype.name, found.shape[1:]))
                elif key not in self.texts and holds_texts(found) and len(found):
                    self.texts[key] = _is_utf8(group, names[key])
            if self.with_images and key not in self.images:
                with suppress(BadEpisode):
                    self._look_for_images(group, names[key], key, found)

    def _look_for_images(self, group: Any, name: str, key: str, found: Any) -> None:
        if why := unless_by_step(key, found):
            self.unless_by_step.setdefault(key, why)
        if holds_frames(found):
            self.images[key] = None  # if it cannot be read, its episode will say why
            check_rows(dataset(group, name))
            if len(found):
                self.images[key] = judge_shape(key, shape_of(found)[1:], found.dtype.base)
            return
        if found.dtype == "uint8" or not holds_numbers(found):
            # Telling these takes a read, so they must pass the checks first.
            dataset(group, name)
            if found.ndim > 1 or (found.ndim and not holds_numbers(found)):
                check_rows(found)
            if image := first_encoded(found):
                self.images[key] = judge_encoded(image)
                self.encoded.add(key)
                return
        if key not in self.unread and (why := why_unread(key, found)):
            self.unread[key] = why

    def columns(self) -> dict[str, Column]:
        """Returns the type and shape of each HDF5 array of numbers or texts, by its key.

        Arrays of encoded images are left out.
        """
        columns = self.numeric | {key: Column(TEXT) for key in self.texts if self.texts[key]}
        return {key: column for key, column in columns.items() if key not in self.encoded}

    def unreadable_columns(self) -> dict[str, str]:
        """Returns, by key, why each unusable HDF5 array cannot be a column of the steps."""
        columns, reasons = self.columns(), {}
        for key in dict.fromkeys(key for rows in self.rows for key in rows):
            if key not in columns:
                reasons[key] = "holds neither numbers nor texts"
            elif math.prod(columns[key].shape) > limits.DIMENSIONS:
                reasons[key] = f"has over {limits.DIMENSIONS:,} values in a row"
            elif not self._is_by_step(key):
                reasons[key] = "has no row for each step"
        return reasons

    def _lengths(self, key: str) -> list[tuple[int, int]]:
        """Returns (rows of one HDF5 array, steps of the episode) for each sampled episode.

        Episodes that lack the array are left out.
        """
        step_key = key_among(self.step_keys, self.numeric) or ""
        return [(rows[key], rows.get(step_key, 0)) for rows in self.rows if key in rows]

    def _is_by_step(self, key: str) -> bool:
        return any(abs(own - steps) <= 1 for own, steps in self._lengths(key))

    def cameras(self) -> dict[str, Unfit | None]:
        """Returns the HDF5 arrays that look like images, each with any reason not to use it."""
        found = self._unread() | self.images
        for key in (*self.images, *self.unless_by_step):
            lengths = self._lengths(key)
            if key in self.unless_by_step and key not in self.unread and not self._is_by_step(key):
                found[key] = self.unless_by_step[key]
            elif key in self.images and key.startswith("next_obs/"):
                found[key] = Unfit("repeats the observations a step later", can_be_chosen=True)
            elif (
                key in self.images
                and lengths
                and all(own == 1 and steps > 2 for own, steps in lengths)
            ):
                found[key] = SINGLE
        return {key: found[key] for key in sorted(found, key=natural)}

    def _unread(self) -> dict[str, Unfit | None]:
        """Returns the HDF5 images that cannot be cameras, with "top/0", "top/1"... as "top/*"."""
        found: dict[str, Unfit | None] = {}
        for key, why in self.unread.items():
            series = (
                re.sub(r"[0-9]+(?=(\.\w+)?$)", "*", key) if why in (SINGLE, IMAGE_FILES) else key
            )
            found[series] = _KEY_FOR_EACH if series in found else why
        return found


def _is_utf8(group: Any, name: str) -> bool:
    """Tells whether an HDF5 dataset of strings begins with UTF-8 text, and not with other bytes."""
    with suppress(BadEpisode, UnicodeError):
        found = dataset(group, name)
        check_rows(found)
        return "\0" not in found[(0,) * found.ndim].decode()
    return False


def look_at(
    root: Path,
    spots: Sequence[Spot],
    with_images: bool,
    step_keys: Sequence[str],
    faults: Sequence[str] = (),
    starred: Sequence[str] = (),
    unusual: Sequence[Spot] = (),
) -> FoundArrays:
    """Returns the arrays and images that an HDF5 dataset has, judged by a few episodes.

    Raises RobodataError if none can be read, quoting the first error, which may be one of the
    earlier `faults`. `starred` are keys like "actions_*", where the star is an episode's number.
    `unusual` episodes have extra keys, so they are searched for images even if not in the sample.
    """
    contents, faults, usual = FoundArrays(with_images, step_keys), list(faults), spread(spots)

    def add(to: FoundArrays, spot: Spot) -> None:
        try:
            with naming(spot.file), open_hdf5(root / spot.file) as opened:
                if isinstance(group := find(opened, spot.group), h5py.Group):
                    to.add(group, keys_by_episode(names_under(group), starred).get(spot.number, {}))
        except BadEpisode as fault:
            faults.append(str(fault))

    for spot in usual:
        add(contents, spot)
    if not contents.numeric:
        cause = faults[0] if faults else "its groups hold no arrays"
        raise RobodataError(f"no episode can be read: {cause}. Check the files and the settings.")
    for spot in (spot for spot in unusual if with_images and spot not in usual):
        add(rare := FoundArrays(with_images), spot)
        # As a camera, it would make all the episodes bad that lack it.
        few = Unfit(f"is in only some episodes, as in {spot.file}", can_be_chosen=True)
        contents.images |= {
            k: why or few for k, why in rare.images.items() if k not in contents.images
        }
        contents.encoded |= rare.encoded
        contents.unread = rare.unread | contents.unread
    return contents
