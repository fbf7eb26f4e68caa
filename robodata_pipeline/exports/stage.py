"""Runs an export of one file for each episode, and writes only the files that would differ."""

from collections.abc import Mapping

from robodata_pipeline.core.errors import BadEpisode, RobodataError, counted
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.versions import EXPORTS_VERSION
from robodata_pipeline.exports.base import EpisodeExporter, Exported
from robodata_pipeline.exports.jobs import ExportJob
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.ingest.reader import Accepted
from robodata_pipeline.ingest.selection import label
from robodata_pipeline.ingest.validation import enforce_limit
from robodata_pipeline.publish.journal import ExportFiles, ExportUpdate, split_parts, writing
from robodata_pipeline.publish.update import Destination


class EpisodeExport:
    """Exports a dataset in a format with one file for each episode, such as `tfrecord`."""

    def __init__(self, context: Context, plan: Plan, catalog: Catalog, kind: str) -> None:
        self._context, self._plan, self._catalog, self._kind = context, plan, catalog, kind
        self._exporter: EpisodeExporter = context.config.exports[kind]
        self._reader = catalog.reader(context.cache)
        cameras, self._warnings = self._exporter.cameras(catalog)
        options = self._exporter.cache_key(context)
        # The source's own rows have no edits, transforms or crops, and all files share a layout.
        is_changed = any(accepted.transformed for accepted in catalog.episodes)
        is_cropped = any(camera.crop for camera in catalog.source.cameras)
        self._is_verbatim = self._exporter.takes_verbatim and not (is_changed or is_cropped)
        had_rows = self._exporter.takes_verbatim and catalog.episodes[0].episode.verbatim
        if is_changed and had_rows:
            self._warnings.append(
                f"after edits or transforms, the {kind} export has the plain layout, with only "
                f"the images that `cameras` chooses: {counted(len(catalog.cameras), 'camera')}"
            )
        self._jobs: list[ExportJob] = []
        self._wanted: dict[ExportFiles, dict[str, str]] = {}  # each split's keys, by file name
        for part, side in zip(split_parts(kind), (catalog.train, catalog.validation), strict=True):
            files = ExportFiles(context.output.folder, part)
            jobs = [self._job(accepted, cameras, options, files) for accepted in side]
            self._wanted[files] = _keys_of(jobs)
            self._jobs += jobs
        self.key = key_of([*self._wanted.values()])

    @property
    def outdated(self) -> int:
        return sum(files.outdated(keys) for files, keys in self._wanted.items())

    def run(self, version: str, force: bool) -> Exported:
        context, faults = self._context, {}
        updates = {
            files.folder: ExportUpdate(files, keys, context, force)
            for files, keys in self._wanted.items()
        }
        jobs = [job for job in self._jobs if job.name in updates[job.destination.folder].lacking]
        meter = context.progress.meter(f"Exporting {self._kind}", "episodes")
        results = meter.follow(jobs, self._exporter.write(context, jobs)) if jobs else ()
        with writing(updates.values()) as warnings:
            for job, info in results:
                update, episode = updates[job.destination.folder], job.accepted.episode
                if isinstance(info, BadEpisode):
                    faults[episode.number] = str(info)
                    update.files.remove([job.name])
                else:
                    update.add(job.name, info)
        episodes = [accepted.episode for accepted in self._catalog.episodes]
        enforce_limit(episodes, faults, context.config.max_bad_fraction)
        for episode in (episode for episode in episodes if episode.number in faults):
            warnings.append(f"{self._kind} skips {label(episode)}: {faults[episode.number]}")
        for update in (update for update in updates.values() if update.wanted):
            update.files.stamp(version)
        named = zip(("folder", "validation folder"), updates.values(), strict=True)
        return Exported(
            kind=self._kind,
            key=self.key,
            folders={what: update.files.folder for what, update in named if update.wanted},
            files=len(episodes) - len(faults),
            written=len(jobs) - len(faults),
            removed=sum(len(update.surplus) for update in updates.values()),
            warnings=self._warnings + warnings,
        )

    def _job(
        self, accepted: Accepted, cameras: Mapping[str, int], options: object, files: ExportFiles
    ) -> ExportJob:
        """Returns the job of exporting one episode, with a hash of all that its file depends on."""
        episode, exporter = accepted.episode, self._exporter
        fingerprints = {file: self._plan.fingerprints[file] for file in episode.files()}
        verbatim = episode.verbatim if self._is_verbatim else None
        if verbatim:
            inputs: object = verbatim.cache_key
        else:  # not `planned.key`: the size and quality of the shards' JPEGs do not matter here
            parts = episode.step_reader, *episode.tracks, *episode.streams(), *self._reader.cameras
            readings = [part and part.cache_key for part in parts]
            texts = {task: text or "" for task, text in accepted.texts.items()}
            steps = accepted.transformed or accepted.info.steps
            inputs = readings, episode.part, steps, texts, cameras, options
        return ExportJob(
            name=exporter.file_name.format(episode.stem or f"episode_{episode.number:06d}"),
            key=key_of(EXPORTS_VERSION, [file.digest for file in fingerprints.values()], inputs),
            accepted=accepted,
            reader=self._reader,
            verbatim=verbatim,
            cameras=cameras,
            signatures={name: file.signature for name, file in fingerprints.items()},
            root=self._catalog.source.root,
            destination=Destination(files.folder, self._context.output.scratch),
        )


def _keys_of(jobs: list[ExportJob]) -> dict[str, str]:
    """Returns each exported file's input hash by name, and raises if two episodes share a name."""
    by_name: dict[str, ExportJob] = {}
    for job in jobs:
        if (other := by_name.setdefault(job.name, job)) is not job:
            both = " and ".join(label(clash.accepted.episode) for clash in (other, job))
            raise RobodataError(f"{both} would both be exported as {job.name}. Rename one.")
    return {job.name: job.key for job in jobs}
