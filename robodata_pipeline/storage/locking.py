"""Makes sure that only one process at a time writes a dataset's output."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from robodata_pipeline.core.progress import Progress

_LOCK = ".robodata.lock"


@contextmanager
def locked(folder: Path, progress: Progress) -> Iterator[None]:
    """Holds the lock of an output folder. The system frees it when its holder dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        progress.note(f"Waiting for another build that is writing to {folder}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def is_locked(folder: Path) -> bool:
    try:
        with FileLock(folder / _LOCK, blocking=False):
            return False
    except Timeout:
        return True


@contextmanager
def scratch_folder(folder: Path) -> Iterator[Path]:
    """Makes an empty folder for a `with` body, then deletes it. Hold the dataset's lock first."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
