"""Reads and frames TFRecords. Each is a length, its CRC, the payload, and the payload's CRC."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import google_crc32c

from robodata_pipeline.core.errors import BadEpisode

_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")


def _masked_crc(content: bytes) -> int:
    crc: int = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def framed(payload: bytes) -> tuple[bytes, bytes, bytes]:
    """Returns the header, the payload and the footer that make up one TFRecord."""
    header = _HEADER.pack(len(payload), _masked_crc(len(payload).to_bytes(8, "little")))
    return header, payload, _FOOTER.pack(_masked_crc(payload))


def record_offsets(path: Path) -> Iterator[int]:
    """Yields the byte at which each record of a TFRecord file starts.

    Where the chain of records breaks, it raises BadEpisode with words that follow a file name.
    """
    with path.open("rb", buffering=0) as file:
        offset, size = 0, file.seek(0, os.SEEK_END)
        while offset < size:
            length = _length_at(file, offset, size)
            yield offset
            offset += _HEADER.size + length + _FOOTER.size


def read_record(path: Path, offset: int) -> bytes:
    """Reads the payload of the record at this byte. Raises BadEpisode if it is damaged."""
    with path.open("rb") as file:
        payload = file.read(_length_at(file, offset, file.seek(0, os.SEEK_END)))
        if file.read(_FOOTER.size) != _FOOTER.pack(_masked_crc(payload)):
            raise BadEpisode(f"is damaged: the record at byte {offset:,} fails its CRC")
    return payload


def _length_at(file: BinaryIO, offset: int, size: int) -> int:
    file.seek(offset)
    header = file.read(_HEADER.size)
    if len(header) == _HEADER.size:
        length, crc = _HEADER.unpack(header)
        if crc != _masked_crc(header[:8]):
            raise BadEpisode(f"is damaged: the record's length at byte {offset:,} fails its CRC")
        if file.tell() + length + _FOOTER.size <= size:
            return int(length)
    raise BadEpisode(f"is truncated in the record at byte {offset:,}")
