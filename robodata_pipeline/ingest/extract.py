"""Reads into the episode cache the steps and frames that it lacks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from typing import TypeVar

from robodata_pipeline.core.batching import batched
from robodata_pipeline.core.cameras import InterleavedReader
from robodata_pipeline.core.steps import Readable, StepReader
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.disk_forecast import DiskForecast
from robodata_pipeline.ingest.foresight import Foresight
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.ingest.interleaved import RecordingJob, cache_recording
from robodata_pipeline.ingest.jobs import (
    Cached,
    Signatures,
    StepsJob,
    StreamsJob,
    WantedStream,
    cache_steps,
    cache_streams,
)
from robodata_pipeline.ingest.plan import Plan, Planned
from robodata_pipeline.ingest.reader import EpisodeReader

EPISODES_PER_JOB = 200
SOURCE_BYTES_PER_JOB = 16 << 20
# Each cut of a video costs a seek, and decoding again from the keyframe before it.
SOURCE_BYTES_PER_SEEK = 2 << 20

Job = TypeVar("Job", RecordingJob, StreamsJob)


class Extraction:
    """A run that copies episodes' uncached steps, then frames, from the source to the cache.

    The work is done on construction, and `faults` then says why anything could not be read.
    """

    def __init__(self, context: Context, plan: Plan, episodes: list[Planned], force: bool) -> None:
        self._context, self._plan, self._force = context, plan, force
        self.faults: dict[str, EpisodeInfo] = {}  # by entry key, why it was not made
        self._attempted: set[str] = set()
        self._read_interleaved(episodes)
        self._read_steps(episodes)
        self._decode([planned for planned in episodes if planned.steps_key not in self.faults])
        self.read = sum(planned.steps_key in self._attempted for planned in episodes)
        self.decoded = sum(not self._attempted.isdisjoint(p.frame_keys()) for p in episodes)
        self._attempted.clear()

    def faults_of(self, episodes: Iterable[Planned]) -> dict[str, EpisodeInfo]:
        """Returns why any steps or frames of these episodes could not be read, by cache key."""
        keys = (key for planned in episodes for key in planned.entry_keys())
        return {key: self.faults[key] for key in keys if key in self.faults}

    def _claim(self, key: str) -> bool:
        """Reserves a cache entry for writing. Returns False if it is cached or already reserved."""
        if key in self._attempted or (not self._force and self._context.cache.has(key)):
            return False
        self._attempted.add(key)
        return True

    def _signatures(self, readable: Readable) -> Signatures:
        return self._plan.fingerprints.signatures(readable.files)

    def _claim_streams(self, planned: Planned) -> list[WantedStream]:
        cameras, jpegs = self._plan.source.cameras, planned.stores_jpegs
        return [
            WantedStream(
                stream,
                cameras[at],
                key,
                self._signatures(stream),
                jpegs,
                self._foresight(planned, at),
            )
            for at, track in enumerate(planned.episode.tracks)
            for stream, key in zip(
                track.streams if track else (), planned.stream_keys[at], strict=True
            )
            if self._claim(key)
        ]

    def _foresight(self, planned: Planned, camera: int) -> Foresight | None:
        """Returns a worker's inputs for encoding a camera's MP4 while it checks the frames.

        They let it predict which frame each step will show. Returns None if this run writes no
        video shards, or the frames lie in several streams.
        """
        context, plan = self._context, self._plan
        packs_video = context.config.shards == "video" and not context.reviewing
        if not packs_video or context.verifying or len(planned.stream_keys[camera]) > 1:
            return None
        reader, edit = EpisodeReader.of(context.cache, plan.source), plan.edits.of(planned.number)
        return Foresight(reader, context.config, planned.episode, edit, planned.steps_key, camera)

    def _read_interleaved(self, episodes: Iterable[Planned]) -> None:
        context, image, jobs = self._context, self._context.config.image, []
        common = self._plan.source.root, context.cache, image.size, image.quality
        for planned in episodes:
            reader, key = planned.episode.step_reader, planned.steps_key
            if isinstance(reader, InterleavedReader):
                streams = self._claim_streams(planned)
                if self._claim(key) or streams:
                    job = RecordingJob(*common, reader, key, self._signatures(reader), streams)
                    jobs.append(replace(job, encodes_videos=bool(context.config.budget)))
        if jobs and context.workers.are_local:
            jobs = [replace(job, threads=context.workers.count // len(jobs) or 1) for job in jobs]
        self._cache_frames("Reading recordings", cache_recording, jobs, attrgetter("source_bytes"))

    def _read_steps(self, episodes: Iterable[Planned]) -> None:
        wanted: dict[StepReader, dict[str, int]] = defaultdict(dict)
        for planned in episodes:
            if self._claim(planned.steps_key):
                wanted[planned.episode.step_reader][planned.steps_key] = planned.episode.part
        if not wanted:
            return
        context, plan, jobs = self._context, self._plan, []
        batches = context.workers.batches([*wanted.items()], EPISODES_PER_JOB, lambda t: len(t[1]))
        for tables in batches:
            files = plan.fingerprints.of(file for table, _ in tables for file in table.files)
            jobs.append(StepsJob(plan.source.root, context.cache, tables, files))
        meter = context.progress.meter(
            "Reading steps", "episodes", lambda job: sum(len(parts) for _, parts in job.tables)
        )
        for faults in context.workers.map(cache_steps, jobs, meter):
            self.faults |= faults

    def _decode(self, episodes: Iterable[Planned]) -> None:
        wanted = [entry for planned in episodes for entry in self._claim_streams(planned)]
        if not wanted:
            return
        wanted.sort(key=lambda item: item.stream.files)
        sharers = Counter(entry.stream.files for entry in wanted)
        weights = {
            key: 1 + sum(signature[0] for signature in signatures.values()) // sharers[stream.files]
            for stream, _, key, signatures, *_ in wanted
        }

        def weigh(streams: list[WantedStream]) -> int:
            return sum(weights[entry.key] for entry in streams)

        # One worker decodes neighbouring stretches of a file straight through.
        neighbours = batched(
            wanted,
            lambda entry: weights[entry.key],
            SOURCE_BYTES_PER_SEEK,
            lambda entry: entry.stream.files,
        )
        context, root = self._context, self._plan.source.root
        image = context.config.image
        jobs = [
            StreamsJob(
                root, context.cache, image.size, image.quality, [*chain.from_iterable(batch)]
            )
            for batch in context.workers.batches([*neighbours], SOURCE_BYTES_PER_JOB, weigh)
        ]
        self._cache_frames("Reading images", cache_streams, jobs, lambda job: weigh(job.streams))

    def _cache_frames(
        self,
        title: str,
        task: Callable[[Job], Cached],
        jobs: list[Job],
        source_bytes: Callable[[Job], int],
    ) -> None:
        """Runs jobs that cache camera frames, and records in `faults` what they could not read.

        It raises early if the remaining frames are not expected to fit on disk.
        """
        context = self._context
        meter = context.progress.meter(title, "B", source_bytes)
        forecast = DiskForecast(context, sum(map(source_bytes, jobs)))
        for job, (faults, video_bytes) in context.workers.run(task, jobs, meter):
            self.faults |= faults
            entry_bytes = sum(context.cache.size(entry.key) for entry in job.streams)
            forecast.add(source_bytes(job), entry_bytes + video_bytes)
