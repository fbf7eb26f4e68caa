"""Holds the workers' tasks that read a source's steps and frames into the cache.

Each task returns the faults that it met, by entry key, and is safe to run twice. Faults are
cached, and a library can mistake a failed read for damage, so one counts only if it recurs.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from robodata_pipeline.core.cameras import Camera, Frame, FrameStream
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.steps import StepReader, checked_steps
from robodata_pipeline.ingest.cache import Cache, CachedFrame
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.storage.fingerprints import Signature, ensure_unchanged

Signatures = dict[str, Signature]


class WantedStream(NamedTuple):
    """A video or image sequence that is not in the episode cache yet, with its camera and key."""

    stream: FrameStream
    camera: Camera
    key: str  # of its entry
    signatures: Signatures


@dataclass(frozen=True)
class StepsJob:
    """A worker's share of the source files whose episodes' steps are to be read into the cache."""

    root: Path
    cache: Cache
    tables: list[tuple[StepReader, dict[str, int], Signatures]]  # with the part for each entry key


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
    for table, parts, signatures in job.tables:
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


def cache_streams(job: StreamsJob) -> dict[str, EpisodeInfo]:
    """Compresses videos and image sequences into the episode cache. Returns errors by cache key."""
    with Codecs(job.size, job.quality) as codecs:
        suspects = [wanted for wanted in job.streams if _cache_stream(job, wanted, codecs)]
        faults = {wanted.key: _cache_stream(job, wanted, codecs) for wanted in suspects}
    return {key: EpisodeInfo(fault) for key, fault in faults.items() if fault}


def _cache_stream(job: StreamsJob, wanted: WantedStream, codecs: Codecs) -> str | None:
    try:
        with job.cache.saving_stream(wanted.key) as writer:
            try:
                for time, frame in wanted.stream.frames(job.root, codecs):
                    writer.add(time, encoded(frame, wanted.camera, codecs))
            finally:
                ensure_unchanged(job.root, wanted.signatures)
    except BadEpisode as fault:
        return str(fault)
    return None


def encoded(frame: Frame, camera: Camera, codecs: Codecs) -> CachedFrame:
    """Compresses a frame for the cache. Returns the reason instead if the frame is unusable."""
    if isinstance(frame, BadEpisode):
        return str(frame)
    try:
        return None if frame is None else codecs.encode(frame, camera)
    except BadEpisode as fault:
        return str(fault)
