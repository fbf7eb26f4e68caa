"""Gets the MP4 files for video shards from the cache, the published version or the source."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from robodata_pipeline.core.cameras import Alignment, Camera, Frame, FrameStream
from robodata_pipeline.core.errors import BadEpisode, RobodataError, naming
from robodata_pipeline.format.stretches import STRETCH_STEPS
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.disk_forecast import DiskForecast
from robodata_pipeline.ingest.frames_by_step import frames_by_step
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader
from robodata_pipeline.ingest.selection import label
from robodata_pipeline.ingest.turns import in_turns
from robodata_pipeline.ingest.videos import VideoSettings, cache_videos
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.media.geometry import Compressed
from robodata_pipeline.storage.folder import Folder, Span

# Episodes that share a file are read in one pass, in which this many frames may have to wait.
FRAMES_PER_JOB = 4_000


class Published(NamedTuple):
    """The place and the checksum of an MP4 file in a published version's shards."""

    folder: Folder
    span: Span
    checksum: int


class _Track(NamedTuple):
    """One camera of one episode, whose MP4 files the cache lacks."""

    accepted: Accepted
    camera: int
    settings: VideoSettings
    lacking: dict[str, Published | None]  # by key, with where to copy it from, if anywhere


@dataclass(frozen=True)
class _Job:
    root: Path
    reader: EpisodeReader
    tracks: list[_Track]

    def frames(self) -> int:
        return sum(map(_frame_count, self.tracks))


def gather_videos(
    context: Context,
    catalog: Catalog,
    episodes: Sequence[Accepted],
    published: Mapping[str, Published],
) -> dict[int, list[list[str]]]:
    """Makes sure that the cache has these episodes' MP4 files, copying or encoding missing ones.

    Returns their cache keys as keys[episode number][camera][part], since a long episode has several
    parts. A camera without a video has "".
    """
    if not (catalog.slots or catalog.depth):
        return {accepted.number: [] for accepted in episodes}
    cache, image = context.cache, context.config.image
    reader, keys, tracks = catalog.reader(cache), {}, []
    for accepted in episodes:
        _, frames = reader.read_with_addresses(accepted)
        checks = np.where(frames["size"] > 0, frames["check"], 0)
        stretches = np.split(checks, range(STRETCH_STEPS, len(checks), STRETCH_STEPS))
        by_camera: dict[int | None, list[str]] = {None: [""] * len(stretches)}
        for at, camera in enumerate(reader.cameras):
            settings = VideoSettings(camera, image.size, image.quality, accepted.fps)
            by_camera[at] = [settings.key(s[:, at]) if s[:, at].any() else "" for s in stretches]
            if lacking := [key for key in by_camera[at] if key and not cache.has_video(key)]:
                tracks.append(
                    _Track(accepted, at, settings, {k: published.get(k) for k in lacking})
                )
        keys[accepted.number] = [by_camera[at] for at in (*catalog.slots, *catalog.depth)]

    tracks.sort(key=lambda track: track.accepted.number)  # both splits draw on the same files
    in_turns(context, catalog.source.root, tracks, _files_of, partial(_make, context, catalog))
    return keys


def _files_of(track: _Track) -> list[str]:
    """Lists the source's files of an episode's camera, unless its videos can all be copied."""
    own = track.accepted.episode.tracks[track.camera]
    streams = own.streams if own and not all(track.lacking.values()) else ()
    return [file for stream in streams for file in stream.files]


def _make(context: Context, catalog: Catalog, tracks: list[_Track]) -> None:
    """Has the workers copy or encode these cameras' missing MP4 files into the cache."""
    cache, reader = context.cache, catalog.reader(context.cache)
    # So that a worker reads one camera's neighbouring episodes straight through.
    tracks.sort(key=lambda track: track.camera)
    batches = context.workers.batches(tracks, FRAMES_PER_JOB, _frame_count)
    jobs = [_Job(catalog.source.root, reader, batch) for batch in batches]
    meter = context.progress.meter("Making videos", "frames", _Job.frames)
    forecast = DiskForecast(context, sum(job.frames() for job in jobs))
    for job, _ in context.workers.run(_gather, jobs, meter):
        cached = sum(cache.video_size(key) for track in job.tracks for key in track.lacking)
        forecast.add(job.frames(), cached)


def _frame_count(track: _Track) -> int:
    return track.accepted.info.steps


def _gather(job: _Job) -> None:
    """Caches the missing MP4 files of some episodes' cameras.

    They are copied from published shards where possible, and else encoded from the source.
    """
    cache = job.reader.cache
    tracks = [track for track in job.tracks if not _copy_published(job.reader, track)]
    if not tracks:
        return
    with Codecs(tracks[0].settings.size) as codecs:
        frames = source_frames(job.root, job.reader, [track[:2] for track in tracks], codecs)
        for track in tracks:
            camera, own = track.settings.camera, islice(frames, _frame_count(track))
            try:
                cache_videos(_inspected(own, camera, codecs), track.settings, codecs, cache)
                if not all(map(cache.has_video, track.lacking)):
                    raise BadEpisode(f"its {camera.key} shows other frames than before")
            except BadEpisode as fault:
                raise RobodataError(
                    f"{label(track.accepted.episode)}: {fault}. Run again if the source has "
                    "changed during the build; else mend or exclude the episode."
                ) from None


def _inspected(
    frames: Iterable[Frame], camera: Camera, codecs: Codecs
) -> Iterator[Compressed | None]:
    """Yields each of a camera's frames with its hash and size, or None where it has no image."""
    for frame in frames:
        with naming(f"an image of its {camera.key}"):
            if isinstance(frame, BadEpisode):
                raise frame
            yield None if frame is None else codecs.inspect(frame, camera, decodes=False)


def _copy_published(reader: EpisodeReader, track: _Track) -> bool:
    """Copies a camera's MP4 files from published shards into the cache.

    Returns False if any of them is missing or damaged.
    """
    for key, published in track.lacking.items():
        if published is None:
            return False
        try:
            (mp4,) = published.folder.read_spans([published.span])
        except FileNotFoundError:
            return False
        if xxh3_64_intdigest(mp4) != published.checksum:
            return False
        reader.cache.save_video(key, mp4)
    return True


def source_frames(
    root: Path, reader: EpisodeReader, tracks: Sequence[tuple[Accepted, int]], codecs: Codecs
) -> Iterator[Frame]:
    """Yields the source's frame for every step of each (episode, camera) pair in turn.

    A file that several episodes share is read once.
    """
    numbers: dict[FrameStream, int] = {}

    def pairings() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for accepted, camera in tracks:
            alignment = reader.read_with_alignments(accepted)[1][camera]
            track = accepted.episode.tracks[camera]
            assert alignment and track
            own = [numbers.setdefault(stream, len(numbers)) for stream in track.streams]
            yield np.array(own)[alignment.streams], alignment.positions

    streams, positions = map(np.concatenate, zip(*pairings(), strict=True))
    alignment = Alignment(streams, positions)
    yield from frames_by_step([*numbers], alignment, lambda stream: stream.frames(root, codecs))
