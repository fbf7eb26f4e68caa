"""Plans and writes the tables, videos and metadata of a LeRobot export."""

from collections.abc import Iterator, Mapping
from fractions import Fraction

from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.exports.cameras import camera_omissions, name_cameras
from robodata_pipeline.exports.lerobot import LeRobotExporter
from robodata_pipeline.exports.lerobot.cameras import PlannedVideo, plan_videos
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
from robodata_pipeline.exports.versioned import PlannedFiles, VersionedExport
from robodata_pipeline.exports.versions import STATS, bounds_in
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.publish.journal import ExportUpdate, split_parts
from robodata_pipeline.storage.locking import scratch_folder

TABLES_PER_JOB = 100


class _Split:
    """The planned files of a LeRobot export's training dataset, or of its validation dataset."""

    def __init__(self, part: str, layout: ExportLayout, metadata: MetadataFiles) -> None:
        self.part, self.layout, self.metadata = part, layout, metadata
        self.key = key_of(keys := layout.keys(), metadata.key())
        self.keys = keys | {name: key_of(self.key, name) for name in metadata.names()}


class LeRobotExport(VersionedExport):
    """One run of the `lerobot` export, which writes the outdated files and publishes the result."""

    def __init__(self, context: Context, plan: Plan, catalog: Catalog, kind: str) -> None:
        self._plan, self._catalog = plan, catalog
        self._options: LeRobotExporter = context.config.exports[kind]
        self._reader, self._cameras = catalog.reader(context.cache), name_cameras(catalog)
        self._clock = Timing(_rate(catalog), is_v3=self._options.version == "v3.0")
        videos = plan_videos(context, plan, catalog, self._options, self._clock.rate)
        episodes = list(zip(catalog.episodes, videos, strict=True))
        sides = episodes[: len(catalog.train)], episodes[len(catalog.train) :]
        self._columns = plan_columns(catalog, self._reader, self._options.columns, self._cameras)
        self._splits = []
        for part, side in zip(split_parts(kind), filter(None, sides), strict=False):
            layout = ExportLayout(side, self._clock, self._columns)
            metadata = MetadataFiles(layout, catalog, context, self._options)
            self._splits.append(_Split(part, layout, metadata))
        self.key = key_of([split.key for split in self._splits])
        planned = {
            split.part: PlannedFiles(split.keys, split.metadata.names()) for split in self._splits
        }
        super().__init__(context, kind, planned)

    def _write(self, updates: Mapping[str, ExportUpdate]) -> None:
        by_split = {split: updates[split.part] for split in self._splits}
        for split, update in by_split.items():
            if update.lacking:
                self._write_tables(split, update)
        self._write_videos(by_split)
        for split, update in by_split.items():
            if update.lacking.intersection(split.metadata.names()):
                self._write_metadata(split, update)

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
        catalog, config = self._catalog, self._context.config
        yield from camera_omissions(catalog, self._kind)
        if config.image.size and not (config.shards or config.stores_jpegs or self._options.size):
            yield "`image.size` is for shards. The lerobot export has a `size` of its own"
        yield from self._columns.warnings
        if self._columns.columns.scores and not self._options.repo_id:
            yield (
                "lerobot reads the export's scores only if it is opened as "
                f"{self._splits[0].metadata.repo_id}. For another name, set the export's `repo_id`"
            )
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
