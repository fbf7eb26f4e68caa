"""Packs shards in two passes, for an episode cache that is larger than memory.

A shuffled shard draws on all episodes, so writing it straight away takes a seek for each JPEG.
Instead, the shards are divided into buckets that fit in memory. The first pass reads the cache in
order and writes spill files of finished samples, sorted by bucket. The second reads one bucket's
part of every spill file, and merges those into its shards. Their bytes are the same either way.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.batching import slices
from robodata_pipeline.core.cameras import FRAME_ADDRESS
from robodata_pipeline.format import tar
from robodata_pipeline.ingest.spans import SpanReader
from robodata_pipeline.publish.update import Destination
from robodata_pipeline.shards.plan import Division, Shard
from robodata_pipeline.shards.rows import RowTable, gather
from robodata_pipeline.shards.samples import BATCH_BYTES, Assembler, SampleFormat
from robodata_pipeline.shards.writer import Listing, Written


@dataclass(frozen=True)
class SpillJob:
    """A worker's job of writing a range of samples to a scratch file, sorted for later shards.

    It belongs to the first of two passes, which pack datasets too large to shuffle in memory.
    """

    number: int
    rows: range
    division: Division
    buckets: Ints  # of each of the division's shards; -1 for one that is not wanted
    table: RowTable
    format: SampleFormat


@dataclass(frozen=True)
class SpillFiles:
    """The temporary files that hold encoded samples until they are merged into shards."""

    folder: Path
    count: int

    def paths(self) -> NDArray[np.bytes_]:
        return np.array(
            [os.fsencode(f"{self.folder}/spill-{number}") for number in range(self.count)]
        )

    def addresses(self, rows: Ints) -> NDArray[Any]:
        size = FRAME_ADDRESS.itemsize
        return gather(self.folder / "addresses", rows * size, size).view(FRAME_ADDRESS)[:, 0]


def write_spill_file(job: SpillJob) -> None:
    """Writes a range of training samples to a scratch file, to be merged into shards later.

    Each sample's location and checksum go into the shared file `addresses`.
    """
    rows = np.arange(job.rows.start, job.rows.stop)
    buckets = job.buckets[job.division.shards_of(rows)]
    order = np.argsort(buckets, kind="stable")[np.count_nonzero(buckets < 0) :]
    with SpanReader(job.table.stream_paths()) as reader:
        reader.read_ahead(job.table.steps(rows[order])["copied"].ravel())

    addresses = np.zeros(len(rows), FRAME_ADDRESS)
    written = []
    with open(job.table.folder / f"spill-{job.number}", "wb") as file:
        for batch in Assembler(job.table, job.format).batches(rows[order]):
            offset = file.tell()
            for size, checksum in zip(batch.sizes, batch.checksums, strict=True):
                written.append((job.number, size, offset, checksum))
                offset += size
            file.write(batch.content)
    addresses[order] = np.array(written, FRAME_ADDRESS)
    descriptor = os.open(job.table.folder / "addresses", os.O_WRONLY | os.O_CREAT, 0o666)
    with open(descriptor, "wb") as file:
        file.seek(job.rows.start * FRAME_ADDRESS.itemsize)
        file.write(addresses.tobytes())


@dataclass(frozen=True)
class MergeJob:
    """A shard that a worker is to put together from the scratch files of finished samples."""

    shard: Shard
    spills: SpillFiles
    destination: Destination | None  # None where only the listing is wanted


def merge_shard(job: MergeJob) -> Written:
    """Writes one shard by copying its finished samples out of the scratch files."""
    addresses = job.spills.addresses(job.shard.rows())
    listing = Listing.of(addresses["size"], addresses["check"])
    if job.destination is None:
        return Written(None, listing)

    def pieces(reader: SpanReader) -> Iterator[memoryview]:
        batches = [addresses[batch] for batch in slices(addresses["size"].tolist(), BATCH_BYTES)]
        buffer = memoryview(bytearray(max(int(batch["size"].sum()) for batch in batches)))
        for batch in batches:
            ends = np.cumsum(batch["size"], dtype=np.int64)
            reader.fetch(batch, buffer, ends - batch["size"])
            yield buffer[: ends[-1]]

    with SpanReader(job.spills.paths()) as reader:
        info = job.destination.put(job.shard.name, chain(pieces(reader), [tar.END_OF_ARCHIVE]))
    return Written(info, listing)


def read_bucket_ahead(spills: SpillFiles, shards: Sequence[Shard]) -> None:
    """Asks the operating system to preload these shards' samples from their scratch files."""
    with SpanReader(spills.paths()) as reader:
        reader.read_ahead(np.concatenate([spills.addresses(shard.rows()) for shard in shards]))
