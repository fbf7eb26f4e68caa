"""Writes one shard."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robodata_pipeline.format import tar
from robodata_pipeline.format.manifest import CHECKSUM_TYPE, INDEX_TYPE, FileInfo, Manifest
from robodata_pipeline.shards.plan import Shard
from robodata_pipeline.shards.rows import RowTable
from robodata_pipeline.shards.samples import Assembler, SampleFormat
from robodata_pipeline.storage.atomic import partial_file
from robodata_pipeline.storage.folder import Folder


@dataclass(frozen=True)
class Destination:
    folder: Folder
    scratch: Path
    may_keep: bool  # whether a file that an interrupted build left there may stand

    def put(self, name: str, pieces: Iterable[bytes | memoryview]) -> FileInfo:
        checksum = hashlib.sha256()
        with partial_file(self.scratch) as partial:
            with open(partial, "xb") as file:
                for piece in pieces:
                    checksum.update(piece)
                    file.write(piece)
                info = FileInfo(size=file.tell(), sha256=checksum.hexdigest())
            self.folder.move_in(name, partial, info.sha256 if self.may_keep else None)
        return info


class Listing(NamedTuple):
    """A shard's part of index.bin and of checksums.bin."""

    sizes: NDArray[np.uint32]
    checksums: NDArray[np.uint64]

    @classmethod
    def of(cls, sizes: ArrayLike, checksums: ArrayLike) -> "Listing":
        return cls(np.array(sizes, INDEX_TYPE), np.array(checksums, CHECKSUM_TYPE))


def by_shard(manifest: Manifest, content: bytes, dtype: str) -> dict[str, NDArray[Any]]:
    """Each shard's part of index.bin or of checksums.bin."""
    ends = np.cumsum([info.samples for info in manifest.shard_info.values()])
    parts = np.split(np.frombuffer(content, dtype), ends)
    return dict(zip(manifest.shard_info, parts, strict=False))


class Written(NamedTuple):
    info: FileInfo | None  # None where only the listing was wanted
    listing: Listing


@dataclass(frozen=True)
class ShardJob:
    shard: Shard
    table: RowTable
    format: SampleFormat
    destination: Destination | None  # None where only the listing is wanted


def write_shard(job: ShardJob) -> Written:
    sizes: list[int] = []
    checksums: list[int] = []

    def pieces() -> Iterator[bytes | memoryview]:
        for batch in Assembler(job.table, job.format).batches(job.shard.rows()):
            sizes.extend(batch.sizes)
            checksums.extend(batch.checksums)
            yield batch.content
        yield tar.END_OF_ARCHIVE

    info = None
    if job.destination:
        info = job.destination.put(job.shard.name, pieces())
    else:
        for _ in pieces():
            pass
    return Written(info, Listing.of(sizes, checksums))
