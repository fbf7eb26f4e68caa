"""Writes and reads tar headers as `tarfile` does for files dated 1970, but many times faster."""

import tarfile
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Ints

BLOCK = tarfile.BLOCKSIZE
END_OF_ARCHIVE = bytes(2 * BLOCK)

_NAME, _SIZE, _CHECKSUM = slice(0, 100), slice(124, 135), slice(148, 154)
_LARGEST_MEMBER = 1 << 30  # far above any image


def _blank_header() -> NDArray[np.uint8]:
    header = np.frombuffer(tarfile.TarInfo("").tobuf(tarfile.USTAR_FORMAT), np.uint8).copy()
    header[_SIZE] = 0
    header[148:156] = ord(" ")  # how the checksum's own field is counted
    return header


_BLANK = _blank_header()


def headers(names: Sequence[str], sizes: Ints) -> NDArray[np.uint8]:
    """Returns the tar headers, [N, BLOCK], of files with these names and sizes.

    Names must be ASCII, of at most 100 characters.
    """
    blocks = np.tile(_BLANK, (len(names), 1))
    blocks[:, _NAME] = np.array(names, "S100")[:, None].view(np.uint8)
    blocks[:, _SIZE] = _octal(sizes, 11)
    written = blocks[:, _NAME].sum(axis=1, dtype=np.int64) + blocks[:, _SIZE].sum(
        axis=1, dtype=np.int64
    )
    blocks[:, _CHECKSUM] = _octal(written + int(_BLANK.sum()), 6)
    blocks[:, _CHECKSUM.stop] = 0
    return blocks


def member(name: str, content: bytes) -> bytes:
    """Returns one file as tar blocks: its header, its content and the padding."""
    header = headers([name], np.array([len(content)])).tobytes()
    return b"".join([header, content, bytes(-len(content) % BLOCK)])


def members(read: Callable[[int], bytes]) -> Iterator[tuple[str, bytes]]:
    """Yields the name and content of each file in a tar stream.

    Damage may raise ValueError, or go unnoticed.
    """
    while name := (header := read(BLOCK))[_NAME].rstrip(b"\0"):
        if not 0 <= (size := int(header[_SIZE], 8)) < _LARGEST_MEMBER:
            raise ValueError("a tar header is damaged")
        yield name.decode(), read(size)
        read(-size % BLOCK)


def blocks_for(sizes: Ints) -> Ints:
    """Returns how many tar blocks the content of a file of each size takes."""
    return -(-sizes // BLOCK)


def _octal(values: Ints, digits: int) -> Ints:
    return (values[:, None] >> (3 * np.arange(digits)[::-1]) & 7) + ord("0")
