"""Holds the workers' tasks that read a source's steps and frames into the cache.

Each task returns the faults that it met, by entry key, and is safe to run twice. Faults are
cached, and a library can mistake a failed read for damage, so one counts only if it recurs.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from robodata_pipeline.core.cameras import Camera, Frame, FrameStream
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.steps import StepReader, checked_steps
from robodata_pipeline.ingest.cache import Cache, CachedFrame, StreamWriter
from robodata_pipeline.ingest.foresight import Foresight
from robodata_pipeline.ingest.frames_by_step import frames_by_step
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.ingest.videos import VideoSettings, cache_videos
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.media.geometry import Compressed, Size
from robodata_pipeline.storage.fingerprints import Fingerprints, Signature, ensure_unchanged

Signatures = dict[str, Signature]


class WantedStream(NamedTuple):
    """A video or image sequence that is not in the episode cache yet, with its camera and key."""

    stream: FrameStream
    camera: Camera
    key: str  # of its entry
    signatures: Signatures
    stores_jpegs: bool
    foresight: Foresight | None = None  # where its frames are to be encoded as video on the way


class Cached(NamedTuple):
    """What a worker reports after reading camera frames: its errors, and the video it encoded."""

    faults: dict[str, EpisodeInfo]  # by entry key
    video_bytes: int = 0


@dataclass(frozen=True)
class StepsJob:
    """A worker's share of the source files whose episodes' steps are to be read into the cache."""

    root: Path
    cache: Cache
    tables: list[tuple[StepReader, dict[str, int]]]  # with the part for each entry key
    fingerprints: Fingerprints  # of their files


@dataclass(frozen=True)
class StreamsJob:
    """A worker's share of the videos and image sequences to compress into the episode cache."""

    root: Path
    cache: Cache
    size: Size | None
    quality: int
    streams: list[WantedStream]


def cache_steps(job: StepsJob) -> dict[str, EpisodeInfo]:
    """Reads episodes' steps into the cache. Returns why any are left out, by cache key."""
    faults: dict[str, EpisodeInfo] = {}
    for table, parts in job.tables:
        signatures = job.fingerprints.signatures(table.files)
        found = _cache_steps(job, table, parts, signatures)
        if again := {key: parts[key] for key, info in found.items() if info.fault}:
            found = {key: info for key, info in found.items() if info.failed}
            found |= _cache_steps(job, table, again, signatures)
        faults |= found
    return faults


def _cache_steps(
    job: StepsJob, table: StepReader, parts: dict[str, int], signatures: Signatures
) -> dict[str, EpisodeInfo]:
    faults = {}
    for key, steps in zip(parts, checked_steps(table, job.root, list(parts.values())), strict=True):
        # An entry made from a newer file than its key names would poison the cache for good.
        ensure_unchanged(job.root, signatures)
        if isinstance(steps, BadEpisode):
            faults[key] = EpisodeInfo.of_fault(steps)
        else:
            job.cache.save_steps(key, steps)
    return faults


def cache_streams(job: StreamsJob) -> Cached:
    """Caches each frame of some videos and image sequences, as a JPEG or only as its hash.

    Returns the errors of the bad ones by cache key, and the size in bytes of any MP4 files that it
    encoded.
    """
    suspects, faults, video_bytes = [], {}, 0
    with Codecs(job.size, job.quality) as codecs:
        for wanted in job.streams:
            try:
                video_bytes += _cache_stream(job, wanted, codecs)
            except BadEpisode:
                suspects.append(wanted._replace(foresight=None))
        for wanted in suspects:
            try:
                _cache_stream(job, wanted, codecs)
            except BadEpisode as fault:
                faults[wanted.key] = EpisodeInfo(str(fault))
    return Cached(faults, video_bytes)


def _cache_stream(job: StreamsJob, wanted: WantedStream, codecs: Codecs) -> int:
    """Caches one video's or image sequence's frames, as JPEGs or as hashes.

    For video shards it also encodes them as MP4, and returns that file's size.
    """
    expected = wanted.foresight and wanted.foresight.expected()
    shown = set(expected.alignment.positions.tolist() if expected else ())

    def cache_each(writer: StreamWriter) -> Iterator[tuple[float, Compressed | None]]:
        for position, (time, frame) in enumerate(wanted.stream.frames(job.root, codecs)):
            image = encoded(frame, wanted, codecs, decodes=position not in shown)
            writer.add(time, image)
            yield time, image if isinstance(image, Compressed) else None

    with job.cache.saving_stream(wanted.key, wanted.camera.is_depth) as writer:
        try:
            images, video_bytes = cache_each(writer), 0
            if expected:
                by_step = frames_by_step([wanted.stream], expected.alignment, lambda _: images)
                settings = VideoSettings(wanted.camera, job.size, job.quality, expected.fps)
                video_bytes = cache_videos(by_step, settings, codecs, job.cache)
            for _ in images:
                pass
        finally:
            ensure_unchanged(job.root, wanted.signatures)
    return video_bytes


def cache_foreseen_videos(
    root: Path, cache: Cache, size: Size | None, quality: int, wanted: WantedStream
) -> int:
    """Encodes as MP4 the frames that a camera is expected to show, and returns the bytes cached."""
    if not (expected := wanted.foresight and wanted.foresight.expected()):
        return 0
    # If the episode is really at fault, the stage that checks it will say so.
    with Codecs(size, quality) as codecs, suppress(BadEpisode):
        frames = frames_by_step(
            [wanted.stream], expected.alignment, lambda stream: stream.frames(root, codecs)
        )
        images = (encoded(frame, wanted, codecs, decodes=False) for frame in frames)
        usable = (image if isinstance(image, Compressed) else None for image in images)
        settings = VideoSettings(wanted.camera, size, quality, expected.fps)
        return cache_videos(usable, settings, codecs, cache)
    return 0


def encoded(
    frame: Frame, wanted: WantedStream, codecs: Codecs, decodes: bool = True
) -> CachedFrame:
    """Compresses or hashes a frame for the cache, or returns the reason why it is unusable."""
    if isinstance(frame, BadEpisode):
        return str(frame)
    if frame is None:
        return None
    try:
        if wanted.stores_jpegs:
            return codecs.encode(frame, wanted.camera)
        return codecs.inspect(frame, wanted.camera, decodes)
    except BadEpisode as fault:
        return str(fault)
