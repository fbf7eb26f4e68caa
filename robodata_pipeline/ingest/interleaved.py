"""Caches a recording whose steps and frames lie interleaved, in one pass over its files."""

import sys
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue

from robodata_pipeline.core.cameras import Frame, FrameSink, FrameStream, InterleavedReader
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.ingest.cache import Cache, CachedFrame, StreamWriter
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.ingest.jobs import (
    Cached,
    Signatures,
    WantedStream,
    cache_foreseen_videos,
    encoded,
)
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.storage.fingerprints import ensure_unchanged

_FRAMES_AHEAD = 8  # for each thread
# A thread needs the interpreter between any two frames. By default the reader would keep it
# waiting for 5 ms, ten times as long as a frame takes.
_SWITCH_INTERVAL = 1e-4


@dataclass(frozen=True)
class RecordingJob:
    """A worker's job of caching a recording's steps and frames in one pass, as for a ROS bag."""

    root: Path
    cache: Cache
    size: Size | None
    quality: int
    reader: InterleavedReader
    steps_key: str
    signatures: Signatures
    streams: list[WantedStream]  # those that the cache lacks
    threads: int = 1  # more where there are fewer recordings than workers
    encodes_videos: bool = False  # at once, since its files are on the disk only for now

    @property
    def source_bytes(self) -> int:
        return sum(signature[0] for signature in self.signatures.values())


def cache_recording(job: RecordingJob) -> Cached:
    """Caches the steps and frames of a recording, like a ROS bag, or returns why it is left out.

    A recording that seems bad is read once more, since the failure may have been temporary.
    """
    left_out = _cache_recording(job)
    if left_out and left_out.fault:
        left_out = _cache_recording(job)
    if left_out:
        return Cached({job.steps_key: left_out})
    encode = partial(cache_foreseen_videos, job.root, job.cache, job.size, job.quality)
    return Cached({}, sum(map(encode, job.streams)) if job.encodes_videos else 0)


def _cache_recording(job: RecordingJob) -> EpisodeInfo | None:
    try:
        with _Encoders(job) as encoders:
            sinks: dict[FrameStream, FrameSink] = {}
            for wanted in job.streams:
                writer = encoders.enter_context(
                    job.cache.saving_stream(wanted.key, wanted.camera.is_depth)
                )
                sinks[wanted.stream] = partial(encoders.add, writer, wanted)
            try:
                steps = job.reader.read_with_frames(job.root, sinks).checked()
            finally:
                ensure_unchanged(job.root, job.signatures)
            encoders.write(leaving=0)
        job.cache.save_steps(job.steps_key, steps)
    except BadEpisode as fault:
        return EpisodeInfo.of_fault(fault)
    return None


class _Encoders(ExitStack):
    """Compresses camera frames on threads as they are read, and caches them in their order."""

    def __init__(self, job: RecordingJob) -> None:
        super().__init__()
        self._idle: SimpleQueue[Codecs] = SimpleQueue()
        for _ in range(job.threads):
            self._idle.put(self.enter_context(Codecs(job.size, job.quality)))
        self._pending: deque[tuple[StreamWriter, float, Future[CachedFrame]]] = deque()
        self._most_pending = _FRAMES_AHEAD * job.threads
        self._pool = None
        if job.threads > 1 and job.streams:
            self.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(_SWITCH_INTERVAL)
            self._pool = self.enter_context(ThreadPoolExecutor(job.threads))

    def add(self, writer: StreamWriter, wanted: WantedStream, time: float, frame: Frame) -> None:
        if self._pool:
            self._pending.append((writer, time, self._pool.submit(self._encode, frame, wanted)))
            self.write(leaving=self._most_pending)
        else:
            writer.add(time, self._encode(frame, wanted))

    def write(self, leaving: int) -> None:
        while len(self._pending) > leaving:
            writer, time, encoding = self._pending.popleft()
            writer.add(time, encoding.result())

    def _encode(self, frame: Frame, wanted: WantedStream) -> CachedFrame:
        codecs = self._idle.get()
        try:
            return encoded(frame, wanted, codecs)
        finally:
            self._idle.put(codecs)
