"""Defines what publishing, checking and loading need of a folder, on a disk or in a bucket."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from typing_extensions import Self  # noqa: UP035, since the client runs on Python 3.10


class Stored(NamedTuple):
    """The size, modification time and identity of a file on a disk or in a bucket."""

    size: int
    modified: float  # seconds, by the clock of whatever stores it
    mark: str = ""  # changes whenever the file is touched
    inode: int | None = None  # the same for hard links of one file
    links: int = 1


class Span(NamedTuple):
    """A range of bytes in one of a folder's files."""

    name: str
    offset: int
    size: int


class Folder(ABC):
    """A folder on a disk, or a prefix in a bucket.

    Names are relative and may hold slashes. A missing file raises FileNotFoundError, and a file
    appears whole or not at all. Folders can be pickled, to go to workers.
    """

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @property
    @abstractmethod
    def parent(self) -> Self: ...

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def files(self) -> dict[str, Stored]:
        """Lists a folder's files at any depth, with sizes and times. A missing folder has none."""

    @abstractmethod
    def children(self) -> list[str]:
        """Returns the names of the files and subfolders directly inside this folder."""

    @abstractmethod
    def open(self, name: str) -> BinaryIO:
        """Opens a file for reading from start to end."""

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def read_spans(self, spans: Sequence[Span]) -> Iterator[bytes]:
        """Yields the content of each byte range in order, or less of it where a file ends early."""

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """Writes a file, and returns once it would survive a power cut."""

    @abstractmethod
    def move_in(self, name: str, file: Path, sha256: str | None = None) -> None:
        """Moves a local file into this folder as `name`.

        The upload may be skipped if the file already there has the checksum `sha256`.
        """

    @abstractmethod
    def copy_in(self, name: str, source: Self, source_name: str) -> None:
        """Copies a file from another folder, by a hard link or within a bucket where possible.

        It is as durable as the next `write` to this folder.
        """

    @abstractmethod
    def fsync(self, name: str) -> None:
        """Waits until a file that was moved into this folder would survive a power cut."""

    @abstractmethod
    def remove(self, names: Iterable[str]) -> None:
        """Deletes files, and the folders that this leaves empty. A missing file is no error."""


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Joins byte ranges that touch or overlap, and returns them sorted by file and offset."""
    merged: list[Span] = []
    for span in sorted(spans):
        last = merged[-1] if merged else None
        if last and last.name == span.name and span.offset <= last.offset + last.size:
            size = max(last.size, span.offset + span.size - last.offset)
            merged[-1] = Span(last.name, last.offset, size)
        else:
            merged.append(span)
    return merged
