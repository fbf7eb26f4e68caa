"""Reads a Zarr array a few chunks at a time.

The chunks' files are read here, and the library only decodes them. Left to itself it takes a
missing file for zeros, and Blosc makes up the end of a truncated one.
"""

import itertools
import json
import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numcodecs.blosc
import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.buffer import default_buffer_prototype

from robodata_pipeline.core import limits
from robodata_pipeline.core.damage import raise_if_passing
from robodata_pipeline.core.errors import BadEpisode, missing_extra
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.sources.replay_buffer.layout import METADATA
from robodata_pipeline.sources.replay_buffer.store import Store

# Else Blosc makes a lock that only its own threads need, and that Python reports as leaked by
# every worker.
numcodecs.blosc._MUTEX_IS_INIT = True

# Not every codec is safe on a stranger's file: `pickle` runs code.
_CODECS = re.compile(
    r"blosc|zstd|lz4|zlib|gzip|bz2|lzma|delta|shuffle|quantize|bitround|fixedscaleoffset|astype"
    r"|packbits|crc32c?|adler32|fletcher32|imagecodecs_(jpeg\w*|png|webp|avif|qoi)"
)


@dataclass(frozen=True)
class ZarrArray:
    """A small, picklable handle for reading one Zarr array.

    Its errors are phrases like "lacks a chunk", for the caller to prefix with the file's name.
    """

    store: Store
    key: str  # such as "data/action"
    may_fill: bool  # whether a chunk without a file holds the fill value
    metadata: tuple[str, bytes] = field(compare=False)  # its file's name and content
    shape: tuple[int, ...]
    chunk: tuple[int, ...]  # the shape of what one file holds
    dtype: str
    name_format: str  # of a chunk's file
    is_blosc: bool
    encoding: str  # a key of all that decoding depends on, which appending rows leaves alone

    @classmethod
    def open(cls, root: Path, store: Store, key: str, may_fill: bool) -> "ZarrArray | None":
        """Reads an array's metadata. Returns None for a group, or for anything but numbers."""
        for file in METADATA:
            if (content := store.read(root, f"{key}/{file}")) is not None:
                break
        else:
            raise BadEpisode(f"lacks {key}/{METADATA[0]}, which a copy with `*` leaves behind")
        try:
            described = json.loads(content)
            if described.get("node_type") == "group" or described.get("dtype") == "|O":
                return None
            codecs = _checked_codecs(key, described)
            array = _in_memory({file: content})
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise BadEpisode(f"has a {key}/{file} that cannot be read ({error})") from None
        if array.dtype.kind not in "biuf" or not array.shape:
            return None
        chunk = tuple(array.shards or array.chunks)
        if not 0 < chunk[0] * math.prod(array.shape[1:]) <= limits.CHUNK_VALUES or 0 in chunk:
            raise BadEpisode(
                f"has '{key}' in chunks of {list(chunk)}; 1 to {limits.CHUNK_VALUES:,} values are "
                "allowed"
            )
        return cls(
            store,
            key,
            may_fill,
            (file, content),
            tuple(array.shape),
            chunk,
            array.dtype.name,
            array.metadata.encode_chunk_key((0,) * array.ndim).replace("0", "{}"),
            codecs[-1:] == ["blosc"],
            key_of(described | {"shape": array.shape[1:], "attributes": None}, may_fill),
        )

    def __len__(self) -> int:
        return self.shape[0]

    def widened(self, rows: range) -> range:
        """Widens a range of a Zarr array's rows to the edges of the chunks that hold them."""
        size = self.chunk[0]
        return range(rows.start // size * size, min(-(-rows.stop // size) * size, len(self)))

    def names(self, rows: range) -> Iterator[str]:
        """Yields the names, within a Zarr store, of the chunk files that hold these rows."""
        first = range(rows.start // self.chunk[0], -(-rows.stop // self.chunk[0]))
        sides = zip(self.shape[1:], self.chunk[1:], strict=True)
        for place in itertools.product(first, *(range(-(-side // size)) for side, size in sides)):
            yield f"{self.key}/{self.name_format.format(*place)}"

    def check_reaches(self, rows: range) -> None:
        """Raises BadEpisode unless a Zarr array has all these rows, and they can be an episode."""
        check_length(rows)
        if len(self) < rows.stop:
            raise BadEpisode(f"ends at row {rows.stop:,}, but {self.key} has {len(self):,}")

    def read(self, root: Path, rows: range) -> NDArray[Any]:
        """Decodes some rows of a Zarr array. A missing or damaged chunk raises BadEpisode."""
        files = dict([self.metadata])
        for name in self.names(rows):
            content = self.store.read(root, name)
            if content is None and not self.may_fill:
                raise BadEpisode(lacks(name))
            if content is not None:
                # A Blosc header gives the compressed size in its last four bytes.
                stated = int.from_bytes(content[12:16], "little") if self.is_blosc else 1
                if not 0 < stated <= len(content):
                    raise BadEpisode(f"has a truncated {name}")
                files[name.removeprefix(f"{self.key}/")] = content
        array = _in_memory(files)
        try:
            values: NDArray[Any] = array[rows.start : rows.stop]
        except Exception as error:  # each codec has errors of its own
            raise_if_passing(error)
            raise BadEpisode(
                f"has a damaged chunk in rows {rows.start:,} to {rows.stop - 1:,} of {self.key}"
            ) from None
        return values


def check_length(rows: range) -> None:
    """Raises BadEpisode if these rows are too few or too many to be an episode."""
    if not 0 < len(rows) <= limits.EPISODE_STEPS:
        raise BadEpisode(f"has {len(rows):,} steps; 1 to {limits.EPISODE_STEPS:,} are allowed")


def lacks(name: str) -> str:
    """Returns the error message for a Zarr chunk whose file is missing."""
    return (
        f"lacks the chunk {name}. Fetch it; or, if its writer left out chunks that hold only the "
        "fill value, set `missing_chunks: fill`"
    )


class ArrayCursor:
    """Reads ranges of a Zarr array's rows in rising order, and decodes a shared chunk only once."""

    def __init__(self, array: ZarrArray, root: Path) -> None:
        self._array, self._root = array, root
        self._held, self._values = range(0), np.empty(0)

    def read(self, rows: range) -> NDArray[Any]:
        self._array.check_reaches(rows)
        pieces, start = [], rows.start
        while start < rows.stop:
            if start not in self._held:
                wide = self._array.widened(range(start, rows.stop))
                self._values, self._held = self._array.read(self._root, wide), wide
            pieces.append(self._values[start - self._held.start : rows.stop - self._held.start])
            start = self._held.stop
        return np.concatenate(pieces)


def _checked_codecs(key: str, described: dict[str, Any]) -> list[str]:
    """Lists a Zarr array's codecs in the order of encoding, and refuses any that could run code.

    Zarr 3 has none that does.
    """
    if "codecs" in described:
        return [codec["name"] for codec in described["codecs"]]
    configured = [*(described.get("filters") or ()), described.get("compressor")]
    codecs = [codec["id"] for codec in configured if codec]
    for codec in codecs:
        if not _CODECS.fullmatch(codec):
            raise BadEpisode(f"has '{key}' in the codec {codec!r}, which is not read")
    return codecs


def _in_memory(files: dict[str, bytes]) -> Any:
    """Opens a Zarr array from files held in memory, given as {name: bytes}.

    The first file must be the array's metadata.
    """
    if b"imagecodecs_" in next(iter(files.values())):
        _register_image_codecs()
    buffer = default_buffer_prototype().buffer
    store = zarr.storage.MemoryStore({name: buffer.from_bytes(files[name]) for name in files})
    with warnings.catch_warnings(action="ignore"):  # of metadata that Zarr 2 wrote differently
        return zarr.open_array(store, mode="r", zarr_format=2 if METADATA[0] in files else 3)


@cache
def _register_image_codecs() -> None:
    try:
        from imagecodecs.numcodecs import register_codecs
    except ImportError:
        raise missing_extra("reading these images", "zarr") from None
    register_codecs(verbose=False)
