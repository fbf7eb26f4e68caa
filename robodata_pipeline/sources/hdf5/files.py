"""Opens HDF5 files from strangers: none may lead out of itself, or claim data that it lacks."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import h5py
from numpy.typing import NDArray

from robodata_pipeline.core import limits
from robodata_pipeline.core.damage import raise_if_passing, why_unreadable
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.identity import is_signal
from robodata_pipeline.sources.hdf5.chunks import read_rows
from robodata_pipeline.sources.walk import natural

_MOST_SOFT_LINKS = 16
_BLOCK_BYTES = 16 << 20


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """Turns damage, met on opening or on reading, into a BadEpisode that follows a file name."""
    try:
        # Locks fail on read-only and network disks, and a change is noticed anyway.
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except FileNotFoundError:
        raise BadEpisode("is missing") from None
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise_if_passing(error, path)
        raise BadEpisode(why_unreadable(path, "HDF5")) from None


def find(group: Any, path: str, links_left: int = _MOST_SOFT_LINKS) -> Any:
    """The group or dataset at `path`, or None. h5py itself would follow a link to any file."""
    found = group.file if path.startswith("/") else group
    for name in (name for name in path.split("/") if name not in ("", ".")):
        link = found.get(name, getlink=True) if isinstance(found, h5py.Group) else None
        if link is None:
            return None
        if isinstance(link, h5py.HardLink):
            found = found[name]
        elif isinstance(link, h5py.SoftLink) and links_left:
            found = find(found, link.path, links_left - 1)
        else:
            raise BadEpisode(f"has a link that leads out of it, or in circles, at '{path}'")
    return found


def child(group: Any, path: str) -> Any:
    """As `find`, for a search in which a link that leads out of the file is just no match."""
    with suppress(BadEpisode):
        first = path.partition("/")[0]  # asking for its link is quick, and most searches fail
        return find(group, path) if not first or group.id.links.exists(first.encode()) else None
    return None


def names_under(group: Any) -> list[str]:
    """The paths of all that a group holds, at any depth."""
    names: list[str | bytes] = []
    group.visit_links(names.append)
    return [name for name in names if isinstance(name, str)]


def shape_of(found: Any) -> tuple[int, ...]:
    """As it is read: a dataset's type can be an array itself."""
    return (*found.shape, *found.dtype.shape)


def holds_numbers(found: Any) -> bool:
    return found.dtype.base.kind in "fiub"


def dataset(group: Any, key: str) -> Any:
    found = find(group, key)
    name = f"{group.name}/{key}".lstrip("/")
    if not isinstance(found, h5py.Dataset) or found.shape is None:
        raise BadEpisode(f"has no key '{name}'")
    if found.is_virtual or found.external:
        raise BadEpisode(f"keeps '{name}' in other files, which are not followed")
    if not _is_written(found):
        raise BadEpisode(f"declares '{name}' but holds only a part of it: recording broke off")
    return found


def _is_written(found: Any) -> bool:
    """What was never written reads as zeros, without any error."""
    if not found.size:
        return True
    if not found.chunks:
        return bool(found.id.get_storage_size())
    sides = zip(found.shape, found.chunks, strict=True)
    return bool(found.id.get_num_chunks() >= math.prod(-(-side // chunk) for side, chunk in sides))


def numbers(group: Any, key: str) -> NDArray[Any]:
    found = dataset(group, key)
    if found.dtype.kind not in "fiub" or not found.ndim:
        raise BadEpisode(f"should have numbers for each step in '{key}'")
    check_rows(found)
    if (width := math.prod(found.shape[1:])) > limits.DIMENSIONS:
        raise BadEpisode(f"has {width:,} dimensions in '{key}'; the limit is {limits.DIMENSIONS:,}")
    if found.size > limits.ARRAY_VALUES:
        raise BadEpisode(
            f"has {found.size:,} values in '{key}'; the limit is {limits.ARRAY_VALUES:,}"
        )
    values: NDArray[Any] = found[()]
    return values


def signals(group: Any, keys: Iterable[str]) -> Iterator[NDArray[Any]]:
    """The values of those keys that hold a number or a vector for each step."""
    for key in keys:
        with suppress(BadEpisode):  # only a key that is chosen can make an episode bad
            found = find(group, key)
            shape = found.shape if isinstance(found, h5py.Dataset) else None
            if shape and is_signal(found.dtype.name, shape[1:]):
                yield numbers(group, key)


def check_rows(found: Any) -> None:
    shape = shape_of(found)
    if len(found) > limits.EPISODE_STEPS or math.prod(shape[1:]) > 3 * limits.IMAGE_SIDE**2:
        raise BadEpisode(f"has the shape {shape} at '{found.name}', which is over the limit")


def each_row(found: Any) -> Iterator[Any]:
    """Reads whole chunks at a time, so that none is decompressed twice."""
    check_rows(found)
    row_bytes = max(math.prod(found.shape[1:]) * found.dtype.itemsize, 1)
    if found.dtype.kind == "O":  # rows of any length, such as JPEGs
        row_bytes = 1 << 20
    together = found.chunks[0] if found.compression else 1
    rows = together * max(_BLOCK_BYTES // (together * row_bytes), 1)
    rows = min(rows, max(limits.ARRAY_VALUES // row_bytes, 1))
    for first in range(0, len(found), rows):
        yield from read_rows(found, first, first + rows)


def matching_groups(file: Any, pattern: str) -> list[str]:
    """The paths of the groups that match a pattern like "data/demo_*", in counting order."""
    paths = [""]
    for part in filter(None, pattern.split("/")):
        paths = [
            f"{path}/{name}".lstrip("/")
            for path in paths
            if isinstance(group := find(file, path), h5py.Group)
            for name in sorted(group, key=natural)
            if fnmatchcase(name, part)
        ]
    return [path for path in paths if not isinstance(find(file, path), h5py.Dataset)]
