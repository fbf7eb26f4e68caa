"""Files that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path, scratch: Path, *, durable: bool) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends well.

    `scratch` is a folder on the same disk. `durable` also makes the result survive a power cut.
    """
    partial = scratch / f".{uuid.uuid4().hex}.partial"
    try:
        with open(partial, "xb", buffering=1 << 18) as file:
            yield file
        if durable:
            sync(partial)
        os.replace(partial, path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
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
