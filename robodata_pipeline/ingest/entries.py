"""Writes and reads cache entries: any payload, then named arrays and facts under a checksum.

    payload | JSON of the facts and the arrays' types | the arrays | footer

The description comes last so that a frame stream's JPEGs can be written as they are made.

A file with a record for each episode is written and read a few hundred records at a time instead.
Each of its lines is a checksum and JSON: first a key, then the pages of `core.records`.
"""

import json
import os
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, takewhile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash
from numpy.typing import NDArray

from robodata_pipeline.core.errors import DamagedCache
from robodata_pipeline.core.records import pages_of, records_in

# The bytes of payload, of JSON and of arrays; then the checksum of the last two.
_FOOTER = struct.Struct("<QQQQ")
_CHECKSUM_DIGITS = 16

Arrays = Mapping[str, NDArray[Any]]


def finish_entry(file: BinaryIO, facts: Any, arrays: Arrays) -> None:
    """Ends a cache file with JSON values, named arrays and their checksum, after any JPEGs."""
    types = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
    description = json.dumps([facts, types]).encode()
    # Not joined first: the arrays may describe a whole dataset.
    held = [np.ravel(array).view(np.uint8).data for array in arrays.values()]
    sizes, checksum = (file.tell(), len(description), sum(map(len, held))), xxhash.xxh3_64()
    for part in (memoryview(description), *held):
        file.write(part)
        checksum.update(part)
    file.write(_FOOTER.pack(*sizes, checksum.intdigest()))


def read_entry(path: str) -> tuple[Any, Arrays]:
    """Reads a cache file's JSON values and arrays, but not its JPEGs. Raises DamagedCache."""
    try:
        with open(path, "rb") as file:
            end = file.seek(0, os.SEEK_END) - _FOOTER.size
            if end < 0:
                raise damaged(path)
            file.seek(end)
            payload, described, held, checksum = _FOOTER.unpack(file.read())
            if payload + described + held != end:
                raise damaged(path)
            file.seek(payload)
            body = file.read(described + held)
    except FileNotFoundError:
        raise damaged(path) from None
    if xxhash.xxh3_64_intdigest(body) != checksum:
        raise damaged(path)

    facts, types = json.loads(body[:described])
    arrays, offset = {}, described
    for name, (dtype, shape) in types.items():
        arrays[name] = np.ndarray(shape, dtype, body, offset)
        offset += arrays[name].nbytes
    return facts, arrays


def write_records(file: BinaryIO, key: str, records: Iterable[Sequence[Any]]) -> None:
    """Writes equally long tuples of JSON values to a cache file, after the key of their inputs."""
    pages = ([(values, codes.hex()) for values, codes in page] for page in pages_of(records))
    for value in chain([key], pages):
        file.write(_line(json.dumps(value).encode() + b"\n"))


def read_records(path: Path, key: str) -> Iterator[tuple[Any, ...]]:
    """Yields the tuples in a cache file, if it was written under this key, up to any damage."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        sound = takewhile(lambda line: line == _line(line[_CHECKSUM_DIGITS:]), file)
        lines = (json.loads(line[_CHECKSUM_DIGITS:]) for line in sound)
        if next(lines, None) == key:
            for page in lines:
                yield from records_in([(values, bytes.fromhex(codes)) for values, codes in page])


def _line(content: bytes) -> bytes:
    return xxhash.xxh3_64_hexdigest(content).encode() + content


def damaged(path: str) -> DamagedCache:
    """Returns the error for a cache entry that is missing or fails its checksum."""
    return DamagedCache(
        f"the cache entry {path} is missing or damaged. Run again; if it recurs, check the disk."
    )
