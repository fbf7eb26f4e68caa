"""Reads and writes a prefix in an S3 bucket, with the standard AWS settings for access."""

import io
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.storage.folder import Folder, Span, Stored, merge_spans
from robodata_pipeline.storage.s3_requests import ask

_READ_BYTES = 16 << 20


@dataclass(frozen=True)
class S3Folder(Folder):
    path: str  # "bucket/prefix"

    def __str__(self) -> str:
        return f"s3://{self.path}"

    def __truediv__(self, name: str) -> "S3Folder":
        return S3Folder(f"{self.path}/{name}".rstrip("/"))

    @property
    def parent(self) -> "S3Folder":
        return S3Folder(self.path.rpartition("/")[0])

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def files(self) -> dict[str, Stored]:
        with suppress(FileNotFoundError):
            return {
                key[len(self.path) + 1 :]: Stored(
                    info["size"],
                    info["LastModified"].timestamp(),
                    f"{info.get('ETag')} {info['LastModified']}",
                )
                for key, info in self._ask("find", self.path, detail=True).items()
                if key.startswith(f"{self.path}/") and not key.endswith("/")
            }
        return {}

    def objects(self) -> dict[str, tuple[int, str]]:
        """Returns the size and ETag of each object under this prefix, or with this very key."""
        with suppress(FileNotFoundError):
            return {
                key: (info["size"], info["ETag"].strip('"'))
                for key, info in self._ask("find", self.path, detail=True).items()
                if info["type"] == "file" and not key.endswith("/")
            }
        return {}

    def etag(self, name: str) -> str:
        return str(self._ask("info", f"{self.path}/{name}").get("ETag", "")).strip('"')

    def children(self) -> list[str]:
        with suppress(FileNotFoundError):
            keys = (key.rstrip("/") for key in self._ask("ls", self.path))
            return sorted({key.rpartition("/")[2] for key in keys if key != self.path})
        return []

    def open(self, name: str) -> BinaryIO:
        size = self._ask("size", f"{self.path}/{name}")
        return io.BufferedReader(_Download(self, name, size), _READ_BYTES)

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
                "AWS_ENDPOINT_URL and that no proxy answers in its place."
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
            self._ask("put_file", str(file), key, Metadata={"sha256": sha256 or "unknown"})
        file.unlink()

    def copy_in(self, name: str, source: "S3Folder", source_name: str) -> None:
        self._ask("cp_file", f"{source.path}/{source_name}", f"{self.path}/{name}")

    def fsync(self, name: str) -> None:
        pass  # an upload is durable once it ends

    def remove(self, names: Iterable[str]) -> None:
        # One by one: deleting in bulk would take brackets and stars in a name for a pattern.
        for name in names:
            self._ask("rm_file", f"{self.path}/{name}")

    def _sha256_of(self, key: str) -> str | None:
        with suppress(FileNotFoundError):
            return str(self._ask("metadata", key).get("sha256"))
        return None

    def _ask(self, method: str, *arguments: Any, **options: Any) -> Any:
        return ask(str(self), method, *arguments, **options)


class _Download(io.RawIOBase):
    """An object in S3 as a file, which is fetched range by range as it is read."""

    def __init__(self, folder: S3Folder, name: str, size: int) -> None:
        self._folder, self._name, self._size, self._at = folder, name, size, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        wanted = Span(self._name, self._at, min(len(buffer), self._size - self._at))
        content = next(self._folder.read_spans([wanted])) if wanted.size else b""
        buffer[: len(content)] = content
        self._at += len(content)
        return len(content)
