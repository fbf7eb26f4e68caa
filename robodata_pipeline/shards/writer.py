"""Writes one shard."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robodata_pipeline.format import tar
from robodata_pipeline.format.manifest import (
    CHECKSUM_TYPE,
    CHECKSUMS,
    INDEX,
    INDEX_TYPE,
    FileInfo,
    Manifest,
)
from robodata_pipeline.publish.update import Destination
from robodata_pipeline.shards.plan import Shard
from robodata_pipeline.shards.rows import RowTable
from robodata_pipeline.shards.samples import Assembler, SampleFormat
from robodata_pipeline.storage.folder import Folder


class Listing(NamedTuple):
    """The size and checksum of each sample in a shard, for index.bin and checksums.bin."""

    sizes: NDArray[np.uint32]
    checksums: NDArray[np.uint64]

    @classmethod
    def of(cls, sizes: ArrayLike, checksums: ArrayLike) -> "Listing":
        return cls(np.array(sizes, INDEX_TYPE), np.array(checksums, CHECKSUM_TYPE))


def by_shard(manifest: Manifest, content: bytes, dtype: str) -> dict[str, NDArray[Any]]:
    """Splits the bytes of a file with one number per sample into arrays, by shard name.

    The file is index.bin or checksums.bin.
    """
    ends = np.cumsum([info.samples for info in manifest.shard_info.values()])
    parts = np.split(np.frombuffer(content, dtype), ends)
    return dict(zip(manifest.shard_info, parts, strict=False))


def read_listings(folder: Folder, manifest: Manifest) -> dict[str, Listing]:
    """Reads the sizes and checksums of the samples in each JPEG shard of a dataset version."""
    sizes = by_shard(manifest, folder.read(INDEX), INDEX_TYPE)
    checksums = by_shard(manifest, folder.read(CHECKSUMS), CHECKSUM_TYPE)
    return {name: Listing(sizes[name], checksums[name]) for name in sizes}


class Written(NamedTuple):
    """A packed shard's size and checksum, and those of its samples, as a worker reports them."""

    info: FileInfo | None  # None where only the listing was wanted
    listing: Listing


@dataclass(frozen=True)
class ShardJob:
    """A worker's job of packing one shard: its samples, their format, and where to write it."""

    shard: Shard
    table: RowTable
    format: SampleFormat
    destination: Destination | None  # None where only the listing is wanted


def write_or_discard(
    destination: Destination | None, name: str, pieces: Iterable[bytes | memoryview]
) -> FileInfo | None:
    """Writes a shard's bytes to the destination, and returns the file's size and checksum.

    Without a destination the bytes are still made, since making them also fills the shard's index.
    """
    if destination:
        return destination.put(name, pieces)
    for _ in pieces:
        pass
    return None


def write_shard(job: ShardJob) -> Written:
    """Builds one JPEG shard, and returns its samples' sizes and checksums.

    The shard is written only if the job has a destination.
    """
    sizes: list[int] = []
    checksums: list[int] = []

    def pieces() -> Iterator[bytes | memoryview]:
        for batch in Assembler(job.table, job.format).batches(job.shard.rows()):
            sizes.extend(batch.sizes)
            checksums.extend(batch.checksums)
            yield batch.content
        yield tar.END_OF_ARCHIVE

    info = write_or_discard(job.destination, job.shard.name, pieces())
    return Written(info, Listing.of(sizes, checksums))
