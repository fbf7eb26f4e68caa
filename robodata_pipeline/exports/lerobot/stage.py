"""Makes a version of the export from what earlier ones hold and what is new, and publishes it."""

from collections.abc import Iterator

from robodata_pipeline.core.errors import counted, some_of
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.exports.base import Exported
from robodata_pipeline.exports.folder import ExportFolder
from robodata_pipeline.exports.lerobot import LeRobot
from robodata_pipeline.exports.lerobot.layout import Entry, Layout, Video, named_by_content
from robodata_pipeline.exports.lerobot.metadata import Metadata
from robodata_pipeline.exports.lerobot.statistics import measure
from robodata_pipeline.exports.lerobot.tables import TablesJob, write_tables
from robodata_pipeline.exports.lerobot.videos import (
    MOST_LEAD,
    VideoFacts,
    VideoJob,
    mixed_sizes,
    write_video,
)
from robodata_pipeline.exports.versions import Versions
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.publish.integrity import wrong_checksums
from robodata_pipeline.shards.stage import VERSION_LENGTH
from robodata_pipeline.shards.writer import Destination
from robodata_pipeline.storage.locking import scratch_folder

TABLES_PER_JOB = 100
# Past this, a float32 timestamp can miss its frame by more than lerobot's default tolerance.
SECONDS_OF_EXACT_TIMES = 1024


