"""Has the workers write a version's shards from the episode cache."""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from robodata_pipeline.folders.local import LocalFolder
from robodata_pipeline.manifest import INDEX, INDEX_TYPE, FileInfo, Manifest
from robodata_pipeline.shards.plan import Shard, Split
from robodata_pipeline.shards.rows import EpisodeRows, RowTable
from robodata_pipeline.shards.samples import Assembler, SampleFormat
from robodata_pipeline.shards.writer import Destination, ShardJob, write_shard
from robodata_pipeline.stages.context import Context
from robodata_pipeline.stages.episodes import Catalog
from robodata_pipeline.stages.examine import Examiner
from robodata_pipeline.store.locking import scratch_folder
from robodata_pipeline.store.space import check_space


def write_files(
    context: Context,
    catalog: Catalog,
    draft: Manifest,
    wanted: Collection[str],
    destination: Destination,
) -> dict[str, FileInfo]:
    """Writes those of the shards and the index that are `wanted`."""
    config = context.config
    every_shard = list(_shards(draft, config.seed if config.shuffle else None))
    shards = [shard for shard in every_shard if shard.name in wanted]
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
    with scratch_folder(context.cache.scratch / "rows") as folder:
        table = write_rows(context, catalog, folder)
        sizes = Assembler(table, sample).sample_sizes()
        total = int(sizes.sum(dtype=np.int64)) * len(shards) // len(every_shard)
        if isinstance(destination.folder, LocalFolder):
            check_space(destination.scratch, total, "the shards")
        if INDEX in wanted:
            index = (sizes[shard.rows()].astype(INDEX_TYPE).tobytes() for shard in every_shard)
            written[INDEX] = destination.put(INDEX, index)
            destination.folder.settle(INDEX)

        jobs = [ShardJob(shard, table, sample, destination) for shard in shards]
        samples = sum(shard.samples for shard in shards)
        with context.progress.task("Packing shards", samples, "samples") as advance:
            for job, info in context.workers.run(write_shard, jobs):
                destination.folder.settle(job.shard.name)  # here, so no worker waits for the disk
                written[job.shard.name] = info
                advance(job.shard.samples)
    return written


def _shards(draft: Manifest, seed: int | None) -> Iterator[Shard]:
    first = 0
    for side in (draft, draft.validation):
        split = Split(range(first, first + side.samples), len(side.shards), seed)
        yield from (Shard(name, split, number) for number, name in enumerate(side.shards))
        first += side.samples


def write_rows(context: Context, catalog: Catalog, folder: Path) -> RowTable:
    """Training episodes first, then validation."""
    cache = context.cache
    examiner = Examiner(cache, catalog.source.cameras)
    keys = dict.fromkeys(
        key for episode in catalog.episodes for key in episode.planned.entry_keys()[1:]
    )
    reel_numbers = {key: number for number, key in enumerate(keys)}

    def episodes() -> Iterator[EpisodeRows]:
        for accepted in catalog.episodes:
            planned = accepted.planned
            steps, frames, _ = examiner.assemble(planned)
            frames = frames[:, catalog.cameras]
            reels = np.array([reel_numbers[key] for key in planned.entry_keys()[1:]] or [0])
            frames["reel"] = reels[frames["reel"]]
            task = accepted.task_numbers(steps)
            yield EpisodeRows(planned.episode.number, steps.state, steps.action, task, frames)

    table = RowTable(folder, *catalog.widths, len(catalog.cameras))
    table.write(episodes(), [cache.path(key) for key in keys], catalog.tasks)
    return table
