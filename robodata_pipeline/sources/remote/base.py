"""What a mirror needs of the place that it mirrors."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import ClassVar, NamedTuple

from robodata_pipeline.config.urls import SourceUrl


class RemoteFile(NamedTuple):
    size: int
    tag: str  # changes with the content: Git's id, or the ETag
    sha256: str | None = None


class Listing(NamedTuple):
    commit: str | None
    files: dict[str, RemoteFile]  # their paths start as `SourceUrl.path` does


@dataclass(frozen=True)
class Remote(ABC):
    url: SourceUrl
    has_certain_hashes: ClassVar[bool]  # whether a `listed_digest` is sure to be the content's

    @property
    def is_offline(self) -> bool:
        """Whether the user has asked to work from what was fetched before."""
        return False

    def commit(self) -> str | None:
        """The one that the URL leads to now. None where there are no commits."""
        return None

    @abstractmethod
    def files(self, commit: str | None) -> dict[str, RemoteFile]:
        """Those under the URL. For the URL of one file, that file and its namesakes."""

    @abstractmethod
    def read(self, commit: str | None, name: str, file: RemoteFile, start: int) -> Iterator[bytes]:
        """The bytes from `start` on. It may stop before the end, and is then called again."""

    @abstractmethod
    def listed_digest(self, file: RemoteFile) -> str | None:
        """Returns the hash that the listing gives for a file's content, if it gives one."""

    @abstractmethod
    def digest_of(self, path: Path, file: RemoteFile) -> str:
        """Hashes the local copy of a file in the way of its `listed_digest`."""

    @abstractmethod
    def blob_of(self, name: str, file: RemoteFile) -> str:
        """A key that is the same for files which are certainly equal."""


def is_namesake(name: str, path: str) -> bool:
    """Whether `name` is the file at `path` or goes with it, as a .json does with its .h5."""
    return name == path or name == str(PurePosixPath(path).with_suffix(".json"))
