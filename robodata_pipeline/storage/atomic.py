"""Writes files that appear whole or not at all, and clears what a killed writer leaves."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".robodata-partial"


@contextmanager
def partial_file(scratch: Path) -> Iterator[Path]:
    """Yields a temporary path to write to, and deletes it unless the `with` body moves it away.

    A killed process leaves the file behind, so use it only in a scratch folder that the build
    empties. In other folders, use `held_file`.
    """
    path = scratch / f".{os.urandom(16).hex()}{PARTIAL}"
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def held_file(folder: Path) -> Iterator[BinaryIO]:
    """Opens a temporary file in a shared folder, after deleting those that killed writers left.

    The file stays locked while it is open, so that other writers do not delete it as abandoned.
    """
    clear_leftovers(folder)
    while True:
        with partial_file(folder) as path, open(path, "xb") as file:
            with suppress(OSError):  # a file system without locks, where nothing is cleared either
                fcntl.flock(file, fcntl.LOCK_EX)
            if path.exists():  # another writer may have cleared it just before it was locked
                yield file
                return


@contextmanager
def held_folder(parent: Path) -> Iterator[Path]:
    """Makes a temporary folder that a later writer deletes if this process is killed."""
    with held_file(parent) as file:
        folder = _folder_of(Path(file.name))
        folder.mkdir(0o700)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def clear_leftovers(folder: Path) -> None:
    """Deletes the temporary files and folders that killed processes left in a folder."""
    for path in filter(Path.is_file, folder.glob(f".*{PARTIAL}")):
        # One that is locked, gone already, or another user's is left alone.
        with suppress(OSError), open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            shutil.rmtree(_folder_of(path), ignore_errors=True)
            path.unlink()


def _folder_of(held: Path) -> Path:
    return held.with_name(f"{held.name}.d")


@contextmanager
def replacing(path: Path, scratch: Path) -> Iterator[BinaryIO]:
    """Opens a temporary file that replaces `path` if the `with` body succeeds.

    `scratch` is a folder on the same disk. The result need not survive a power cut.
    """
    with partial_file(scratch) as partial:
        with open(partial, "xb", buffering=1 << 21) as file:
            yield file
        os.replace(partial, path)


def replace_file(path: Path, content: bytes) -> None:
    """Replaces a file's content in one step and syncs it to disk, unless it is the same already."""
    if path.is_file() and path.read_bytes() == content:
        return
    with held_file(path.parent) as file:
        write_durably(file, content)
        os.replace(file.name, path)
    sync(path.parent)


def write_durably(file: BinaryIO, content: bytes) -> None:
    file.write(content)
    file.flush()
    os.fsync(file.fileno())


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