class LeRobotExport:
    def __init__(
        self, context: Context, plan: Plan, catalog: Catalog, kind: str, force: bool
    ) -> None:
        self._context, self._plan, self._catalog, self._force = context, plan, catalog, force
        self._options: LeRobot = context.config.exports[kind]
        self._reader, self._part = catalog.reader(context.cache), f"exports/{kind}"
        self._layout = Layout(plan, catalog, self._reader, self._options)
        self._metadata = Metadata(self._layout, catalog, context.config, self._options)
        self._keys = self._layout.keys()
        self._version = key_of(self._keys, self._metadata.key())[:VERSION_LENGTH]
        self._keys |= {name: key_of(self._version, name) for name in self._metadata.names()}

        self._versions = Versions(context.output.folder, kind)
        self._before = self._versions.current()
        self._target = self._versions.open(self._version)
        self._destination = Destination(self._target.folder, context.output.scratch, may_keep=False)

    @property
    def outdated(self) -> int:
        current = self._versions.open(self._before) if self._before else None
        return len(current.lacking(self._keys) if current else self._keys)

    def run(self) -> Exported:
        target, output = self._target, self._context.output
        lacking = set(self._keys) - self._sound(target, self._keys)
        if lacking or self._before != self._version:
            lacking.update(self._metadata.names())
        warnings = [*self._omissions()]
        if lacking:
            donors = dict.fromkeys([self._before, self._versions.begun()])
            self._versions.begin(self._version)
            target.claim(lacking)
            try:
                for donor in filter(None, donors):
                    if donor != self._version:
                        lacking -= self._reuse(self._versions.open(donor), lacking)
                self._write_tables(lacking)
                self._write_metadata(self._write_videos(lacking))
            finally:
                target.save()
        output.check_lock()
        target.check_whole()
        self._versions.publish(self._version, named_by_content)
        output.mark_damaged(self._part, [])
        return Exported(self._version, target.folder, len(self._keys), len(lacking), 0, warnings)

    def _sound(self, folder: ExportFolder, wanted: dict[str, str]) -> set[str]:
        """Those of the `wanted` files that `folder` has under these keys, undamaged."""
        if self._force:
            return set()
        context, found = self._context, wanted.keys() - folder.lacking(wanted)
        suspects = found  # `verify` looks only at the current version
        if folder.folder.name == self._before:
            suspects = found & {*folder.touched(), *context.output.marked_damaged(self._part)}
        damaged = wrong_checksums(
            folder.folder, folder.finished(), suspects, context.workers, context.progress
        )
        return found - damaged.keys()

    def _reuse(self, donor: ExportFolder, lacking: set[str]) -> set[str]:
        """Returns the names that it took from `donor`, where they may go by others."""
        by_key = {key: name for name, key in donor.keys().items()}
        theirs = {name: by_key[self._keys[name]] for name in lacking if self._keys[name] in by_key}
        sound = self._sound(donor, {other: self._keys[name] for name, other in theirs.items()})
        taken = {name for name, other in theirs.items() if other in sound}
        for name in taken:
            self._target.copy_in(name, donor, theirs[name])
        return taken

    def _write_tables(self, lacking: set[str]) -> None:
        workers, tables = self._context.workers, self._layout.tables
        batches = workers.batches([one for one in tables if one.name in lacking], TABLES_PER_JOB)
        jobs = [
            TablesJob(one, self._reader, self._layout.fps, self._destination) for one in batches
        ]
        meter = self._context.progress.meter(
            "Exporting steps", "files", lambda job: len(job.tables)
        )
        for job, infos in workers.run(write_tables, jobs, meter):
            for table, info in zip(job.tables, infos, strict=True):
                self._target.finish(table.name, table.key, info)

    def _write_videos(self, lacking: set[str]) -> dict[str, VideoFacts]:
        """Returns the facts of all videos, by name."""
        context = self._context
        videos = [(entry, one) for entry in self._layout.entries for one in entry.videos.values()]
        kept = [video for _, video in videos if video.name not in lacking]
        facts = {video.name: VideoFacts(*self._target.facts(video.name)) for video in kept}
        usual = {video.camera: facts[video.name] for video in kept}
        for are_blank in (False, True):
            jobs = [
                self._video_job(entry, video, usual[video.camera] if are_blank else None)
                for entry, video in videos
                if video.name in lacking and video.is_blank == are_blank
            ]
            meter = context.progress.meter("Exporting video", "frames", _steps_of)
            for job, (info, found) in context.workers.run(write_video, jobs, meter):
                if found.size != (size := usual.setdefault(job.video.camera, found).size):
                    raise mixed_sizes(job, size, found.size)
                facts[job.video.name] = found
                self._target.finish(job.video.name, job.video.key, info, found)
        return facts

    def _video_job(self, entry: Entry, video: Video, model: VideoFacts | None) -> VideoJob:
        track = entry.accepted.planned.episode.tracks[video.camera]
        files = (file for stream in (track.streams if track else ()) for file in stream.files)
        return VideoJob(
            video=video,
            accepted=entry.accepted,
            reader=self._reader,
            root=self._catalog.source.root,
            signatures={file: self._plan.fingerprints[file].signature for file in files},
            rate=self._layout.rate,
            settings=self._options,
            most_lead=MOST_LEAD if self._layout.is_v3 else 0,
            destination=self._destination,
            model=model,
        )

    def _write_metadata(self, videos: dict[str, VideoFacts]) -> None:
        with scratch_folder(self._context.cache.scratch / f"export-{self._version}") as scratch:
            stats = measure(self._context, self._layout, self._reader, videos, scratch)
        contents = self._metadata.contents(videos, stats)
        for name, pieces in zip(self._metadata.names(), contents, strict=True):
            self._target.finish(name, self._keys[name], self._destination.put(name, pieces))

    def _omissions(self) -> Iterator[str]:
        """What a user might expect of the export in vain."""
        config, catalog, layout = self._context.config, self._catalog, self._layout
        cameras, dropped = catalog.source.cameras, set(catalog.dropped)
        recorded = [
            one.info for one in catalog.recorded if one.planned.episode.number not in dropped
        ]
        if depth := [f"'{cameras[index].key}'" for index in catalog.depth]:
            yield f"the lerobot export leaves out depth: {some_of(depth)}"
        for index in catalog.cameras:
            lacking = sum(info.images[index] < info.steps for info in recorded)
            if index not in layout.cameras.values():
                yield f"the lerobot export leaves out '{cameras[index].key}', which shows nothing"
            elif lacking:
                yield (
                    f"the lerobot export has black frames where '{cameras[index].key}' has no "
                    f"image, in {counted(lacking, 'episode')}"
                )
        if any(one.samples < one.info.steps for one in catalog.episodes):
            yield "the lerobot export keeps every step: the format has no place for `skip_pauses`"
        if catalog.validation:
            yield (
                f"the lerobot export has the validation episodes too, from number {layout.train} "
                "on. Trainers ignore splits, so give them the episodes before that"
            )
        if config.image.size and not config.shards and not self._options.size:
            yield "`image.size` is for shards. The lerobot export has a `size` of its own"
        if max(map(len, layout.entries)) / layout.rate > SECONDS_OF_EXACT_TIMES:
            yield (
                "the lerobot export has episodes too long for exact float32 timestamps. Open it "
                "with `tolerance_s=0.005`"
            )


def _steps_of(job: VideoJob) -> int:
    return job.accepted.info.steps
