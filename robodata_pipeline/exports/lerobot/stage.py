"""Makes a version of the export from what earlier ones hold and what is new, and publishes it."""

from collections.abc import Iterator
from fractions import Fraction

from robodata_pipeline.core.errors import RobodataError, counted, some_of
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.exports.base import Exported
from robodata_pipeline.exports.lerobot import LeRobotExporter
from robodata_pipeline.exports.lerobot.cameras import PlannedVideo, name_cameras, plan_videos
from robodata_pipeline.exports.lerobot.columns import plan_columns
from robodata_pipeline.exports.lerobot.layout import ExportedEpisode, ExportLayout, Timing
from robodata_pipeline.exports.lerobot.metadata import MetadataFiles
from robodata_pipeline.exports.lerobot.statistics import measure
from robodata_pipeline.exports.lerobot.tables import SECONDS_OF_EXACT_TIMES, TablesJob, write_tables
from robodata_pipeline.exports.lerobot.videos import (
    VideoJob,
    WrittenVideo,
    mixed_sizes,
    write_video,
)
from robodata_pipeline.exports.versions import STATS, Versions, bounds_in, publish
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.publish.journal import ExportUpdate, split_parts, writing
from robodata_pipeline.storage.folder import Folder
from robodata_pipeline.storage.locking import scratch_folder

TABLES_PER_JOB = 100


class _Split:
    """The planned files of a LeRobot export's training dataset, or of its validation dataset."""

    def __init__(self, part: str, layout: ExportLayout, metadata: MetadataFiles) -> None:
        self.part, self.layout, self.metadata = part, layout, metadata
        self.key = key_of(keys := layout.keys(), metadata.key())
        self.keys = keys | {name: key_of(self.key, name) for name in metadata.names()}


