"""The `wds_shards` stage: a complete version on disk, not yet published."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robodata_pipeline.errors import RobodataError
from robodata_pipeline.hashing import key_of
from robodata_pipeline.manifest import MANIFEST, Manifest, ShardInfo
from robodata_pipeline.shards.plan import deal
from robodata_pipeline.shards.rows import EpisodeRows, RowTable
from robodata_pipeline.shards.writer import SampleFormat, ShardJob, write_shard
from robodata_pipeline.stages.contents import draft_manifest, side_files
from robodata_pipeline.stages.context import Context
from robodata_pipeline.stages.episodes import Catalog
from robodata_pipeline.stages.examine import Examiner
from robodata_pipeline.stages.stats import Statistics
from robodata_pipeline.store.atomic import replace_file, sync
from robodata_pipeline.store.locking import scratch_folder

SHARDS_VERSION = 1
VERSION_LENGTH = 16


@dataclass(frozen=True)
class Packed:
    manifest: Manifest
    folder: Path
    written: int  # shards; the others were there already
    repaired: bool  # whether an existing version got files back


def pack_shards(context: Context, catalog: Catalog, stats: Statistics) -> Packed:
    output = context.output
    draft, files = draft_manifest(context, catalog, stats), side_files(catalog, stats)
    described = hashlib.sha256(b"".join([draft.to_bytes(), *files.values()])).hexdigest()
    version = key_of(SHARDS_VERSION, catalog.key, described)[:VERSION_LENGTH]
    folder, names = output.version_folder(version), draft.shards + draft.validation.shards
    for warning in output.check_room_for([*names, *files, MANIFEST]):
        context.progress.note(warning)

    installed = output.installed(version)
    infos = dict(installed.shard_info) if installed else {}
    lacking = {
        name for name in names if name not in infos or _size(folder / name) != infos[name].size
    }
    if installed:
        files = {
            name: content for name, content in files.items() if not _holds(folder / name, content)
        }
        if not lacking and not files:
            return Packed(installed, folder, written=0, repaired=False)

    with scratch_folder(output.scratch / version) as staged:
        for name, info in _write(context, catalog, draft, lacking, staged):
            if infos.setdefault(name, info) != info:
                raise RobodataError(
                    f"{folder / name} came out unlike what its manifest records, so it is not "
                    f"repaired. Delete {folder} and build again."
                )
        shard_info = {name: infos[name] for name in names}
        manifest = draft.model_copy(update={"version": version, "shard_info": shard_info})
        for name, content in (files | {MANIFEST: manifest.to_bytes()}).items():
            replace_file(staged / name, content, output.scratch)
        output.install(version, staged)
    return Packed(manifest, folder, written=len(lacking), repaired=installed is not None)


def _size(path: Path) -> int | None:
    return path.stat().st_size if path.is_file() else None


def _holds(path: Path, content: bytes) -> bool:
    return _size(path) == len(content) and path.read_bytes() == content


def _write(
    context: Context, catalog: Catalog, draft: Manifest, wanted: set[str], staged: Path
) -> Iterator[tuple[str, ShardInfo]]:
    if not wanted:
        return
    config = context.config
    sample = SampleFormat(
        name=context.name,
        chunk=config.chunk,
        embodiment_id=config.embodiment_id,
        omit_missing_camera=config.missing_camera == "omit",
        normalization=draft.normalization,
    )
    seed = config.seed if config.shuffle else None
    total = draft.samples + draft.validation.samples
    sides = (
        (draft.shards, range(draft.samples)),
        (draft.validation.shards, range(draft.samples, total)),
    )
    with scratch_folder(context.cache.scratch / "rows") as folder:
        table = _write_rows(context, catalog, folder)
        jobs = [
            ShardJob(staged / name, table, rows, sample)
            for names, side in sides
            for name, rows in zip(names, deal(side, len(names), seed), strict=True)
            if name in wanted
        ]
        samples = sum(len(job.rows) for job in jobs)
        with context.progress.task("Packing shards", samples, "samples") as advance:
            for job, (size, sha256) in context.workers.run(write_shard, jobs):
                sync(job.path)  # here, so that no worker waits for the disk
                advance(len(job.rows))
                yield job.path.name, ShardInfo(size=size, samples=len(job.rows), sha256=sha256)


def _write_rows(context: Context, catalog: Catalog, folder: Path) -> RowTable:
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
            steps = cache.load_steps(planned.steps_key)
            frames = examiner.frames(planned, steps)[0][:, catalog.cameras]
            reels = np.array([reel_numbers[key] for key in planned.entry_keys()[1:]] or [0])
            frames["reel"] = reels[frames["reel"]]
            old, new = np.array(sorted(accepted.tasks.items())).T
            task = new[np.searchsorted(old, steps.task)]
            yield EpisodeRows(planned.episode.number, steps.state, steps.action, task, frames)

    table = RowTable(folder, *catalog.widths, len(catalog.cameras))
    table.write(episodes(), [cache.path(key) for key in keys], catalog.tasks)
    return table
