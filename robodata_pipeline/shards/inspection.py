"""Reads a shard of either format back for `verify`, and checks its checksum."""

import hashlib
import io
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import BinaryIO, NamedTuple

from robodata_pipeline.format import tar
from robodata_pipeline.format.manifest import ShardInfo
from robodata_pipeline.storage.folder import Folder


class Inspected(NamedTuple):
    """What reading a shard back found: damage to the file, and differences from the source."""

    damage: str | None
    differences: dict[int, str]  # the first in each episode


class Sample(NamedTuple):
    """One WebDataset sample as it was read from a shard."""

    key: str
    members: dict[str, bytes]  # by suffix
    size: int  # with its tar headers and padding


@dataclass(frozen=True)
class Inspection:
    """A worker's job of verifying one shard. Subclasses add what its samples should contain."""

    folder: Folder
    name: str
    info: ShardInfo

    def check_samples(self, stream: "HashedFile") -> Inspected:
        """Returns a shard's mismatch with its index, or its differences from the source.

        The source is compared only if it was read again. This default finds nothing.
        """
        return Inspected(None, {})


def inspect_shard(job: Inspection) -> Inspected:
    """Reads a whole shard, and returns any damage to it and differences from the source.

    It checks both the file's checksum and its samples.
    """
    with job.folder.open(job.name) as file:
        stream = HashedFile(file)
        try:
            found = job.check_samples(stream)
        except (tarfile.TarError, zipfile.BadZipFile, ValueError, KeyError):
            found = Inspected("holds a sample that cannot be read", {})
        while stream.read(1 << 20):
            pass
    is_intact = stream.checksum.hexdigest() == job.info.sha256
    return found if is_intact else Inspected("fails its checksum", {})


class HashedFile(io.RawIOBase):
    """Reads a file in order, and keeps the SHA-256 of all that was read."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.checksum = file, hashlib.sha256()

    def read(self, size: int = -1) -> bytes:
        content = self._file.read(size)
        self.checksum.update(content)
        return content


def by_tarfile(stream: HashedFile) -> Iterator[tuple[str, bytes]]:
    """Yields a shard's members through `tarfile`: slow, but it shares no code with the writer."""
    with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as archive:
        yield from (
            (member.name, file.read())
            for member in archive
            if (file := archive.extractfile(member))
        )


def samples_of(read: Iterator[tuple[str, bytes]]) -> Iterator[Sample]:
    """Groups the files of a shard into WebDataset samples."""
    for key, group in groupby(read, lambda member: member[0].partition(".")[0]):
        members = {name.partition(".")[2]: content for name, content in group}
        blocks = sum(1 + -(-len(content) // tar.BLOCK) for content in members.values())
        yield Sample(key, members, blocks * tar.BLOCK)
