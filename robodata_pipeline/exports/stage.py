"""The `tfrecords` and `processed_demos` stages: one file for each episode, made when it changes."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from robodata_pipeline.config.dataset import DemoSettings
from robodata_pipeline.core.errors import BadEpisode, RobodataError, counted
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.versions import EXPORTS_VERSION
from robodata_pipeline.exports import demos, embeddings
from robodata_pipeline.exports.folder import ExportFolder
from robodata_pipeline.exports.jobs import ExportJob, decode_demo, write_tfrecord
from robodata_pipeline.format.manifest import FileInfo
from robodata_pipeline.ingest.bad_episodes import enforce_limit
from robodata_pipeline.ingest.catalog import Accepted, Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.plan import Plan, take_fingerprints
from robodata_pipeline.ingest.selection import label
from robodata_pipeline.shards.writer import Destination
from robodata_pipeline.storage.atomic import partial_file
from robodata_pipeline.storage.folder import Folder


@dataclass(frozen=True)
class Exported:
    key: str
    folder: Folder
    files: int
    written: int
    removed: int
    warnings: list[str]


def export_folder(output: Folder, kind: str) -> ExportFolder:
    return ExportFolder(output / "exports" / kind)


def export_episodes(
    context: Context, plan: Plan, catalog: Catalog, kind: str, force: bool
) -> Exported:
    settings = context.config.exports.processed_demos if kind == "processed_demos" else None
    target = export_folder(context.output.folder, kind)
    cameras, warnings = _cameras(catalog, settings)
    cache_key = settings and _model_key(context, settings)
    destination = Destination(target.folder, context.output.scratch, may_keep=False)
    jobs: dict[str, ExportJob] = {}
    for accepted in catalog.episodes:
        job = _job(context, plan, catalog, accepted, cameras, cache_key, destination)
        if (other := jobs.setdefault(job.name, job)) is not job:
            both = " and ".join(label(one.planned.episode) for one in (other, job))
            raise RobodataError(f"{both} would both be exported as {job.name}. Rename one.")

    wanted = {name: job.key for name, job in jobs.items()}
    marked = set(context.output.marked_damaged(f"exports/{kind}")).intersection(wanted)
    lacking = list(wanted) if force else sorted(marked.union(target.lacking(wanted)))
    surplus = target.surplus(wanted)
    faults: dict[int, str] = {}
    if lacking or surplus:
        context.begin_work(f"{counted(len(lacking) + len(surplus), 'exported file')} out of date")
        faults = _bring_up_to_date(context, target, [jobs[n] for n in lacking], surplus, settings)
        context.output.mark_damaged(f"exports/{kind}", [])
    episodes = [accepted.planned.episode for accepted in catalog.episodes]
    enforce_limit(episodes, faults, context.config.max_bad_fraction)
    warnings += [
        f"{kind} skips {label(e)}: {faults[e.number]}" for e in episodes if e.number in faults
    ]
    files, written = len(jobs) - len(faults), len(lacking) - len(faults)
    return Exported(key_of(wanted), target.folder, files, written, len(surplus), warnings)


def _bring_up_to_date(
    context: Context,
    target: ExportFolder,
    jobs: list[ExportJob],
    surplus: list[str],
    settings: DemoSettings | None,
) -> dict[int, str]:
    if settings and jobs:
        embeddings.check_installed()
    faults = {}
    target.remove(surplus)
    target.begin([job.name for job in jobs])
    results = (
        _write_demos(context, jobs, settings)
        if settings
        else context.workers.run(write_tfrecord, jobs)
    )
    try:
        meter = context.progress.meter(f"Exporting {target.folder.name}", "episodes")
        for job, info in meter.follow(jobs, results):
            if isinstance(info, BadEpisode):
                faults[job.planned.episode.number] = str(info)
                target.remove([job.name])
            else:
                target.finish(job.name, job.key, info)
    finally:
        target.save()
    return faults


def _write_demos(
    context: Context, jobs: list[ExportJob], settings: DemoSettings
) -> Iterator[tuple[ExportJob, FileInfo | BadEpisode]]:
    """The model runs here, while the workers decode the episodes that follow."""
    embedder = None
    for job, frames in context.workers.run(decode_demo, jobs, alongside=True):
        if isinstance(frames, BadEpisode):
            yield job, frames
            continue
        embedder = embedder or embeddings.Embedder(settings)
        steps, _ = job.align()
        with partial_file(context.output.scratch) as partial:
            demos.write_demo(partial, steps, job.texts[steps.task[0]], frames, embedder)
            with open(partial, "rb") as written:
                sha256 = hashlib.file_digest(written, "sha256").hexdigest()
            info = FileInfo(size=partial.stat().st_size, sha256=sha256)
            job.destination.folder.move_in(job.name, partial)
        for file in frames.values():
            file.unlink()
        yield job, info


def _cameras(catalog: Catalog, settings: DemoSettings | None) -> tuple[dict[str, int], list[str]]:
    if settings is None:
        return {f"cam{at}": index for at, index in enumerate(catalog.cameras)}, []
    cameras = {index: catalog.source.cameras[index] for index in catalog.cameras}
    roles = demos.camera_roles(cameras)
    if not roles:
        raise RobodataError("processed_demos needs a camera. Choose some with `cameras`.")
    found = ", ".join(f"{role} from '{cameras[index].key}'" for role, index in roles.items())
    return roles, [] if len(roles) == len(cameras) == 3 else [f"processed_demos holds only {found}"]


def _model_key(context: Context, settings: DemoSettings) -> object:
    model: object = settings.model
    if (folder := Path(settings.model)).is_absolute():
        if not folder.is_dir():
            raise RobodataError(f"the model folder {folder} does not exist. Check `model`.")
        files = sorted(path.name for path in folder.iterdir())
        model = [one.digest for one in take_fingerprints(context, folder, files, "model").values()]
    return model, settings.pooling, settings.dtype


def _job(
    context: Context,
    plan: Plan,
    catalog: Catalog,
    accepted: Accepted,
    cameras: Mapping[str, int],
    model: object,
    destination: Destination,
) -> ExportJob:
    episode = accepted.planned.episode
    fingerprints = {file: plan.fingerprints[file] for file in episode.files()}
    texts = {task: catalog.tasks[number] for task, number in accepted.tasks.items()}
    cache_key: object
    if episode.verbatim and not model:
        cache_key = episode.verbatim.cache_key
    else:
        readings = [
            one and one.cache_key
            for one in (episode.step_reader, *episode.tracks, *episode.streams())
        ]
        readings += [camera.cache_key for camera in catalog.source.cameras]
        cache_key = readings, episode.part, accepted.info.steps, texts, cameras, model
    stem = episode.stem or f"episode_{episode.number:06d}"
    return ExportJob(
        name=f"{stem}/processed_demo.npz" if model else f"{stem}.tfrecord",
        key=key_of(EXPORTS_VERSION, [one.digest for one in fingerprints.values()], cache_key),
        planned=accepted.planned,
        texts=texts,
        cameras=cameras,
        signatures={file: one.signature for file, one in fingerprints.items()},
        root=catalog.source.root,
        source_cameras=catalog.source.cameras,
        cache=context.cache,
        destination=destination,
    )
