"""Hints to the system's file cache. Where it takes none, they do nothing."""

import os

# Linux cuts a longer request short.
_STEP = 256 << 10
_TAKES_HINTS = hasattr(os, "posix_fadvise")


def read_ahead(descriptor: int, offset: int, size: int) -> None:
    """Starts large reads, so that small ones in any order will find their bytes in memory."""
    if _TAKES_HINTS:
        for start in range(offset, offset + size, _STEP):
            length = min(_STEP, offset + size - start)
            os.posix_fadvise(descriptor, start, length, os.POSIX_FADV_WILLNEED)


def forget(descriptor: int) -> None:
    """Frees the memory that holds a synced file, for files that will be read again."""
    if _TAKES_HINTS:
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
