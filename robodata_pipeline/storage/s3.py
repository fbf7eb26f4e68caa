"""A prefix in an S3 bucket. Credentials and the endpoint come from the standard AWS settings."""

import io
import os
import random
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from robodata_pipeline.core.errors import RobodataError, missing_extra
from robodata_pipeline.storage.folder import Folder, Span, Stored, merge_spans

RETRY_SECONDS = 60
_LONGEST_PAUSE = 5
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
        """The size and the ETag of each object under this prefix, or of the one with this key."""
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
        starts, ends = [one.offset for one in merged], [one.offset + one.size for one in merged]
        contents = self._ask("cat_ranges", keys, starts, ends, on_error="raise")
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
        """The libraries' errors can quote keys and signed URLs, so none is passed on or chained."""
        try:
            import aiohttp
            import s3fs
            from botocore import exceptions
        except ImportError:
            missing = missing_extra("s3://", "s3")
            raise RobodataError(f"{missing}, or for robodata-client './client[s3]'") from None
        failure: Exception
        try:
            # fsspec keeps one of these for each process and thread.
            call = getattr(s3fs.S3FileSystem(use_listings_cache=False), method)
            return _retrying(lambda: call(*arguments, **options))
        except FileNotFoundError:
            failure = FileNotFoundError(2, "No such object", str(self))
        except (
            exceptions.NoCredentialsError,
            exceptions.PartialCredentialsError,
            exceptions.ProfileNotFound,
        ):
            failure = RobodataError(
                f"there are no credentials for {self}. Set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
            )
        except PermissionError:
            failure = RobodataError(
                f"access to {self} is denied. Check the credentials and their rights."
            )
        except (
            exceptions.BotoCoreError,
            exceptions.ClientError,
            aiohttp.ClientError,
            OSError,
            ValueError,
        ) as error:
            failure = RobodataError(
                f"cannot reach {self} ({type(error).__name__}). Check the network and "
                "AWS_ENDPOINT_URL, and run again; finished work is kept."
            )
        raise failure


def _retrying(call: Callable[[], Any]) -> Any:
    """Outlasts a short outage. Every call that a folder makes is safe to repeat.

    More attempts in botocore would not do: it never repeats a download that broke off, and
    parallel requests soon use up its budget of retries.
    """
    deadline, pause = None, 0.25
    while True:
        try:
            return call()
        except Exception as error:
            deadline = deadline or time.monotonic() + RETRY_SECONDS
            if not _may_pass(error) or time.monotonic() > deadline or _user_chose_retries():
                raise
        time.sleep(pause * random.uniform(0.5, 1))
        pause = min(2 * pause, _LONGEST_PAUSE)


def _may_pass(error: Exception) -> bool:
    import aiohttp
    from botocore import exceptions, parsers

    answer = error.__cause__  # s3fs raises the server's answers as OSError
    if isinstance(answer, exceptions.ClientError):
        status = answer.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return status in (408, 429, 500, 502, 503, 504) or isinstance(error, TimeoutError)
    broken_off = (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        exceptions.IncompleteReadError,
        parsers.ResponseParserError,
        aiohttp.ClientError,
        ConnectionError,
        TimeoutError,
    )
    return isinstance(error, broken_off) and not isinstance(error, exceptions.SSLError)


def _user_chose_retries() -> bool:
    from botocore.session import Session

    profile = Session().get_scoped_config()
    settings = ("max_attempts", "retry_mode")
    return any(name in profile or f"AWS_{name.upper()}" in os.environ for name in settings)


class _Download(io.RawIOBase):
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
