"""Has the workers write a version's shards from the episode cache."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from robodata_pipeline.core.batching import slices
from robodata_pipeline.core.source import Ints
from robodata_pipeline.format.manifest import (
    CHECKSUM_TYPE,
    CHECKSUMS,
    INDEX,
    INDEX_TYPE,
    FileInfo,
    Manifest,
)
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.shards.buckets import (
    MergeJob,
    SpillFiles,
    SpillJob,
    merge_shard,
    read_bucket_ahead,
    write_spill_file,
)
from robodata_pipeline.shards.plan import Shard, Split, shards_of
from robodata_pipeline.shards.rows import EpisodeRows, RowTable
from robodata_pipeline.shards.samples import Assembler, SampleFormat
from robodata_pipeline.shards.writer import Destination, ShardJob, Written, write_shard
from robodata_pipeline.storage import page_cache
from robodata_pipeline.storage.local import LocalFolder
from robodata_pipeline.storage.locking import scratch_folder
from robodata_pipeline.storage.space import check_space, same_disk

_LARGEST_SPILL = 256 << 20


def write_files(
    context: Context,
    catalog: Catalog,
    draft: Manifest,
    wanted: Collection[str],
    destination: Destination,
) -> dict[str, FileInfo]:
    """Writes those of the shards, the index and the checksums that are `wanted`."""
    config = context.config
    if not draft.shards:
        return {name: destination.put(name, []) for name in (INDEX, CHECKSUMS) if name in wanted}
    every_shard = list(shards_of(draft, config.seed if config.shuffle else None))
    # The checksums cover every sample, so sound shards are assembled too, but not written.
    shards = [shard for shard in every_shard if shard.name in wanted or CHECKSUMS in wanted]
    if not shards and INDEX not in wanted:
        return {}
    sample = SampleFormat(
        name=context.name,
        chunk=config.chunk,
        embodiment_id=config.embodiment_id,
        omit_missing_camera=config.missing_camera == "omit",
        normalization=draft.normalization,
    )
    written = {}
    # Under a new name each time: a job of a failed build may still be running on a cluster.
    with scratch_folder(context.cache.scratch / f"rows-{os.urandom(8).hex()}") as folder:
        table = write_rows(context, catalog, folder)
        packer = _Packer(context, table, sample, destination, wanted)
        if INDEX in wanted:
            index = (
                packer.sizes[shard.rows()].astype(INDEX_TYPE).tobytes() for shard in every_shard
            )
            written[INDEX] = destination.put(INDEX, index)
            destination.folder.fsync(INDEX)
        results = packer.pack(shards)
        meter = context.progress.meter("Packing shards", "samples", lambda shard: shard.samples)
        # Shards finish in any order, and all their checksums may not fit in memory.
        with open(folder / CHECKSUMS, "w+b") as checksums:
            for shard, result in meter.follow(shards, results):
                if result.info:
                    # Synced here, so that no worker waits for the disk.
                    destination.folder.fsync(shard.name)
                    written[shard.name] = result.info
                checksums.seek(shard.first * np.dtype(CHECKSUM_TYPE).itemsize)
                checksums.write(result.checksums)
            if CHECKSUMS in wanted:
                checksums.seek(0)
                pieces = iter(lambda: checksums.read(1 << 20), b"")
                written[CHECKSUMS] = destination.put(CHECKSUMS, pieces)
                destination.folder.fsync(CHECKSUMS)
    return written


class _Packer:
    def __init__(
        self,
        context: Context,
        table: RowTable,
        sample: SampleFormat,
        destination: Destination,
        wanted: Collection[str],
    ) -> None:
        self._context, self._table = context, table
        self._sample, self._destination, self._wanted = sample, destination, wanted
        self._memory = context.pack_memory or page_cache.usable_memory() // 2
        self.sizes = Assembler(table, sample).sample_sizes()
        self._total = int(self.sizes.sum(dtype=np.int64))

    def pack(self, shards: list[Shard]) -> Iterator[tuple[Shard, Written]]:
        """Prepares now, and writes the shards as the result is iterated."""
        workers, destination = self._context.workers, self._destination
        sizes = np.array([shard.samples * self._total // len(self.sizes) for shard in shards])
        needed = int(sizes.sum())
        # Two passes rely on one machine's file cache, which a cluster does not have.
        in_buckets = workers.are_local and needed > self._memory
        if isinstance(destination.folder, LocalFolder):
            alongside = in_buckets and same_disk(destination.scratch, self._table.folder)
            stored = int(sizes[[shard.name in self._wanted for shard in shards]].sum())
            check_space(destination.scratch, stored + needed * alongside, "packing the shards")
        if in_buckets:
            check_space(self._table.folder, needed, "sorting the samples")
            buckets = [shards[bucket] for bucket in slices(sizes.tolist(), self._memory // 2)]
            return self._merge(self._spill(buckets), buckets)
        if workers.are_local and needed > self._total // 10 and self._total <= self._memory:
            for path in self._table.stream_paths():
                page_cache.read_file_ahead(os.fsdecode(path))
        jobs = [ShardJob(one, self._table, self._sample, self._place_for(one)) for one in shards]
        return ((job.shard, result) for job, result in workers.run(write_shard, jobs))

    def _place_for(self, shard: Shard) -> Destination | None:
        return self._destination if shard.name in self._wanted else None

    def _spill(self, buckets: list[list[Shard]]) -> SpillFiles:
        context, jobs = self._context, list[SpillJob]()
        spill_bytes = min(self._memory // (4 * context.workers.count), _LARGEST_SPILL)
        length = max(spill_bytes * len(self.sizes) // self._total, 1)
        bucket_of: dict[Split, Ints] = {}
        for number, bucket in enumerate(buckets):
            for shard in bucket:
                if shard.split not in bucket_of:
                    bucket_of[shard.split] = np.full(shard.split.shards, -1)
                bucket_of[shard.split][shard.number] = number
        for split, numbers in bucket_of.items():
            for first in split.rows[::length]:
                rows = range(first, min(first + length, split.rows.stop))
                jobs.append(SpillJob(len(jobs), rows, split, numbers, self._table, self._sample))
        meter = context.progress.meter("Sorting samples", "samples", lambda job: len(job.rows))
        context.workers.map(write_spill_file, jobs, meter)
        return SpillFiles(self._table.folder, len(jobs))

    def _merge(
        self, spills: SpillFiles, buckets: list[list[Shard]]
    ) -> Iterator[tuple[Shard, Written]]:
        for bucket in buckets:
            read_bucket_ahead(spills, bucket)
            jobs = [MergeJob(shard, spills, self._place_for(shard)) for shard in bucket]
            for job, result in self._context.workers.run(merge_shard, jobs):
                yield job.shard, result


def write_rows(context: Context, catalog: Catalog, folder: Path) -> RowTable:
    """Training episodes first, then validation."""
    cache = context.cache
    reader, columns = catalog.reader(cache), [*catalog.slots, *catalog.depth]
    keys = dict.fromkeys(
        key for episode in catalog.episodes for key in episode.planned.frame_keys()
    )
    stream_numbers = {key: number for number, key in enumerate(keys)}

    def episodes() -> Iterator[EpisodeRows]:
        for accepted in catalog.episodes:
            planned = accepted.planned
            episode, frames = reader.read_with_jpegs(accepted)
            frames = frames[:, [index or 0 for index in columns]]
            frames["size"][:, [index is None for index in columns]] = 0
            streams = np.array([stream_numbers[key] for key in planned.frame_keys()] or [0])
            frames["stream"] = streams[frames["stream"]]
            task = accepted.task_numbers(episode)
            yield EpisodeRows(
                episode.number, episode.state, episode.action, task, frames, episode.starts_sample
            )

    table = RowTable(folder, *catalog.widths, len(catalog.slots), len(catalog.depth))
    table.write(episodes(), [cache.path(key) for key in keys], catalog.tasks)
    return table
