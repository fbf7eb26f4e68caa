"""Has the workers write a version's shards from the episode cache."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.batching import slices
from robodata_pipeline.format.manifest import CHECKSUMS, INDEX, Manifest
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.reader import Accepted
from robodata_pipeline.ingest.spans import SpanReader
from robodata_pipeline.publish.update import Destination, Update
from robodata_pipeline.shards.buckets import (
    MergeJob,
    SpillFiles,
    SpillJob,
    merge_shard,
    read_bucket_ahead,
    write_spill_file,
)
from robodata_pipeline.shards.plan import Division, Shard, ShardPlan
from robodata_pipeline.shards.rows import EpisodeRows, RowTable
from robodata_pipeline.shards.samples import Assembler, SampleFormat
from robodata_pipeline.shards.writer import Listing, ShardJob, Written, read_listings, write_shard
from robodata_pipeline.storage import page_cache
from robodata_pipeline.storage.local import LocalFolder
from robodata_pipeline.storage.locking import scratch_folder
from robodata_pipeline.storage.space import check_space, same_disk

_LARGEST_SPILL = 256 << 20


def write_files(
    context: Context,
    catalog: Catalog,
    plan: ShardPlan,
    update: Update,
    donor: Manifest | None,
    kept: Mapping[str, str],
) -> None:
    """Writes the shards, index.bin and checksums.bin that a dataset version does not have yet.

    `kept` maps each shard that was reused from another version, `donor`, to its name there.
    """
    every_shard, wanted, destination = plan.shards(), update.lacking, update.destination
    lists = [name for name in (INDEX, CHECKSUMS) if name in wanted]
    # The lists cover every sample, so sound shards are assembled too, but not written.
    needed = {shard.name for shard in every_shard if shard.name in wanted or lists} - kept.keys()
    groups = [group for group in plan.groups if not needed.isdisjoint(group.names)]
    rows = accumulate((group.samples for group in groups), initial=0)
    shards = [
        shard for group, row in zip(groups, rows, strict=False) for shard in group.shards(row)
    ]
    shards = [shard for shard in shards if shard.name in needed]
    places = accumulate((shard.samples for shard in every_shard), initial=0)
    place_of = dict(zip((shard.name for shard in every_shard), places, strict=False))

    # Under a new name each time: a job of a failed build may still be running on a cluster.
    with (
        scratch_folder(context.cache.scratch / f"rows-{os.urandom(8).hex()}") as folder,
        # Shards finish in any order, and all their listings may not fit in memory.
        open(folder / INDEX, "w+b") as index,
        open(folder / CHECKSUMS, "w+b") as checksums,
    ):

        def enter(name: str, listing: Listing) -> None:
            for file, values in ((index, listing.sizes), (checksums, listing.checksums)):
                file.seek(place_of[name] * values.itemsize)
                file.write(values.tobytes())

        if donor and kept:
            listings = read_listings(context.output.version_folder(donor.version), donor)
            for name, source in kept.items():
                enter(name, listings[source])
        if shards:
            table = write_rows(context, catalog, [e for g in groups for e in g.episodes], folder)
            results = _Packer(context, table, plan.format, destination, wanted).pack(shards)
            meter = context.progress.meter("Packing shards", "samples", lambda shard: shard.samples)
            for shard, result in meter.follow(shards, results):
                if result.info:
                    update.add(shard.name, result.info)
                enter(shard.name, result.listing)
        for name, file in ((INDEX, index), (CHECKSUMS, checksums)):
            if name in lists:
                file.seek(0)
                update.add(name, destination.put(name, iter(partial(file.read, 1 << 20), b"")))


class _Packer:
    """A writer of shards that shares the work among the workers.

    It takes one pass if what the samples are made from fits in memory, and else two.
    """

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
        # Only what is read must stay in memory. Without large images, that is far less than what
        # is written, since each action lies in many samples' chunks.
        self._most_in_one_pass = self._memory * self._total // table.bytes_to_read()

    def pack(self, shards: list[Shard]) -> Iterator[tuple[Shard, Written]]:
        """Returns an iterator that writes the shards and yields each with its size and checksum.

        It first raises if the disk has too little space.
        """
        workers, destination = self._context.workers, self._destination
        sizes = np.array([shard.samples * self._total // len(self.sizes) for shard in shards])
        needed = int(sizes.sum())
        by_division = Counter[Division]()
        for shard, size in zip(shards, sizes.tolist(), strict=True):
            by_division[shard.division] += size
        # Two passes rely on one machine's file cache, which a cluster does not have.
        in_buckets = workers.are_local and max(by_division.values()) > self._most_in_one_pass
        if isinstance(destination.folder, LocalFolder):
            stored = int(sizes[[shard.name in self._wanted for shard in shards]].sum())
            if in_buckets and same_disk(destination.scratch, self._table.folder):
                stored += needed
            check_space(destination.scratch, stored, "packing the shards")
        if in_buckets:
            check_space(self._table.folder, needed, "sorting the samples")
            buckets = [shards[bucket] for bucket in slices(sizes.tolist(), self._memory // 2)]
            return self._merge(self._spill(buckets), buckets)
        return self._write(shards, by_division)

    def _write(
        self, shards: list[Shard], sizes: Mapping[Division, int]
    ) -> Iterator[tuple[Shard, Written]]:
        """Writes shards straight from the episode cache, as many at a time as fit in memory."""
        workers, divisions = self._context.workers, list(sizes)
        at_once = self._most_in_one_pass if workers.are_local else sum(sizes.values())
        for together in slices(list(sizes.values()), at_once):
            chosen = set(divisions[together])
            some = [shard for shard in shards if shard.division in chosen]
            rows = range(some[0].division.rows.start, some[-1].division.rows.stop)
            fits = self.sizes[rows.start : rows.stop].sum(dtype=np.int64) <= 2 * at_once
            uses_many_rows = sum(shard.samples for shard in some) > len(rows) // 10
            if workers.are_local and fits and uses_many_rows:
                with SpanReader(self._table.stream_paths()) as reader:
                    for steps in self._table.all_steps(rows):
                        reader.read_ahead(steps["copied"].ravel())
            jobs = [
                ShardJob(shard, self._table, self._sample, self._place_for(shard)) for shard in some
            ]
            yield from ((job.shard, result) for job, result in workers.run(write_shard, jobs))

    def _place_for(self, shard: Shard) -> Destination | None:
        return self._destination if shard.name in self._wanted else None

    def _spill(self, buckets: list[list[Shard]]) -> SpillFiles:
        """Writes samples to scratch files, grouped by their shards, and returns those files.

        This is the first of two passes. The second merges the files into shards.
        """
        context, jobs = self._context, list[SpillJob]()
        spill_bytes = min(self._memory // (4 * context.workers.count), _LARGEST_SPILL)
        length = max(spill_bytes * len(self.sizes) // self._total, 1)
        bucket_of: dict[Division, Ints] = {}
        for number, bucket in enumerate(buckets):
            for shard in bucket:
                if shard.division not in bucket_of:
                    bucket_of[shard.division] = np.full(shard.division.shards, -1)
                bucket_of[shard.division][shard.number] = number
        for division, numbers in bucket_of.items():
            for first in division.rows[::length]:
                rows = range(first, min(first + length, division.rows.stop))
                jobs.append(SpillJob(len(jobs), rows, division, numbers, self._table, self._sample))
        meter = context.progress.meter("Sorting samples", "samples", lambda job: len(job.rows))
        context.workers.map(write_spill_file, jobs, meter)
        return SpillFiles(self._table.folder, len(jobs))

    def _merge(
        self, spills: SpillFiles, buckets: list[list[Shard]]
    ) -> Iterator[tuple[Shard, Written]]:
        """Merges scratch files of finished samples into shards: the second pass of two."""
        for bucket in buckets:
            read_bucket_ahead(spills, bucket)
            jobs = [MergeJob(shard, spills, self._place_for(shard)) for shard in bucket]
            for job, result in self._context.workers.run(merge_shard, jobs):
                yield job.shard, result


def write_rows(
    context: Context, catalog: Catalog, chosen: Sequence[Accepted], folder: Path
) -> RowTable:
    """Writes these episodes' training samples to a scratch table, and returns the table.

    It lies in `folder`. Each sample is a row, with its images' locations in the cache.
    """
    cache = context.cache
    reader, slots = catalog.reader(cache), [*catalog.slots, *catalog.depth]
    keys = dict.fromkeys(key for episode in chosen for key in episode.frame_keys())
    stream_numbers = {key: number for number, key in enumerate(keys)}

    def episodes() -> Iterator[EpisodeRows]:
        for accepted in chosen:
            episode, frames = reader.read_with_addresses(accepted)
            frames = frames[:, [index or 0 for index in slots]]
            frames["size"][:, [index is None for index in slots]] = 0
            streams = np.array([stream_numbers[key] for key in accepted.frame_keys()] or [0])
            frames["stream"] = streams[frames["stream"]]
            task = accepted.task_numbers(episode)
            yield EpisodeRows(
                episode.number,
                episode.state,
                episode.action,
                task,
                frames,
                episode.starts_sample,
                episode.columns,
            )

    table = RowTable(
        folder, *catalog.widths, len(catalog.slots), len(catalog.depth), catalog.sample_columns
    )
    table.write(episodes(), [cache.path(key) for key in keys], catalog.tasks)
    return table
