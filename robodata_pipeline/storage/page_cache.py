"""Gives hints to the system's file cache. On a system that takes none, they do nothing."""

import os
from contextlib import suppress
from pathlib import Path

# Linux cuts a longer request short.
_STEP = 256 << 10
_TAKES_HINTS = hasattr(os, "posix_fadvise")


def read_ahead(descriptor: int, offset: int, size: int) -> None:
    """Asks the system to load part of a file, so that small reads will find it in memory."""
    if _TAKES_HINTS:
        for start in range(offset, offset + size, _STEP):
            length = min(_STEP, offset + size - start)
            os.posix_fadvise(descriptor, start, length, os.POSIX_FADV_WILLNEED)


def forget(descriptor: int) -> None:
    """Drops a file from the system's cache, to leave room for files that are read again.

    The parts that are not on disk yet stay, but their writing starts, which shortens a later sync.
    """
    if _TAKES_HINTS:
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def usable_memory() -> int:
    """Returns the machine's memory in bytes, or the lower limit of a container or batch job."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
            for level in (Path(group), *Path(group).parents) if name else ():
                with suppress(OSError, ValueError):  # absent, or "max"
                    limits.append(
                        int(Path(f"/sys/fs/cgroup/{controller}{level}/{name}").read_text())
                    )
    return min(limits)
