"""An export of one file for each episode, which is made again when it would differ."""

from collections.abc import Mapping
from typing import NamedTuple

from robodata_pipeline.core.errors import BadEpisode, RobodataError, counted
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.versions import EXPORTS_VERSION
from robodata_pipeline.exports.base import EpisodeExporter, Exported
from robodata_pipeline.exports.folder import JOURNAL, ExportFolder, split_names
from robodata_pipeline.exports.jobs import ExportJob
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.ingest.reader import Accepted
from robodata_pipeline.ingest.selection import label
from robodata_pipeline.ingest.validation import enforce_limit
from robodata_pipeline.shards.writer import Destination


class _Split(NamedTuple):
    """The folder of the training episodes, or of the validation episodes."""

    part: str
    target: ExportFolder
    keys: dict[str, str]  # of the files that it should hold
    lacking: list[ExportJob]
    surplus: list[str]


class EpisodeExport:
    def __init__(
        self, context: Context, plan: Plan, catalog: Catalog, kind: str, force: bool = False
    ) -> None:
        self._context, self._plan, self._catalog, self._kind = context, plan, catalog, kind
        self._exporter: EpisodeExporter = context.config.exports[kind]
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
        self._splits = []
        for name, side in zip(split_names(kind), (catalog.train, catalog.validation), strict=True):
            target = ExportFolder(context.output.folder / "exports" / name)
            jobs = [self._job(accepted, cameras, options, target) for accepted in side]
            self._splits.append(self._split(f"exports/{name}", target, jobs, force))

    @property
    def outdated(self) -> int:
        return sum(len(split.lacking) + len(split.surplus) for split in self._splits)

    def run(self) -> Exported:
        faults = self._bring_up_to_date() if self.outdated else {}
        episodes = [accepted.planned.episode for accepted in self._catalog.episodes]
        enforce_limit(episodes, faults, self._context.config.max_bad_fraction)
        bad = (episode for episode in episodes if episode.number in faults)
        skips = [f"{self._kind} skips {label(one)}: {faults[one.number]}" for one in bad]
        named = zip(("folder", "validation folder"), self._splits, strict=True)
        return Exported(
            key=key_of([split.keys for split in self._splits]),
            folders={what: split.target.folder for what, split in named if split.keys},
            files=len(episodes) - len(faults),
            written=sum(len(split.lacking) for split in self._splits) - len(faults),
            removed=sum(len(split.surplus) for split in self._splits),
            warnings=self._warnings + skips,
        )

    def _split(self, part: str, target: ExportFolder, jobs: list[ExportJob], force: bool) -> _Split:
        by_name: dict[str, ExportJob] = {}
        for job in jobs:
            if (other := by_name.setdefault(job.name, job)) is not job:
                both = " and ".join(label(one.accepted.planned.episode) for one in (other, job))
                raise RobodataError(f"{both} would both be exported as {job.name}. Rename one.")
        keys = {job.name: job.key for job in jobs}
        stale = {*self._context.output.marked_damaged(part), *target.lacking(keys)}
        lacking = [job for job in jobs if force or job.name in stale]
        return _Split(part, target, keys, lacking, target.surplus(keys))

    def _bring_up_to_date(self) -> dict[int, str]:
        """Returns why each episode that turns out to be bad is so."""
        context, faults = self._context, {}
        splits = [split for split in self._splits if split.lacking or split.surplus]
        targets = {split.target.folder: split.target for split in splits}
        jobs = [job for split in splits for job in split.lacking]
        results = self._exporter.write(context, jobs) if jobs else iter(())
        for split in splits:
            split.target.remove(split.surplus)
            split.target.begin([job.name for job in split.lacking])
        meter = context.progress.meter(f"Exporting {self._kind}", "episodes")
        try:
            for job, info in meter.follow(jobs, results):
                target = targets[job.destination.folder]
                if isinstance(info, BadEpisode):
                    faults[job.accepted.planned.episode.number] = str(info)
                    target.remove([job.name])
                else:
                    target.finish(job.name, job.key, info)
        finally:
            for split in splits:
                split.target.save()
        for split in splits:
            context.output.mark_damaged(split.part, [])
            if not split.keys:
                context.output.folder.remove([f"{split.part}/{JOURNAL}"])
        return faults

    def _job(
        self, accepted: Accepted, cameras: Mapping[str, int], options: object, target: ExportFolder
    ) -> ExportJob:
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
            destination=Destination(target.folder, self._context.output.scratch, may_keep=False),
        )
