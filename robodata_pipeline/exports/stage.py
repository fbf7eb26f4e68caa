"""An export of one file for each episode, which is made again when it would differ."""

from collections.abc import Mapping

from robodata_pipeline.core.errors import BadEpisode, RobodataError, counted
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.versions import EXPORTS_VERSION
from robodata_pipeline.exports.base import EpisodeExporter, Exported
from robodata_pipeline.exports.jobs import ExportJob
from robodata_pipeline.exports.versions import export_folder
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.ingest.reader import Accepted
from robodata_pipeline.ingest.selection import label
from robodata_pipeline.ingest.validation import enforce_limit
from robodata_pipeline.shards.writer import Destination


class EpisodeExport:
    def __init__(
        self, context: Context, plan: Plan, catalog: Catalog, kind: str, force: bool = False
    ) -> None:
        self._context, self._plan, self._catalog, self._kind = context, plan, catalog, kind
        self._exporter: EpisodeExporter = context.config.exports[kind]
        self._target = export_folder(context.output.folder, kind)
        self._reader = catalog.reader(context.cache)
        cameras, self._warnings = self._exporter.cameras(catalog)
        options = self._exporter.cache_key(context)
        # The source's own rows know nothing of edits and transforms, and all files share a layout.
        is_changed = any(one.transformed for one in catalog.episodes)
        self._is_verbatim = self._exporter.takes_verbatim and not is_changed
        had_rows = self._exporter.takes_verbatim and catalog.episodes[0].planned.episode.verbatim
        if is_changed and had_rows:
            self._warnings.append(
                f"after edits or transforms, the {kind} export has the plain layout, with only "
                f"the images that `cameras` chooses: {counted(len(catalog.cameras), 'camera')}"
            )
        self._jobs: dict[str, ExportJob] = {}
        for accepted in catalog.episodes:
            job = self._job(accepted, cameras, options)
            if (other := self._jobs.setdefault(job.name, job)) is not job:
                both = " and ".join(label(one.accepted.planned.episode) for one in (other, job))
                raise RobodataError(f"{both} would both be exported as {job.name}. Rename one.")

        self._keys = {name: job.key for name, job in self._jobs.items()}
        marked = set(context.output.marked_damaged(f"exports/{kind}")).intersection(self._keys)
        stale = marked.union(self._target.lacking(self._keys))
        # In the source's order, which is the quickest to read.
        self.lacking = [name for name in self._keys if force or name in stale]
        self.surplus = self._target.surplus(self._keys)

    @property
    def outdated(self) -> int:
        return len(self.lacking) + len(self.surplus)

    def run(self) -> Exported:
        faults = self._bring_up_to_date() if self.outdated else {}
        episodes = [accepted.planned.episode for accepted in self._catalog.episodes]
        enforce_limit(episodes, faults, self._context.config.max_bad_fraction)
        bad = (episode for episode in episodes if episode.number in faults)
        skips = [f"{self._kind} skips {label(one)}: {faults[one.number]}" for one in bad]
        return Exported(
            key=key_of(self._keys),
            folder=self._target.folder,
            files=len(self._jobs) - len(faults),
            written=len(self.lacking) - len(faults),
            removed=len(self.surplus),
            warnings=self._warnings + skips,
        )

    def _bring_up_to_date(self) -> dict[int, str]:
        """Returns why each episode that turns out to be bad is so."""
        context, target, faults = self._context, self._target, {}
        jobs = [self._jobs[name] for name in self.lacking]
        results = self._exporter.write(context, jobs) if jobs else iter(())
        target.remove(self.surplus)
        target.begin(self.lacking)
        meter = context.progress.meter(f"Exporting {self._kind}", "episodes")
        try:
            for job, info in meter.follow(jobs, results):
                if isinstance(info, BadEpisode):
                    faults[job.accepted.planned.episode.number] = str(info)
                    target.remove([job.name])
                else:
                    target.finish(job.name, job.key, info)
        finally:
            target.save()
        context.output.mark_damaged(f"exports/{self._kind}", [])
        return faults

    def _job(self, accepted: Accepted, cameras: Mapping[str, int], options: object) -> ExportJob:
        episode, exporter = accepted.planned.episode, self._exporter
        fingerprints = {file: self._plan.fingerprints[file] for file in episode.files()}
        verbatim = episode.verbatim if self._is_verbatim else None
        inputs: object
        if verbatim:
            inputs = verbatim.cache_key
        else:  # not `planned.key`: the size and quality of the shards' JPEGs do not matter here
            parts = episode.step_reader, *episode.tracks, *episode.streams(), *self._reader.cameras
            readings = [one and one.cache_key for one in parts]
            texts = {task: text or "" for task, text in accepted.texts.items()}
            steps = accepted.transformed or accepted.info.steps
            inputs = readings, episode.part, steps, texts, cameras, options
        return ExportJob(
            name=exporter.file_name.format(episode.stem or f"episode_{episode.number:06d}"),
            key=key_of(EXPORTS_VERSION, [one.digest for one in fingerprints.values()], inputs),
            accepted=accepted,
            reader=self._reader,
            verbatim=verbatim,
            cameras=cameras,
            signatures={file: one.signature for file, one in fingerprints.items()},
            root=self._catalog.source.root,
            destination=Destination(
                self._target.folder, self._context.output.scratch, may_keep=False
            ),
        )
