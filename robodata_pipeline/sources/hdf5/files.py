"""Opens HDF5 files from strangers: none may lead out of itself, or claim data that it lacks."""

import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core import limits
from robodata_pipeline.core.damage import raise_if_passing, why_unreadable
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.identity import is_signal
from robodata_pipeline.sources.hdf5.chunks import read_rows
from robodata_pipeline.sources.walk import natural
from robodata_pipeline.storage.lazy_path import remote_file

_MOST_SOFT_LINKS = 16
_BLOCK_BYTES = 16 << 20


class Stretch(NamedTuple):
    """A range of rows in HDF5 arrays that hold several episodes end to end."""

    start: int
    stop: int
    table_rows: int  # how many each of those arrays has


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """Opens an HDF5 file for reading. Damage, met now or later, is raised as a BadEpisode."""
    # Locks fail on read-only and network disks, and a change is noticed anyway.
    with as_bad_episode(path), h5py.File(remote_file(path) or path, "r", locking=False) as file:
        yield file


@contextmanager
def as_bad_episode(path: Path) -> Iterator[None]:
    """Turns h5py's errors about a missing or damaged file into a BadEpisode.

    The message is a phrase like "is missing", for the caller to prefix with the file's name.
    """
    try:
        yield
    except FileNotFoundError:
        raise BadEpisode("is missing") from None
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise_if_passing(error, path)
        raise BadEpisode(why_unreadable(path, "HDF5")) from None


def find(group: Any, path: str, links_left: int = _MOST_SOFT_LINKS) -> Any:
    """Returns the HDF5 group or dataset at `path`, or None if there is none.

    Unlike h5py, it raises BadEpisode at a link to another file instead of following it.
    """
    found = group.file if path.startswith("/") else group
    for name in (name for name in path.split("/") if name not in ("", ".")):
        key = name.encode()
        if not isinstance(found, h5py.Group) or not found.id.links.exists(key):
            return None
        kind = found.id.links.get_info(key).type
        if kind == h5py.h5l.TYPE_HARD:
            found = found[name]
        elif kind == h5py.h5l.TYPE_SOFT and links_left:
            found = find(found, found.get(name, getlink=True).path, links_left - 1)
        else:
            raise BadEpisode(f"has a link that leads out of it, or in circles, at '{path}'")
    return found


def child(group: Any, path: str) -> Any:
    """Returns the HDF5 group or dataset at `path`, or None if absent or linked to another file."""
    with suppress(BadEpisode):
        return find(group, path)
    return None


def group_at(file: Any, path: str) -> Any:
    """Returns the HDF5 group at `path`, or raises BadEpisode."""
    if (group := find(file, path)) is None:
        raise BadEpisode(f"has no group '{path}'")
    return group


def key_among(wanted: Iterable[str], keys: Collection[str]) -> str | None:
    """Returns the first of the `wanted` keys that is in `keys`, or None.

    If none is there exactly, a nested key will do, such as "obs/actions" for "actions".
    """
    wanted = list(wanted)
    endings = (key for end in wanted for key in keys if key.endswith(f"/{end}"))
    return next((key for key in wanted if key in keys), None) or next(endings, None)


def names_under(group: Any) -> list[str]:
    """Lists the paths of everything in an HDF5 group, at any depth."""
    names: list[str | bytes] = []
    group.visit_links(names.append)
    return [name for name in names if isinstance(name, str)]


def shape_of(found: Any) -> tuple[int, ...]:
    """Returns an HDF5 dataset's shape as it is read, since its type can be an array itself."""
    return (*found.shape, *found.dtype.shape)


def holds_numbers(found: Any) -> bool:
    return found.dtype.base.kind in "fiub"


def dataset(group: Any, key: str, is_whole: bool = False) -> Any:
    """Returns the HDF5 dataset at `key`, or raises BadEpisode if it is missing or unsafe to read.

    `is_whole` skips the check for unwritten parts, for callers that have already made it.
    """
    found = find(group, key)
    if not isinstance(found, h5py.Dataset) or found.shape is None:
        name = f"{group.name}/{key}".lstrip("/")
        raise BadEpisode(f"has no key '{name}'")
    _check_safe(found, is_whole)
    return found


def _check_safe(found: Any, is_whole: bool) -> None:
    if found.is_virtual or found.external:
        raise BadEpisode(f"keeps '{found.name[1:]}' in other files, which are not followed")
    if not is_whole:
        check_written(found)


def check_written(found: Any) -> None:
    """Raises BadEpisode if part of an HDF5 dataset was never written, which would read as zeros."""
    if not (_is_written(found) or found.is_virtual or found.external):
        raise BadEpisode(
            f"declares '{found.name[1:]}' but holds only a part of it: recording broke off"
        )


