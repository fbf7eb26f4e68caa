"""Reads and writes a prefix in a bucket of an object store, through that store's fsspec library."""

import io
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

from robodata_pipeline.core.errors import RobodataError, missing_extra
from robodata_pipeline.storage.folder import Folder, Span, Stored, merge_spans
from robodata_pipeline.storage.retrying import retrying

AGAIN = "and run again; finished work is kept."
PASSING_STATUSES = "408", "429", "500", "502", "503", "504"
_READ_BYTES = 16 << 20


class ObjectStore(ABC):
    """Holds what differs between S3 and Google Cloud Storage: clients, errors and field names.

    `info` is always the description of an object that fsspec's `info` and `find` return.
    """

    scheme: ClassVar[str]
    extra: ClassVar[str]  # of the package, which installs its library
    endpoint_variable: ClassVar[str]
    metadata_option: ClassVar[str]  # of `put_file`

    def ask(self, place: str, method: str, *arguments: Any, **options: Any) -> Any:
        """Calls a method of a bucket's fsspec file system, and retries it after network failures.

        It must be safe to repeat. `place` is the URL to name in errors.
        """
        try:
            return retrying(partial(self.call, place, method, *arguments, **options))
        except ImportError:
            missing = missing_extra(f"{self.scheme}://", self.extra)
            remedy = f"{missing}, or for robodata-client './client[{self.extra}]'"
            raise RobodataError(remedy) from None

    @abstractmethod
    def call(self, place: str, method: str, *arguments: Any, **options: Any) -> Any:
        """Calls a method of a bucket's fsspec file system once, and rewords its errors."""

    @abstractmethod
    def modified(self, info: Mapping[str, Any]) -> float:
        """Returns when an object in a bucket was written, in seconds by the server's clock."""

    @abstractmethod
    def mark(self, info: Mapping[str, Any]) -> str:
        """Returns a text that changes whenever an object in a bucket is written again."""

    @abstractmethod
    def tags(self, info: Mapping[str, Any]) -> list[str]:
        """Returns a bucket object's ETag, or its MD5 and generation, to tell if it has changed."""

    @abstractmethod
    def metadata(self, place: str, key: str) -> Mapping[str, str]:
        """Requests the keys and values that were attached to an object when it was uploaded."""


@dataclass(frozen=True)
class BucketFolder(Folder):
    """A prefix in a bucket of S3 or Google Cloud Storage."""

    store: ObjectStore
    path: str  # "bucket/prefix"

    def __str__(self) -> str:
        return f"{self.store.scheme}://{self.path}"

    def __truediv__(self, name: str) -> "BucketFolder":
        return BucketFolder(self.store, f"{self.path}/{name}".rstrip("/"))

    @property
    def parent(self) -> "BucketFolder":
        return BucketFolder(self.store, self.path.rpartition("/")[0])

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def files(self) -> dict[str, Stored]:
        with suppress(FileNotFoundError):
            return {
                key[len(self.path) + 1 :]: Stored(
                    info["size"], self.store.modified(info), self.store.mark(info)
                )
                for key, info in self._ask("find", self.path, detail=True).items()
                if key.startswith(f"{self.path}/") and not key.endswith("/")
            }
        return {}

    def objects(self) -> dict[str, tuple[int, str]]:
        """Returns the size and ETag (or the like) of each object at or under a bucket's prefix."""
        with suppress(FileNotFoundError):
            return {
                key: (info["size"], self.store.tags(info)[0])
                for key, info in self._ask("find", self.path, detail=True).items()
                if info["type"] == "file" and not key.endswith("/")
            }
        return {}

    def has_tag(self, name: str, tag: str) -> bool:
        """Tells whether an object in a bucket still has this ETag, MD5 or generation number."""
        info = self._ask("info", f"{self.path}/{name}")
        return info["type"] == "file" and tag in self.store.tags(info)

    def children(self) -> list[str]:
        with suppress(FileNotFoundError):
            keys = (key.rstrip("/") for key in self._ask("ls", self.path))
            return sorted({key.rpartition("/")[2] for key in keys if key != self.path})
        return []

    def open(self, name: str) -> BinaryIO:
        size = self._ask("size", f"{self.path}/{name}")
        return io.BufferedReader(_ObjectReader(self, name, size), _READ_BYTES)

    def read(self, name: str) -> bytes:
        return bytes(self._ask("cat_file", f"{self.path}/{name}"))

    def read_spans(self, spans: Sequence[Span]) -> Iterator[bytes]:
        merged = merge_spans(spans)
        keys = [f"{self.path}/{span.name}" for span in merged]
        starts, ends = (
            [span.offset for span in merged],
            [span.offset + span.size for span in merged],
        )
        contents = self._ask("cat_ranges", keys, starts, ends, on_error="raise")
        if any(len(content) > span.size for content, span in zip(contents, merged, strict=True)):
            raise RobodataError(
                f"the server of {self} sent more than the range that was asked for. Check "
                f"{self.store.endpoint_variable} and that no proxy answers in its place."
            )
        beginnings = [span[:2] for span in merged]
        for span in spans:
            at = bisect_right(beginnings, span[:2]) - 1
            yield contents[at][span.offset - starts[at] : span.offset - starts[at] + span.size]

    def write(self, name: str, content: bytes) -> None:
        try:
            self._ask("pipe_file", f"{self.path}/{name}", content)
        except FileNotFoundError:
            raise RobodataError(f"the bucket of {self} does not exist. Create it first.") from None

    def move_in(self, name: str, file: Path, sha256: str | None = None) -> None:
        key = f"{self.path}/{name}"
        if not (sha256 and self._sha256_of(key) == sha256):
            metadata = {self.store.metadata_option: {"sha256": sha256 or "unknown"}}
            self._ask("put_file", str(file), key, **metadata)
        file.unlink()

    def copy_in(self, name: str, source: "BucketFolder", source_name: str) -> None:
        self._ask("cp_file", f"{source.path}/{source_name}", f"{self.path}/{name}")

    def fsync(self, name: str) -> None:
        pass  # an upload is durable once it ends

    def remove(self, names: Iterable[str]) -> None:
        # One by one: deleting in bulk would take brackets and stars in a name for a pattern.
        for name in names:
            with suppress(FileNotFoundError):
                self._ask("rm_file", f"{self.path}/{name}")

    def _sha256_of(self, key: str) -> str | None:
        with suppress(FileNotFoundError):
            return self.store.metadata(str(self), key).get("sha256")
        return None

    def _ask(self, method: str, *arguments: Any, **options: Any) -> Any:
        return self.store.ask(str(self), method, *arguments, **options)


class _ObjectReader(io.RawIOBase):
    """An object in a bucket as a file, which is fetched range by range as it is read."""

    def __init__(self, folder: BucketFolder, name: str, size: int) -> None:
        self._folder, self._name, self._size, self._at = folder, name, size, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        wanted = Span(self._name, self._at, min(len(buffer), self._size - self._at))
        content = next(self._folder.read_spans([wanted])) if wanted.size else b""
        buffer[: len(content)] = content
        self._at += len(content)
        return len(content)
