"""Files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".robodata-partial"


@contextmanager
def partial_file(scratch: Path) -> Iterator[Path]:
    """A name to write to. What is not moved away by the block's end is deleted."""
    path = scratch / f".{os.urandom(16).hex()}{PARTIAL}"
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path, scratch: Path, *, durable: bool) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends well.

    `scratch` is a folder on the same disk. `durable` also makes the result survive a power cut.
    """
    with partial_file(scratch) as partial:
        with open(partial, "xb", buffering=1 << 18) as file:
            yield file
        if durable:
            sync(partial)
        os.replace(partial, path)
    if durable:
        sync(path.parent)


def replace_file(path: Path, content: bytes, scratch: Path) -> None:
    """Durably gives `path` this content. A file that has it already is left untouched."""
    if not (path.is_file() and path.read_bytes() == content):
        with replacing(path, scratch, durable=True) as file:
            file.write(content)


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
