"""Keeps the local copy of a remote source within its `download_budget`.

Large files, such as videos, are *transient*: they are on the disk only while a build converts their
episodes. At other times readers request byte ranges from the server, and the server's hash always
serves as their fingerprint. A file is transient if `<key>.excerpts` lies beside its blob. That file
holds the byte ranges that were read to list the episodes.
"""

import io
import json
import os
import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

from robodata_pipeline.config.urls import BUDGETED, SourceUrl
from robodata_pipeline.core.errors import RobodataError, human_bytes, some_of
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.sources.base import CachedMap, matching, uncached_map
from robodata_pipeline.sources.remote.download import UNFINISHED
from robodata_pipeline.sources.remote.mirror import EXCERPTS, URL_FILE, Mirror, Snapshot
from robodata_pipeline.sources.remote.ranges import Allowance, Excerpts, RangeReader
from robodata_pipeline.storage.atomic import replacing
from robodata_pipeline.storage.lazy_path import LazyPath
from robodata_pipeline.storage.retrying import PassingFailure, note_wait, retrying

_IN_A_SNAPSHOT = re.compile(rf"(.*?{BUDGETED})/snapshots/(\w+)/files/?(.*)", re.DOTALL)
_SHARE_OF_EXCERPTS = 0.25  # of the budget, at most
_SILENT_SECONDS = 20


class BudgetedPath(LazyPath):
    """A path in the local copy of a remote source that has a `download_budget`."""

    def locate(self) -> tuple["BudgetedCopy", str]:
        """Returns the local copy of a remote source that holds this path, and its name there."""
        parts = _IN_A_SNAPSHOT.fullmatch(str(self))
        assert parts, self
        return _load_copy(parts[1], parts[2]), parts[3]

    def listed(self) -> tuple[int, str] | None:
        copy, name = self.locate()
        if not copy.is_transient(name):
            return None
        return copy.snapshot.files[name].size, copy.snapshot.blob(name).name

    def open_remote(self) -> BinaryIO | None:
        copy, name = self.locate()
        is_remote = copy.is_transient(name) and copy.snapshot.lacking([name])
        return cast(BinaryIO, copy.reader(name)) if is_remote else None

    def open(  # type: ignore[override]
        self, mode: str = "r", buffering: int = -1, *arguments: Any, **options: Any
    ) -> IO[Any]:
        if mode == "rb" and (remote := self.open_remote()):
            return io.BufferedReader(cast(RangeReader, remote)) if buffering else remote
        return super().open(mode, buffering, *arguments, **options)


@lru_cache(16)
def _load_copy(mirror: str, key: str) -> "BudgetedCopy":
    """Loads a remote source's URL and list of files from the cache, once in each process."""
    url = SourceUrl(**json.loads(Path(mirror, URL_FILE).read_bytes()))
    return BudgetedCopy(Mirror(url, Path(mirror)).saved_snapshot(key))


