"""Tells damage in a file from a passing failure of the disk, the network or the memory.

Only damage may rule an episode out, since that fault is cached with the file's content.
"""

import errno
import os
import re
from pathlib import Path

# HDF5 also uses these for what it finds in a file.
_OF_THE_FILE = None, 0, errno.ENOENT, errno.EINVAL, errno.EOVERFLOW, errno.EFBIG

# Libraries written in C often report a failed system call or allocation in words alone.
_ERRNO = re.compile(r"errno(?: =)? (\d+)")
_NO_MEMORY = re.compile(r"memory allocation failed|insufficient memory|out of memory", re.I)


def raise_if_passing(error: Exception, path: Path | None = None) -> None:
    """Raises MemoryError or OSError if reading a file failed because of the machine, not damage."""
    if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
        raise MemoryError from None
    if isinstance(error, ConnectionError):
        raise error
    quoted = _ERRNO.search(str(error))
    number = getattr(error, "errno", None) or (int(quoted[1]) if quoted else None)
    if number is not None and number not in _OF_THE_FILE:
        raise OSError(number, os.strerror(number), path and str(path)) from None


def why_unreadable(path: Path, kind: str) -> str:
    """Says why a file cannot be read in the format `kind`, as a phrase to follow its name."""
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the data (run `git lfs pull`)"
    return f"is truncated or damaged: it cannot be read as {kind}"
