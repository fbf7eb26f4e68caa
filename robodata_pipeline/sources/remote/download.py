"""Fetches files side by side. Each goes on from the byte at which an earlier attempt stopped."""

import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from io import FileIO
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

from robodata_pipeline.core.errors import RobodataError, counted
from robodata_pipeline.core.progress import Advance, Progress
from robodata_pipeline.sources.remote.base import Remote, RemoteFile
from robodata_pipeline.storage.atomic import sync
from robodata_pipeline.storage.retrying import PassingFailure, retrying
from robodata_pipeline.storage.space import check_space

CONNECTIONS = 8
UNFINISHED = ".part"


class Download(NamedTuple):
    """One remote file to fetch, and the local path that it gets once it is whole."""

    name: str
    file: RemoteFile
    target: Path

    @property
    def part(self) -> Path:
        return self.target.with_suffix(UNFINISHED)

    @property
    def fetched(self) -> int:
        """Returns how many bytes of a file earlier attempts have downloaded."""
        return self.part.stat().st_size if self.part.exists() else 0


@contextmanager
def downloading(
    remote: Remote, commit: str | None, downloads: Sequence[Download], progress: Progress
) -> Iterator[None]:
    """Downloads files in parallel during a `with` body, and waits for them at its end.

    Each is moved to its target once its hash is right. The caller must hold the lock on the
    dataset's download cache.
    """
    total = sum(max(download.file.size - download.fetched, 0) for download in downloads)
    remedy = "set `cache` to another disk, or choose fewer `episodes` or `cameras`"
    files = counted(len(downloads), "file")
    check_space(downloads[0].target.parent, total, f"fetching {files}", remedy=remedy)
    with (
        progress.task(f"Fetching {files}", total, "B") as advance,
        _Downloader(remote, commit, advance).running(downloads),
    ):
        yield


class _Downloader:
    """Runs downloads on threads, and returns at once on the first failure or at Ctrl-C.

    A thread stuck in a request may still run after the cache's lock is released. So threads write
    only inside `_unless_stopped`, which refuses once the downloads have been stopped.
    """

    def __init__(self, remote: Remote, commit: str | None, advance: Advance) -> None:
        self._remote, self._commit, self._advance = remote, commit, advance
        self._stopped, self._writing = threading.Event(), threading.Lock()
        self._trusts_hashes = True

    @contextmanager
    def running(self, downloads: Sequence[Download]) -> Iterator[None]:
        waiting = iter(list(downloads))  # threads can share a list's iterator
        outcomes = SimpleQueue[BaseException | None]()

        def work() -> None:
            try:
                for download in waiting:
                    self._download(download)
                outcomes.put(None)
            except BaseException as error:
                outcomes.put(error)

        # Not a ThreadPoolExecutor: Python waits for its threads on exit.
        threads = [threading.Thread(target=work, daemon=True) for _ in downloads[:CONNECTIONS]]
        try:
            for thread in threads:
                thread.start()
            yield
            for _ in threads:
                if error := outcomes.get():
                    raise error
        finally:
            with self._writing:
                self._stopped.set()
        for thread in threads:
            thread.join()

    def _download(self, download: Download) -> None:
        """Downloads one file and moves it into place, retrying once if its hash is wrong."""
        first = self._receive(download)
        if not self._checks_out(download, first):
            second = self._receive(download)
            if second and second == first and not self._remote.has_certain_hashes:
                self._trusts_hashes = False  # also so that no other file is fetched twice
            if not self._checks_out(download, second):
                raise RobodataError(
                    f"{download.name} arrived damaged, twice, and is not kept. Check that no proxy "
                    "answers in the server's place, and run again."
                )
        sync(download.part)  # its size is all that later shows it to be whole
        with self._unless_stopped():
            os.replace(download.part, download.target)

    def _checks_out(self, download: Download, digest: str | None) -> bool:
        """Tells whether a downloaded file matches the server's hash, and deletes it if not."""
        listed = self._remote.listed_digest(download.file) if self._trusts_hashes else None
        if digest and listed in (None, digest):
            return True
        with self._unless_stopped():
            download.part.unlink()
        return False

    def _receive(self, download: Download) -> str | None:
        """Downloads the rest of a file, and returns its hash, or None if too many bytes came."""
        with self._unless_stopped():
            part = FileIO(download.part, "ab")  # unbuffered, so that a kill loses nothing
        with part:
            while part.tell() < download.file.size:
                retrying(partial(self._append, download, part), self._stopped.wait)
            if part.tell() > download.file.size:
                return None
        return self._remote.digest_of(download.part, download.file)

    def _append(self, download: Download, part: FileIO) -> None:
        """Requests the rest of a remote file once, and appends what comes to the partial file.

        A broken connection is raised only if no bytes came at all.
        """
        with self._unless_stopped():
            start, file = part.tell(), download.file
        try:
            for piece in self._remote.read(self._commit, download.name, file, start, file.size):
                with self._unless_stopped():
                    written = part.write(piece)
                    self._advance(written)
                # After a short write, the next one says why.
                if written < len(piece) or part.tell() > download.file.size:
                    return
        except PassingFailure:
            if part.tell() == start:
                raise
        if part.tell() == start:
            raise PassingFailure(f"{download.name} is shorter than listed", "Run again later.")

    @contextmanager
    def _unless_stopped(self) -> Iterator[None]:
        """Holds a lock while a download thread writes to disk.

        Raises CancelledError instead if the downloads have been stopped.
        """
        with self._writing:
            if self._stopped.is_set():
                raise CancelledError
            yield
