"""What the episodes of an HDF5 source hold, from a look at some of them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import h5py

from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import BadEpisode, RobodataError, naming
from robodata_pipeline.sources.cameras import Unfit, judge_arrays, judge_encoded
from robodata_pipeline.sources.hdf5.files import check_rows, dataset, find, open_hdf5
from robodata_pipeline.sources.hdf5.readers import first_encoded
from robodata_pipeline.sources.image_arrays import is_image
from robodata_pipeline.sources.walk import natural

# More than one, so that a key which the first lacks makes that episode bad, not the settings.
EPISODES_LOOKED_AT = 16

_SINGLE = Unfit("is a single image, not one for each step")
_FLAT = Unfit("has flat rows of bytes, and nothing gives their height and width")
_VIDEO = Unfit("is a whole video file inside HDF5, which is not read")


class Spot(NamedTuple):
    """Where an episode lies."""

    file: str
    group: str = ""
    number: str = ""  # what ends its keys, where episodes share a group


@dataclass
class Contents:
    with_images: bool
    numeric: dict[str, tuple[str, tuple[int, ...]]] = field(default_factory=dict)  # type, shape
    images: dict[str, Unfit | None] = field(default_factory=dict)
    encoded: set[str] = field(default_factory=set)  # the images that are JPEG or the like
    rows: list[dict[str, int]] = field(default_factory=list)  # by episode, then by key

    def add(self, group: Any, number: str) -> None:
        names: list[str | bytes] = []
        group.visit_links(names.append)
        self.rows.append({})
        for name in sorted((name for name in names if isinstance(name, str)), key=natural):
            key = starred(name, number) if number else name
            with suppress(BadEpisode):
                if key and isinstance(found := find(group, name), h5py.Dataset) and found.shape:
                    self.rows[-1][key] = len(found)
                    if found.dtype.kind in "fiub":
                        self.numeric.setdefault(key, (found.dtype.name, found.shape[1:]))
                    if self.with_images and key not in self.images:
                        self._look_for_images(group, name, key, found)

    def _look_for_images(self, group: Any, name: str, key: str, found: Any) -> None:
        dtype, is_numeric = found.dtype.name, found.dtype.kind in "fiub"
        if is_numeric and is_image(found.shape[1:], dtype) and not _is_one_image(found):
            self.images[key] = None  # if it cannot be read, its episode will say why
            check_rows(dataset(group, name))
            some = dict.fromkeys([0, len(found) // 2, len(found) - 1] if len(found) else [])
            self.images[key] = judge_arrays(key, [found[at] for at in some]) if some else None
        elif _is_one_image(found):
            self.images[re.sub(r"[0-9]+$", "*", key)] = _SINGLE
        elif dtype == "uint8" or not is_numeric:
            # Telling these takes a read, so they must pass the checks first.
            check_rows(dataset(group, name))
            if image := first_encoded(found):
                self.images[key] = judge_encoded(image)
                self.encoded.add(key)
            elif dtype == "uint8" and found.ndim == 1 and found[4:8].tobytes() == b"ftyp":
                self.images[key] = _VIDEO
            elif dtype == "uint8" and found.ndim == 2 and found.shape[1] > limits.DIMENSIONS:
                self.images[key] = _FLAT

    def mostly(self, key: str, extra_rows: int, than: str) -> bool:
        """Whether `key` has that many rows more than another in most episodes."""
        both = [rows[key] - rows[than] for rows in self.rows if key in rows and than in rows]
        return 2 * both.count(extra_rows) > len(both)

    def cameras(self, state: Sequence[str], action: Sequence[str]) -> dict[str, Unfit | None]:
        found = {key: why for key, why in self.images.items() if key not in (*state, *action)}
        for key in found:
            lengths = [(rows[key], rows.get(state[0], 0)) for rows in self.rows if key in rows]
            if key.startswith("next_obs/"):
                found[key] = Unfit("repeats the observations a step later", can_be_chosen=True)
            elif lengths and all(own == 1 and steps > 2 for own, steps in lengths):
                found[key] = _SINGLE
        return dict(sorted(found.items(), key=lambda item: natural(item[0])))


def _is_one_image(found: Any) -> bool:
    return bool(
        found.dtype.name == "uint8"
        and found.ndim == 3
        and found.shape[2] in (3, 4)
        and is_image(found.shape, "")
    )


def starred(key: str, number: str) -> str | None:
    """`key` with a star for this episode's number at its end. None for another episode's key."""
    stem = key.rstrip("0123456789")
    return key if stem == key else f"{stem}*" if key == stem + number else None


def look_at(
    root: Path, spots: Sequence[Spot], with_images: bool, faults: Sequence[str] = ()
) -> Contents:
    """`faults` says why other episodes were not listed."""
    contents, faults = Contents(with_images), list(faults)
    for file, path, number in spots[:: max(len(spots) // EPISODES_LOOKED_AT, 1)]:
        try:
            with naming(file), open_hdf5(root / file) as opened:
                if isinstance(group := find(opened, path), h5py.Group):
                    contents.add(group, number)
        except BadEpisode as fault:
            faults.append(str(fault))
    if not contents.numeric:
        cause = faults[0] if faults else "its groups hold no arrays"
        raise RobodataError(f"no episode can be read: {cause}. Check the files and the settings.")
    return contents
