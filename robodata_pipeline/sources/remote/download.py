"""Fetches files side by side. Each goes on from the byte at which an earlier attempt stopped."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

from robodata_pipeline.core.errors import RobodataError, counted
from robodata_pipeline.core.progress import Advance, Progress
from robodata_pipeline.sources.remote.base import BrokenOff, RemoteFile
from robodata_pipeline.storage.atomic import sync
from robodata_pipeline.storage.space import check_space

CONNECTIONS = 8
PAUSES = (0.5, 1, 2, 4, 8, 15)  # seconds, between attempts in a row that bring nothing
UNFINISHED = ".part"

Read = Callable[[str, RemoteFile, int], Iterator[bytes]]


class Download(NamedTuple):
    name: str
    file: RemoteFile
    target: Path

    @property
    def part(self) -> Path:
        return self.target.with_suffix(UNFINISHED)

    @property
    def fetched(self) -> int:
        return self.part.stat().st_size if self.part.exists() else 0


def download_all(read: Read, downloads: Sequence[Download], progress: Progress) -> None:
    """The caller holds a lock on the targets."""
    total = sum(max(one.file.size - one.fetched, 0) for one in downloads)
    remedy = "set `cache` to another disk, or choose fewer `episodes` or `cameras`"
    files = counted(len(downloads), "file")
    check_space(downloads[0].target.parent, total, f"fetching {files}", remedy=remedy)
    stopped, reporting = threading.Event(), threading.Lock()
    with (
        progress.task(f"Fetching {files}", total, "B") as advance,
        ThreadPoolExecutor(CONNECTIONS) as pool,
    ):

        def report(count: int) -> None:
            with reporting:
                advance(count)

        try:
            futures = [pool.submit(_download, read, one, report, stopped) for one in downloads]
            for future in as_completed(futures):
                future.result()
        finally:
            stopped.set()
            pool.shutdown(cancel_futures=True)


def _download(read: Read, download: Download, report: Advance, stopped: threading.Event) -> None:
    name, file, target = download
    # Unbuffered, so that a kill loses nothing that has arrived.
    with open(download.part, "ab", buffering=0) as part:
        failures = 0
        while (start := part.tell()) < file.size:
            failure = BrokenOff(f"{name} is shorter than listed. Run again later.")
            try:
                for piece in read(name, file, start):
                    written = part.write(piece)
                    report(written)
                    if stopped.is_set():
                        return
                    if written < len(piece):  # the next write says why
                        break
            except BrokenOff as error:
                failure = error
            failures = 0 if part.tell() > start else failures + 1
            if failures > len(PAUSES):
                raise failure
            if failures and stopped.wait(PAUSES[failures - 1]):
                return
    if not _is_sound(download.part, file):
        download.part.unlink()
        raise RobodataError(f"{name} arrived damaged. Run again to fetch it anew.")
    sync(download.part)  # its size is all that later shows it to be whole
    os.replace(download.part, target)


def _is_sound(path: Path, file: RemoteFile) -> bool:
    if path.stat().st_size != file.size:
        return False
    with open(path, "rb") as content:
        return not file.sha256 or hashlib.file_digest(content, "sha256").hexdigest() == file.sha256