class LeRobotExport:
    """One run of the `lerobot` export, which writes the outdated files and publishes the result."""

    def __init__(self, context: Context, plan: Plan, catalog: Catalog, kind: str) -> None:
        self._context, self._plan, self._catalog, self._kind = context, plan, catalog, kind
        self._options: LeRobotExporter = context.config.exports[kind]
        self._reader, self._cameras = catalog.reader(context.cache), name_cameras(catalog)
        self._clock = Timing(_rate(catalog), is_v3=self._options.version == "v3.0")
        videos = plan_videos(context, plan, catalog, self._options, self._clock.rate)
        episodes = list(zip(catalog.episodes, videos, strict=True))
        sides = episodes[: len(catalog.train)], episodes[len(catalog.train) :]
        self._parts = split_parts(kind)
        self._columns = plan_columns(catalog, self._reader, self._options.columns, self._cameras)
        self._splits = []
        for part, side in zip(self._parts, filter(None, sides), strict=False):
            layout = ExportLayout(side, self._clock, self._columns)
            metadata = MetadataFiles(layout, catalog, context, self._options)
            self._splits.append(_Split(part, layout, metadata))
        self.key = key_of([split.key for split in self._splits])

    @property
    def outdated(self) -> int:
        keys = {split.part: split.keys for split in self._splits}
        sides = (Versions(self._context.output.folder, part) for part in self._parts)
        return sum(side.published.outdated(keys.get(side.part, {})) for side in sides)

    def run(self, version: str, force: bool) -> Exported:
        context, updates, folders = self._context, {}, dict[str, Folder]()
        sides = {part: Versions(context.output.folder, part) for part in self._parts}
        for versions in sides.values():
            versions.published.check_untouched(context)
        wanted = {split.part: sides[split.part].open(version) for split in self._splits}
        for prefix, split in zip(("", "validation "), self._splits, strict=False):
            files, copy = wanted[split.part], sides[split.part].path
            files.check_untouched(context)
            updates[split] = ExportUpdate(files, split.keys, context, force)
            folders |= {f"{prefix}folder": copy, f"{prefix}version": files.folder}
        due = {split: update for split, update in updates.items() if update.lacking}
        # An episode that changes sides finds its videos in the other split's version.
        givers = [*sides.values()] if due and not force else []
        donors = [donor for versions in givers for donor in versions.latest()]
        notes = [*self._omissions()]
        for split, update in due.items():
            notes += wanted[split.part].set_aside(wanted[split.part].rewritten)
            sides[split.part].begin(version)
            update.lacking.update(split.metadata.names())
        with writing(updates.values()) as warnings:
            for split, update in due.items():
                for donor in donors:
                    ours = update.lacking.difference(donor.rewritten)
                    # Trainers write metadata in place, which must not change another version.
                    update.keep(donor, ours, may_share=lambda name: not name.startswith("meta/"))
                self._write_tables(split, update)
            self._write_videos(updates)
            for split, update in due.items():
                if update.lacking.intersection(split.metadata.names()):
                    self._write_metadata(split, update)
        for files in wanted.values():
            files.stamp(version)
        warnings += publish(context, {sides[part]: wanted.get(part) for part in sides}, force)
        count = sum(len(split.keys) for split in self._splits)
        written = sum(len(update.lacking) for update in due.values())
        return Exported(self._kind, self.key, folders, count, written, 0, notes + warnings)

    def _write_tables(self, split: _Split, update: ExportUpdate) -> None:
        workers, progress = self._context.workers, self._context.progress
        tables = [table for table in split.layout.tables if table.name in update.lacking]
        jobs = [
            TablesJob(batch, self._reader, self._clock, update.destination)
            for batch in workers.batches(tables, TABLES_PER_JOB)
        ]
        meter = progress.meter("Exporting steps", "files", lambda job: len(job.tables))
        for job, infos in workers.run(write_tables, jobs, meter):
            for table, info in zip(job.tables, infos, strict=True):
                update.add(table.name, info)

    def _write_videos(self, updates: dict[_Split, ExportUpdate]) -> None:
        """Writes the missing videos of a LeRobot export, and raises if a camera's sizes differ.

        All-black videos, which stand in for an absent camera, come last to take the others' size.
        """
        workers, progress = self._context.workers, self._context.progress
        by_folder = {update.files.folder: update for update in updates.values()}
        videos = [(updates[split], *placed) for split in updates for placed in split.layout.videos]
        sizes = {
            video.camera: WrittenVideo(*update.files.records[video.name].facts).size
            for update, _, video in videos
            if video.name not in update.lacking
        }
        meter = progress.meter("Exporting video", "frames", lambda job: job.accepted.info.steps)
        for are_blank in (False, True):
            jobs = [
                self._video_job(update, entry, video, sizes[video.camera] if are_blank else None)
                for update, entry, video in videos
                if video.name in update.lacking and video.is_blank == are_blank
            ]
            for job, (info, facts) in workers.run(write_video, jobs, meter):
                if facts.size != (size := sizes.setdefault(job.video.camera, facts.size)):
                    raise mixed_sizes(job, size, facts.size)
                by_folder[job.destination.folder].add(job.video.name, info, facts)

    def _video_job(
        self, update: ExportUpdate, entry: ExportedEpisode, video: PlannedVideo, blank: Size | None
    ) -> VideoJob:
        track = entry.accepted.episode.tracks[video.camera]
        files = (file for stream in (track.streams if track else ()) for file in stream.files)
        return VideoJob(
            video=video,
            accepted=entry.accepted,
            reader=self._reader,
            root=self._catalog.source.root,
            signatures={file: self._plan.fingerprints[file].signature for file in files},
            rate=self._clock.rate,
            settings=self._options,
            destination=update.destination,
            blank_size=blank,
        )

    def _write_metadata(self, split: _Split, update: ExportUpdate) -> None:
        names = (video.name for _, video in split.layout.videos)
        videos = {name: WrittenVideo(*update.files.records[name].facts) for name in names}
        with scratch_folder(self._context.cache.scratch / f"export-{split.key}") as scratch:
            stats = measure(self._context, split.layout, self._reader, videos, scratch)
        contents = split.metadata.contents(videos, stats)
        for name, pieces in zip(split.metadata.names(), contents, strict=True):
            is_for_groot = name == STATS and not self._clock.is_v3
            facts = bounds_in(stats.whole) if is_for_groot else None
            update.add(name, update.destination.put(name, pieces), facts)

    def _omissions(self) -> Iterator[str]:
        """Yields a warning for each thing, such as depth, that a LeRobot export leaves out."""
        config, catalog = self._context.config, self._catalog
        cameras, dropped = catalog.source.cameras, set(catalog.dropped)
        infos = {accepted.number: accepted.info for accepted in catalog.recorded}
        recorded = [info for number, info in infos.items() if number not in dropped]
        if depth := [f"'{cameras[index].key}'" for index in catalog.depth]:
            yield f"the lerobot export leaves out depth: {some_of(depth)}"
        yield from self._columns.warnings()
        if self._columns.columns.scores and not self._options.repo_id:
            yield (
                "lerobot reads the export's scores only if it is opened as "
                f"{self._splits[0].metadata.repo_id}. For another name, set the export's `repo_id`"
            )
        for index in catalog.cameras:
            lacking = sum(info.images[index] < info.steps for info in recorded)
            if index not in self._cameras.values():
                yield f"the lerobot export leaves out '{cameras[index].key}', which shows nothing"
            elif lacking:
                yield (
                    f"the lerobot export has black frames where '{cameras[index].key}' has no "
                    f"image, in {counted(lacking, 'episode')}"
                )
        if any(accepted.samples < accepted.info.steps for accepted in catalog.episodes):
            yield "the lerobot export keeps every step: the format has no place for `skip_pauses`"
        if config.image.size and not config.shards and not self._options.size:
            yield "`image.size` is for shards. The lerobot export has a `size` of its own"
        longest = max(accepted.info.steps for accepted in catalog.episodes)
        if longest / self._clock.rate > SECONDS_OF_EXACT_TIMES:
            yield (
                "the lerobot export has episodes too long for exact float32 timestamps. Open it "
                "with `tolerance_s=0.005`"
            )


def _rate(catalog: Catalog) -> Fraction:
    """Returns the fps of a LeRobot export, and raises unless all episodes share a known one."""
    if catalog.fps:
        return max(Fraction(catalog.fps).limit_denominator(1001), Fraction(1, 1001))
    rates = {accepted.fps for accepted in catalog.episodes}
    if None in rates:
        raise RobodataError(
            "the lerobot export needs to know the steps in a second, and the source does not "
            "say. Set `fps`."
        )
    listed = some_of([f"{rate:g}" for rate in sorted(filter(None, rates))], 5)
    raise RobodataError(
        f"a LeRobot dataset has one rate, but the episodes have {listed} steps in a second. "
        "Bring them to one with the transform `resample`, or set `fps` if they are nearly equal."
    )