class BudgetedCopy:
    """A local copy of a remote source's revision, whose large files are deleted after use."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._allowance: Allowance | None = None  # for excerpts, while the source is being listed
        self._listing_since = 0.0

    def is_transient(self, name: str) -> bool:
        """Tells whether a remote file is read from the server whenever it is not on the disk."""
        return name in self.snapshot.files and os.path.exists(self._excerpts_file(name))

    def mark_transient(self, names: Sequence[str], pattern: str, budget: int) -> list[str]:
        """Marks the remote files that match `pattern` as ones to keep on the disk only briefly.

        Returns the other names, whose downloads must stay. Raises if those together, or any one
        file, exceed the budget.
        """
        large = set(matching(names, pattern))
        permanent = [name for name in names if name not in large]
        largest = max(large or names, key=lambda name: self.size_of([name]))
        if large and self.size_of([largest]) > budget:
            raise RobodataError(
                f"{largest} has {human_bytes(self.size_of([largest]))}, and files are downloaded "
                f"whole. Raise `download_budget` from {human_bytes(budget)} to twice that or more."
            )
        if permanent:
            self.release(keeping=())
            if self.size_of(permanent) + self.permanent_bytes() > budget:
                raise RobodataError(
                    f"{some_of(permanent, 3)} must stay on the disk, and with "
                    f"{human_bytes(self.size_of(permanent))} do not fit in `download_budget`. Only "
                    "TFRecord, HDF5, MCAP and .bag files, and LeRobot's and DROID's tables and "
                    "MP4s, come and go. Raise the budget, or choose fewer `episodes` or `cameras`."
                )
        for name in large:
            self.snapshot.blob(name).touch()  # a listing may be cached under the files' times
            self._excerpts_file(name).touch()
        return permanent

    def size_of(self, names: Collection[str]) -> int:
        return sum(self.snapshot.files[name].size for name in names)

    def permanent_bytes(self) -> int:
        """Sums the sizes of the downloads that stay on the disk: metadata and files' indexes."""
        transient = {file.name for file in self._transient_downloads()}
        files = os.scandir(self.snapshot.blobs)
        return sum(file.stat().st_size for file in files if file.name not in transient)

    def release(self, keeping: Collection[str]) -> None:
        """Frees the disk of a remote source's large files, whole or partial, but for `keeping`."""
        kept = {self.snapshot.blob(name).name for name in keeping}
        for file in self._transient_downloads():
            if file.name.removesuffix(UNFINISHED) not in kept:
                self._discard(Path(file))

    def _discard(self, download: Path) -> None:
        """Deletes an unfinished download, or puts an empty file in the place of a finished one."""
        if download.name.endswith(UNFINISHED):
            download.unlink()
            return
        # Not truncated, so that whoever has it open can read on. Nor deleted first, or a reader
        # without the lock, such as the review page, could find the episode's file missing.
        with replacing(download, self.snapshot.blobs):
            pass

    def _transient_downloads(self) -> list[os.DirEntry[str]]:
        """Lists the downloaded videos and other large files of any revision of a remote source."""
        files = {file.name: file for file in os.scandir(self.snapshot.blobs)}
        return [
            file
            for name, file in files.items()
            if name.removesuffix(UNFINISHED) + EXCERPTS in files and file.stat().st_size
        ]

    @contextmanager
    def keeping_excerpts(
        self, budget: int, cached_map: CachedMap, progress: Progress
    ) -> Iterator[CachedMap]:
        """Saves on the disk what is read from a remote source's server during the `with` body.

        The body lists the episodes, so a later listing needs no request. It gets a `cached_map`
        during whose jobs no bytes are saved, since the jobs' results are cached anyway.
        """
        files = list(os.scandir(self.snapshot.blobs))
        saved = sum(file.stat().st_size for file in files if file.name.endswith(EXCERPTS))
        used = sum(file.stat().st_size for file in files)
        allowance = Allowance(min(int(budget * _SHARE_OF_EXCERPTS) - saved, budget - used))

        def without_excerpts(task: Callable[[Any], Any], jobs: Mapping[str, Any]) -> Any:
            with self._allowing(None):  # nor may a worker that is forked now inherit the allowance
                return cached_map(task, jobs)

        self._listing_since = time.monotonic()
        with self._allowing(allowance):
            yield cached_map if cached_map is uncached_map else without_excerpts
        if allowance.fell_short:
            progress.note(
                "The files' indexes exceed a quarter of `download_budget`, so some are requested "
                "again by each build"
            )

    @contextmanager
    def _allowing(self, allowance: Allowance | None) -> Iterator[None]:
        """Sets how much of what is read from the server may be saved, during a `with` body."""
        before, self._allowance = self._allowance, allowance
        try:
            yield
        finally:
            self._allowance = before

    def reader(self, name: str) -> RangeReader:
        """Opens a remote file for reading from its server, or from the parts that were saved."""
        excerpts = Excerpts(self._excerpts_file(name), self._allowance)
        return RangeReader(self.snapshot.files[name].size, partial(self._request, name), excerpts)

    def _request(self, name: str, start: int, stop: int) -> bytes:
        """Requests a byte range of a remote file, with retries."""
        snapshot, content = self.snapshot, bytearray()
        if self._allowance and time.monotonic() - self._listing_since > _SILENT_SECONDS:
            note_wait(f"still listing the episodes of {snapshot.remote.url}, which is done once.")

        def request_rest() -> None:
            file, first = snapshot.files[name], start + len(content)
            with closing(snapshot.remote.read(snapshot.commit, name, file, first, stop)) as pieces:
                for piece in pieces:
                    content.extend(piece)
                    if start + len(content) > stop:  # the server ignores ranges
                        break
            if start + len(content) == first:
                raise PassingFailure(f"{name} is shorter than listed", "Run again later.")

        while start + len(content) < stop:
            retrying(request_rest)
        return bytes(content[: stop - start])

    def _excerpts_file(self, name: str) -> Path:
        return self.snapshot.blob(name).with_suffix(EXCERPTS)
