"""Defines what a local mirror needs of the remote place that it copies."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import ClassVar, NamedTuple

from robodata_pipeline.config.urls import SourceUrl


class RemoteFile(NamedTuple):
    """The size and the hashes of one file, as the Hub or a bucket lists it."""

    size: int
    tag: str  # changes with the content: Git's id, an ETag, an MD5 or a generation
    sha256: str | None = None


class RemoteListing(NamedTuple):
    """The files of a remote source at one commit, or at one moment where it has no commits."""

    commit: str | None
    files: dict[str, RemoteFile]  # their paths start as `SourceUrl.path` does


@dataclass(frozen=True)
class Remote(ABC):
    """The interface for listing and downloading a dataset on the Hub or in a bucket."""

    url: SourceUrl
    has_certain_hashes: ClassVar[bool]  # whether a `listed_digest` is sure to be the content's

    @property
    def is_offline(self) -> bool:
        """Tells whether the user has asked to work offline, from files downloaded before."""
        return False

    def commit(self) -> str | None:
        """Returns the commit that a dataset's URL points to now, or None if it has no commits."""
        return None

    @abstractmethod
    def files(self, commit: str | None) -> dict[str, RemoteFile]:
        """Lists the files of a remote dataset, at a commit if it has commits.

        If the URL names a single file, the list has that file and its .json sidecar.
        """

    @abstractmethod
    def read(
        self, commit: str | None, name: str, file: RemoteFile, start: int, stop: int
    ) -> Generator[bytes, None, None]:
        """Yields a remote file's bytes from `start` to `stop`. If it ends early, call it again."""

    @abstractmethod
    def listed_digest(self, file: RemoteFile) -> str | None:
        """Returns the hash that the server lists for a remote file's content, if it lists one."""

    @abstractmethod
    def digest_of(self, path: Path, file: RemoteFile) -> str:
        """Hashes a downloaded file as the server does, so that the two hashes can be compared."""

    @abstractmethod
    def blob_of(self, name: str, file: RemoteFile) -> str:
        """Returns the name of a remote file's copy in the download cache.

        Two files get the same name only if their content is the same.
        """


def is_namesake(name: str, path: str) -> bool:
    """Tells whether `name` is the file at `path` or goes with it, as a .json does with its .h5."""
    return name == path or name == str(PurePosixPath(path).with_suffix(".json"))
