"""Keeps the local copy of a remote source within its `download_budget`.

Large files, such as videos, are not downloaded to be listed. They are *opened up* instead: from
then on readers get their bytes from the server, the server's hash stands in for their fingerprint,
and a build downloads them for as long as it converts them. Beside the blob of each lies
`<key>.excerpts`, with the parts that the listing read.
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
        return _copy_in(parts[1], parts[2]), parts[3]

    def listed(self) -> tuple[int, str] | None:
        copy, name = self.locate()
        if not copy.is_opened_up(name):
            return None
        return copy.snapshot.files[name].size, copy.snapshot.blob(name).name

    def open_remote(self) -> BinaryIO | None:
        copy, name = self.locate()
        is_remote = copy.is_opened_up(name) and copy.snapshot.lacking([name])
        return cast(BinaryIO, copy.reader(name)) if is_remote else None

    def open(  # type: ignore[override]
        self, mode: str = "r", buffering: int = -1, *arguments: Any, **options: Any
    ) -> IO[Any]:
        if mode == "rb" and (remote := self.open_remote()):
            return io.BufferedReader(cast(RangeReader, remote)) if buffering else remote
        return super().open(mode, buffering, *arguments, **options)


@lru_cache(16)
def _copy_in(mirror: str, key: str) -> "BudgetedCopy":
    """Loads a remote source's URL and list of files from the cache, once in each process."""
    url = SourceUrl(**json.loads(Path(mirror, URL_FILE).read_bytes()))
    return BudgetedCopy(Mirror(url, Path(mirror)).saved_snapshot(key))


class BudgetedCopy:
    """The local copy of one state of a remote source, whose large files come and go."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._allowance: Allowance | None = None  # for excerpts, while the source is being listed
        self._listing_since = 0.0

    def is_opened_up(self, name: str) -> bool:
        """Tells whether a remote file is read from the server whenever it is not on the disk."""
        return name in self.snapshot.files and os.path.exists(self._log(name))

    def open_up(self, names: Sequence[str], pattern: str, budget: int) -> list[str]:
        """Lets the remote files whose names match `pattern` be read from the server.

        Returns the other names, which must be downloaded for good. Raises if those together, or
        any one file, exceed the budget.
        """
        large = set(matching(names, pattern))
        lasting = [name for name in names if name not in large]
        largest = max(large or names, key=lambda name: self.size_of([name]))
        if large and self.size_of([largest]) > budget:
            raise RobodataError(
                f"{largest} has {human_bytes(self.size_of([largest]))}, and files are downloaded "
                f"whole. Raise `download_budget` from {human_bytes(budget)} to twice that or more."
            )
        if lasting:
            self.release(keeping=())
            if self.size_of(lasting) + self.lasting_bytes() > budget:
                raise RobodataError(
                    f"{some_of(lasting, 3)} must stay on the disk, and with "
                    f"{human_bytes(self.size_of(lasting))} do not fit in `download_budget`. Only "
                    "TFRecord, HDF5, MCAP and .bag files, and LeRobot's and DROID's tables and "
                    "MP4s, come and go. Raise the budget, or choose fewer `episodes` or `cameras`."
                )
        for name in large:
            self.snapshot.blob(name).touch()  # a listing may be cached under the files' times
            self._log(name).touch()
        return lasting

    def size_of(self, names: Collection[str]) -> int:
        return sum(self.snapshot.files[name].size for name in names)

    def lasting_bytes(self) -> int:
        """Sums the sizes of the downloads that stay on the disk: metadata and files' indexes."""
        passing = {file.name for file in self._passing()}
        files = os.scandir(self.snapshot.blobs)
        return sum(file.stat().st_size for file in files if file.name not in passing)

    def release(self, keeping: Collection[str]) -> None:
        """Frees the disk of a remote source's large files, whole or partial, but for `keeping`."""
        kept = {self.snapshot.blob(name).name for name in keeping}
        for file in self._passing():
            if file.name.removesuffix(UNFINISHED) not in kept:
                # Not truncated, so that whoever has it open can read on.
                os.unlink(file)
                if not file.name.endswith(UNFINISHED):
                    Path(file).touch()

    def _passing(self) -> list[os.DirEntry[str]]:
        """Lists the downloads of large files that take space now, of any state of the source."""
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

        It gives a `cached_map` whose jobs save nothing, where their results are cached anyway.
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
        before, self._allowance = self._allowance, allowance
        try:
            yield
        finally:
            self._allowance = before

    def reader(self, name: str) -> RangeReader:
        """Opens a remote file for reading from its server, or from the parts that were saved."""
        excerpts = Excerpts(self._log(name), self._allowance)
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

    def _log(self, name: str) -> Path:
        return self.snapshot.blob(name).with_suffix(EXCERPTS)
