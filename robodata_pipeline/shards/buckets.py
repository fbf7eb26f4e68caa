"""Packing in two passes, for an episode cache that is larger than memory.

A shuffled shard draws on all episodes, so writing it straight away takes a seek for each JPEG.
Instead, the shards are divided into waves that fit in memory. The first pass reads the cache in
order and writes runs of finished samples, sorted by wave. The second reads one wave's stretch of
every run at a time, and deals its samples out. The shards' bytes are the same either way.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.batching import cut
from robodata_pipeline.core.source import FRAME_ADDRESS, Ints
from robodata_pipeline.format import tar
from robodata_pipeline.format.manifest import CHECKSUM_TYPE
from robodata_pipeline.shards.pieces import PieceReader
from robodata_pipeline.shards.plan import Shard, Split
from robodata_pipeline.shards.rows import RowTable, gather
from robodata_pipeline.shards.samples import BATCH_BYTES, Assembler, SampleFormat
from robodata_pipeline.shards.writer import Destination, Written


@dataclass(frozen=True)
class RunJob:
    number: int
    rows: range
    split: Split
    waves: Ints  # of each of the split's shards; -1 for one that is not wanted
    table: RowTable
    format: SampleFormat


@dataclass(frozen=True)
class Runs:
    """The first pass's files, and where each row's sample lies in them."""

    folder: Path
    count: int

    def paths(self) -> NDArray[np.bytes_]:
        return np.array(
            [os.fsencode(f"{self.folder}/run-{number}") for number in range(self.count)]
        )

    def addresses(self, rows: Ints) -> NDArray[Any]:
        size = FRAME_ADDRESS.itemsize
        return gather(self.folder / "addresses", rows * size, size).view(FRAME_ADDRESS)[:, 0]


def write_run(job: RunJob) -> None:
    rows = np.arange(job.rows.start, job.rows.stop)
    waves = job.waves[job.split.shards_of(rows)]
    order = np.argsort(waves, kind="stable")[np.count_nonzero(waves < 0) :]
    with PieceReader(job.table.reel_paths()) as reader:
        reader.read_ahead(job.table.steps(rows[order])["frames"].ravel())

    addresses = np.zeros(len(rows), FRAME_ADDRESS)
    written = []
    with open(job.table.folder / f"run-{job.number}", "wb") as file:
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
class DealJob:
    shard: Shard
    runs: Runs
    destination: Destination | None  # None where only the checksums are wanted


def deal_shard(job: DealJob) -> Written:
    addresses = job.runs.addresses(job.shard.rows())
    checksums = addresses["check"].astype(CHECKSUM_TYPE).tobytes()
    if job.destination is None:
        return Written(None, checksums)

    def pieces(reader: PieceReader) -> Iterator[memoryview]:
        batches = [addresses[batch] for batch in cut(addresses["size"], BATCH_BYTES)]
        buffer = memoryview(bytearray(max(int(batch["size"].sum()) for batch in batches)))
        for batch in batches:
            ends = np.cumsum(batch["size"], dtype=np.int64)
            reader.fetch(batch, buffer, ends - batch["size"])
            yield buffer[: ends[-1]]

    with PieceReader(job.runs.paths()) as reader:
        info = job.destination.put(job.shard.name, chain(pieces(reader), [tar.END_OF_ARCHIVE]))
    return Written(info, checksums)


def read_wave_ahead(runs: Runs, shards: Sequence[Shard]) -> None:
    with PieceReader(runs.paths()) as reader:
        reader.read_ahead(np.concatenate([runs.addresses(shard.rows()) for shard in shards]))
