"""Reads parts of a remote file without downloading it, and keeps those that a listing needs."""

import errno
import io
import os
import struct
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_intdigest

from robodata_pipeline.core.errors import RobodataError

_LEAST_REQUESTED, _MOST_READ_AHEAD = 64 << 10, 8 << 20
_HEADER = struct.Struct("<QQQ")  # an excerpt's offset in the remote file, its size and its checksum


class Allowance:
    """Counts the disk space that is left for saving parts of remote files, in several threads."""

    def __init__(self, size: int) -> None:
        self._left, self._lock = size, threading.Lock()
        self.fell_short = False

    def take(self, size: int) -> bool:
        """Reserves this many bytes of disk space, or returns False if fewer are left."""
        with self._lock:
            fits = size <= self._left
            self._left -= size if fits else 0
            self.fell_short |= not fits
            return fits


class Excerpts:
    """The byte ranges of one remote file that were read to list its episodes, kept on the disk.

    An example is an MP4's index. A later listing asks for the same ranges, and so makes no request.
    New ranges are appended to the file at `path` while `allowance` has disk space left.
    """

    def __init__(self, path: Path, allowance: Allowance | None) -> None:
        self._path, self._allowance = path, allowance
        self.known: dict[tuple[int, int], bytes] = {}  # by offset and size
        content, end = path.read_bytes(), 0
        while end + _HEADER.size <= len(content):
            offset, size, checksum = _HEADER.unpack_from(content, end)
            excerpt = content[end + _HEADER.size : end + _HEADER.size + size]
            if xxh3_64_intdigest(excerpt, offset) != checksum:
                break
            self.known[offset, size], end = excerpt, end + _HEADER.size + size
        if allowance and end < len(content):  # a write was cut off
            os.truncate(path, end)

    def add(self, offset: int, excerpt: bytes) -> None:
        """Saves a byte range of a remote file on the disk, if there is room for it."""
        if self._allowance and self._allowance.take(_HEADER.size + len(excerpt)):
            header = _HEADER.pack(offset, len(excerpt), xxh3_64_intdigest(excerpt, offset))
            with open(self._path, "ab") as file:
                file.write(header + excerpt)
            self.known[offset, len(excerpt)] = excerpt


class RangeReader(io.RawIOBase):
    """A seekable file whose bytes are requested from a server as they are read.

    `request` returns the bytes from one offset up to another.
    """

    def __init__(self, size: int, request: Callable[[int, int], bytes], excerpts: Excerpts) -> None:
        self._size, self._request, self._excerpts = size, request, excerpts
        self._position = 0
        self._start, self._received = 0, b""  # the last answer, and its offset

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        start, size = self._position, min(len(buffer), self._size - self._position)
        if size <= 0:
            return 0
        if (content := self._excerpts.known.get((start, size))) is None:
            content = self._from_server(start, size)
            self._excerpts.add(start, content)
        memoryview(buffer)[:size] = content
        self._position += size
        return size

    def _from_server(self, start: int, size: int) -> bytes:
        """Returns a byte range of a remote file. Sequential reads request ever more in advance."""
        end = self._start + len(self._received)
        if not self._start <= start <= end - size:
            follows_on = self._start <= start <= end
            ahead = min(2 * len(self._received), _MOST_READ_AHEAD) if follows_on else 0
            stop = min(start + max(size, ahead, _LEAST_REQUESTED), self._size)
            known = self._received[start - self._start :] if follows_on else b""
            try:
                self._received = known + self._request(start + len(known), stop)
            except RobodataError as error:
                # As from a network disk, so that no reader takes it for damage to the file.
                raise ConnectionError(errno.EIO, str(error)) from None
            self._start = start
        return self._received[start - self._start : start - self._start + size]
