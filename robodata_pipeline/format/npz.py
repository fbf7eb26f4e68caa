"""Writes and reads many .npz files of one shape at once.

`np.savez` costs more than all the rest of packing, and `np.load` more than decoding an image. Files
whose arrays have the same names, types and shapes differ only in the arrays' bytes and CRCs, so one
example tells how to write or read all of a version's.
"""

import io
import math
import re
import struct
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

# Needs zip 2.0, flags, stored, dated 1980-01-01; then CRC, sizes, name length, no extra field.
_ENTRY = struct.Struct("<HHHHHIIIHH")
_CRC_IN_ENTRY = 10
_NAME_IS_UTF8 = 0x800
_SIGNATURE = 4  # bytes before an entry
_NPY_HEADER = re.compile(rb"'descr': '?(.+?)'?, 'fortran_order': False, 'shape': \((.*?)\)")


@dataclass(frozen=True)
class _Slot:
    data: slice
    header_crc: int
    crc_offsets: tuple[int, int]  # in the local header and in the central directory


class NpzTemplate:
    """Writes many .npz files that differ from an example only in their arrays' values."""

    def __init__(self, example: Mapping[str, NDArray[Any]]) -> None:
        """Stores the `example` arrays as an .npz file in memory, the template for writing many.

        An array that is not given when writing keeps the example's values.
        """
        body, directory, places = bytearray(), bytearray(), {}
        for name, array in example.items():
            header, file_name = _npy_header(array), f"{name}.npy".encode()
            content = header + array.tobytes()
            size = len(content)
            flags = 0 if file_name.isascii() else _NAME_IS_UTF8
            entry = _ENTRY.pack(20, flags, 0, 0, 33, crc32(content), size, size, len(file_name), 0)
            local_crc, central_crc = (
                len(body) + _SIGNATURE + _CRC_IN_ENTRY,
                len(directory) + 6 + _CRC_IN_ENTRY,
            )
            directory += (
                b"PK\1\2\x14\0" + entry + struct.pack("<HHHII", 0, 0, 0, 0, len(body)) + file_name
            )
            body += b"PK\3\4" + entry + file_name + content
            places[name] = (
                slice(len(body) - array.nbytes, len(body)),
                crc32(header),
                local_crc,
                central_crc,
            )
        end = struct.pack(
            "<HHHHIIH", 0, 0, len(example), len(example), len(directory), len(body), 0
        )
        self._template = np.frombuffer(body + directory + b"PK\5\6" + end, np.uint8)
        self._slots = {
            name: _Slot(data, header_crc, (local, len(body) + central))
            for name, (data, header_crc, local, central) in places.items()
        }
        self.size = len(self._template)

    def fill(self, files: NDArray[np.uint8], arrays: Mapping[str, NDArray[Any]]) -> None:
        """Writes N .npz files into the rows of `files`, from arrays whose first axis is N."""
        files[:] = self._template
        for name, array in arrays.items():
            slot = self._slots[name]
            rows = np.ascontiguousarray(array).reshape(len(files), -1).view(np.uint8)
            files[:, slot.data] = rows
            content, width = rows.reshape(-1).data, rows.shape[1]
            crcs = [
                crc32(content[at : at + width], slot.header_crc)
                for at in range(0, rows.size, width)
            ]
            for offset in slot.crc_offsets:
                files[:, offset : offset + 4] = np.array(crcs, "<u4")[:, None].view(np.uint8)


class NpzLayout:
    """Reads many .npz files quickly, by knowing from an example where their arrays lie."""

    def __init__(self, example: bytes) -> None:
        self._size = len(example)
        self._arrays: dict[str, tuple[slice, np.dtype[Any], tuple[int, ...]]] = {}
        self._checks: dict[str, tuple[slice, slice]] = {}  # where an entry and its CRC lie
        with (
            np.load(io.BytesIO(example)) as arrays,
            zipfile.ZipFile(io.BytesIO(example)) as archive,
        ):
            for entry in archive.infolist():
                name, array = entry.filename.removesuffix(".npy"), arrays[entry.filename]
                start = (
                    entry.header_offset + _SIGNATURE + _ENTRY.size + len(entry.filename.encode())
                )
                end, crc = start + entry.file_size, entry.header_offset + _SIGNATURE + _CRC_IN_ENTRY
                self._arrays[name] = slice(end - array.nbytes, end), array.dtype, array.shape
                self._checks[name] = slice(start, end), slice(crc, crc + 4)

    def check(self, file: bytes) -> None:
        """Checks an .npz file's size and CRCs, and raises ValueError if it is damaged."""
        if len(file) != self._size:
            raise ValueError("its arrays are unlike the others'")
        for name, (content, crc) in self._checks.items():
            if crc32(file[content]) != int.from_bytes(file[crc], "little"):
                raise ValueError(f"its {name} fails its CRC")

    def read(self, files: Sequence[bytes]) -> dict[str, NDArray[Any]]:
        """Reads N .npz files of one layout, and returns each array stacked to [N, ...]."""
        rows = np.frombuffer(b"".join(files), np.uint8).reshape(len(files), self._size)
        return {
            name: rows[:, data].copy().view(dtype).reshape(len(files), *shape)
            for name, (data, dtype, shape) in self._arrays.items()
        }


def read_npz(content: bytes) -> dict[str, NDArray[Any]]:
    """Returns the arrays of an uncompressed .npz file as views, ten times as fast as `np.load`.

    It checks nothing, so it is only for files of ours whose checksum is right.
    """
    arrays, at = {}, 0
    while content.startswith(b"PK\3\4", at):
        *_, size, name_size, extra_size = _ENTRY.unpack_from(content, at + _SIGNATURE)
        at += _SIGNATURE + _ENTRY.size
        name = content[at : at + name_size].decode().removesuffix(".npy")
        at += name_size + extra_size
        arrays[name] = read_npy(content, at)
        at += size
    return arrays


def read_npy(content: bytes, start: int = 0, dtype: np.dtype[Any] | None = None) -> NDArray[Any]:
    """Returns the array of the .npy file that begins at byte `start`, without copying it.

    For a structured array, the caller must give the `dtype`.
    """
    end = start + 10 + int.from_bytes(content[start + 8 : start + 10], "little")
    header = _NPY_HEADER.search(content, start, end)
    assert header
    shape = [int(side) for side in header[2].split(b",") if side]
    return np.frombuffer(content, dtype or header[1].decode(), math.prod(shape), end).reshape(shape)


def _npy_header(array: NDArray[Any]) -> bytes:
    text = f"{{'descr': '{array.dtype.str}', 'fortran_order': False, 'shape': {array.shape}, }}"
    text += " " * (-(len(text) + 11) % 64) + "\n"
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text.encode()