def _is_written(found: Any) -> bool:
    if not found.size:
        return True
    if not found.chunks:
        return bool(found.id.get_storage_size())
    sides = zip(found.shape, found.chunks, strict=True)
    return bool(found.id.get_num_chunks() >= math.prod(-(-side // chunk) for side, chunk in sides))


def rows_in(found: Any, key: str, stretch: Stretch | None) -> slice | None:
    """Returns an episode's slice of a shared HDF5 dataset, after checking the dataset's length."""
    if stretch and found.shape[:1] != (stretch.table_rows,):
        raise BadEpisode(
            f"has {math.prod(found.shape[:1]):,} rows of '{key}', "
            f"but its episodes have {stretch.table_rows:,}"
        )
    return slice(stretch.start, stretch.stop) if stretch else None


def numbers(group: Any, key: str, stretch: Stretch | None = None) -> NDArray[Any]:
    """Reads an HDF5 dataset of numbers that has a row for each step, or a range of its rows."""
    found = dataset(group, key, is_whole=bool(stretch))
    if found.dtype.kind not in "fiub" or not found.ndim:
        raise BadEpisode(f"should have numbers for each step in '{key}'")
    return _read_numbers(found, key, rows_in(found, key, stretch))


def _read_numbers(found: Any, key: str, rows: slice | None) -> NDArray[Any]:
    check_rows(found, rows)
    if (width := math.prod(found.shape[1:])) > limits.DIMENSIONS:
        raise BadEpisode(f"has {width:,} dimensions in '{key}'; the limit is {limits.DIMENSIONS:,}")
    if (size := width * _count(found, rows)) > limits.ARRAY_VALUES:
        raise BadEpisode(f"has {size:,} values in '{key}'; the limit is {limits.ARRAY_VALUES:,}")
    values: NDArray[Any] = found[rows or ()]
    return values


def holds_texts(found: Any) -> bool:
    """Tells whether an HDF5 dataset has one string in each row."""
    is_string = h5py.check_string_dtype(found.dtype) is not None
    return is_string and found.ndim > 0 and found.size == len(found)


def texts(group: Any, key: str, stretch: Stretch | None = None) -> NDArray[Any]:
    """Reads an HDF5 dataset that has a text for each step, or a range of its rows, as `str`."""
    found = dataset(group, key, is_whole=bool(stretch))
    if holds_texts(found):
        with suppress(UnicodeError):
            stored = stored_values(found, rows_in(found, key, stretch), is_whole=True)
            return np.array([value.decode() for value in stored.ravel()], object)
    raise BadEpisode(f"should have a UTF-8 text for each step in '{key}'")


def stored_values(found: Any, rows: slice | None, is_whole: bool = False) -> NDArray[Any]:
    """Reads an HDF5 dataset of any type and shape, or some rows of it."""
    _check_safe(found, is_whole)
    if not found.ndim:
        return np.asarray(found[()])
    if holds_numbers(found):
        return _read_numbers(found, found.name[1:], rows)
    return np.array([*each_row(found, rows)], object)


def signals(group: Any, keys: Iterable[str], stretch: Stretch | None) -> Iterator[NDArray[Any]]:
    """Yields those of an HDF5 group's arrays that hold a number or a vector for each step."""
    for key in keys:
        with suppress(BadEpisode):  # only a key that is chosen can make an episode bad
            found = find(group, key)
            shape = found.shape if isinstance(found, h5py.Dataset) else None
            if shape and is_signal(found.dtype.name, shape[1:]):
                yield numbers(group, key, stretch)


def _count(found: Any, rows: slice | None) -> int:
    return int(rows.stop - rows.start) if rows else len(found)


def check_rows(found: Any, rows: slice | None = None) -> None:
    """Raises BadEpisode if an HDF5 dataset has too many rows to read, or too large ones."""
    shape = shape_of(found)
    if (
        _count(found, rows) > limits.EPISODE_STEPS
        or math.prod(shape[1:]) > 3 * limits.IMAGE_SIDE**2
    ):
        raise BadEpisode(f"has the shape {shape} at '{found.name}', which is over the limit")


def each_row(found: Any, wanted: slice | None = None) -> Iterator[Any]:
    """Yields an HDF5 dataset's rows, reading whole chunks so that none is decompressed twice."""
    check_rows(found, wanted)
    row_bytes = max(math.prod(found.shape[1:]) * found.dtype.itemsize, 1)
    if found.dtype.kind == "O":  # rows of any length, such as JPEGs
        row_bytes = 1 << 20
    together = found.chunks[0] if found.compression else 1
    rows = together * max(_BLOCK_BYTES // (together * row_bytes), 1)
    rows = min(rows, max(limits.ARRAY_VALUES // row_bytes, 1))
    start, stop, _ = (wanted or slice(None)).indices(len(found))
    for first in range(start - start % rows, stop, rows):
        yield from read_rows(found, max(first, start), min(first + rows, stop))


def matching_groups(file: Any, pattern: str) -> list[str]:
    """Lists the HDF5 groups that match a pattern like "data/demo_*", with 2 before 10."""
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
