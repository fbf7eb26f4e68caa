"""Takes a sample's bytes apart, many times faster than `tarfile` and `np.load` would."""

import io
import zipfile
from typing import Any
from zlib import crc32

import numpy as np

_BLOCK = 512
_ZIP_HEADER = 30  # with the CRC in bytes 14 to 18


def split_members(content: bytes) -> tuple[str, dict[str, memoryview]]:
    """The sample's key, and its members by suffix. Raises ValueError if it is no sample."""
    view, at, keys, members = memoryview(content), 0, set(), {}
    while at < len(content):
        key, _, suffix = content[at : at + 100].rstrip(b"\0").decode().partition(".")
        size = int(content[at + 124 : at + 135], 8)
        keys.add(key)
        members[suffix] = view[at + _BLOCK : at + _BLOCK + size]
        at += _BLOCK + size + -size % _BLOCK
    if len(keys) != 1 or at != len(content):
        raise ValueError("its tar headers are damaged")
    return keys.pop(), members


class NpzLayout:
    """Every meta.npz of a version has its arrays in the same places. One example tells where."""

    def __init__(self, example: memoryview) -> None:
        self._places = []
        with (
            np.load(io.BytesIO(example)) as arrays,
            zipfile.ZipFile(io.BytesIO(example)) as archive,
        ):
            for entry in archive.infolist():
                array, start = arrays[entry.filename], entry.header_offset
                content = start + _ZIP_HEADER + len(entry.filename)
                end = content + entry.file_size
                name, crc = entry.filename.removesuffix(".npy"), slice(start + 14, start + 18)
                self._places.append(
                    (name, array.shape, array.dtype, end - array.nbytes, slice(content, end), crc)
                )

    def read(self, npz: memoryview) -> dict[str, Any]:
        arrays = {}
        for name, shape, dtype, offset, content, crc in self._places:
            if crc32(npz[content]) != int.from_bytes(npz[crc], "little"):
                raise ValueError(f"its {name} fails its CRC")
            arrays[name] = np.ndarray(shape, dtype, npz, offset).copy()[()]
        return arrays
