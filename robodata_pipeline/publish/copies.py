"""Reads published files for a copy elsewhere, and checks each against its checksum on the way."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.publish.files import FileSet
from robodata_pipeline.storage.folder import Folder

_BYTES_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Copy:
    """A dataset file to be copied elsewhere: its size, its checksum, and its path or content."""

    size: int
    sha256: str
    original: Folder | bytes  # a published file's path, or the content itself

    @classmethod
    def of_bytes(cls, content: bytes) -> Self:
        return cls(len(content), hashlib.sha256(content).hexdigest(), content)

    def pieces(self) -> Iterator[bytes]:
        """Yields a file's content in pieces, and then raises if it failed its checksum."""
        if isinstance(self.original, bytes):
            yield self.original
            return
        digest = hashlib.sha256()
        with self.original.parent.open(self.original.name) as file:
            while piece := file.read(_BYTES_AT_ONCE):
                digest.update(piece)
                yield piece
        if digest.hexdigest() != self.sha256:
            raise _damaged(self.original, "fails its checksum")

    def read(self) -> bytes:
        return b"".join(self.pieces())


def copies_of(files: FileSet) -> dict[str, Copy]:
    """Lists the files of a dataset version or an export by name, and raises if one is missing."""
    for name, fault in files.faults().items():
        raise _damaged(files.folder / name, fault)
    return {
        name: Copy(record.size, record.sha256, files.folder / name)
        for name, record in files.records.items()
    }


def _damaged(file: Folder, fault: str) -> RobodataError:
    return RobodataError(
        f"{file} {fault}, so nothing was handed over. If it is of the current version, "
        "`robodata verify` and then a build replace it."
    )
