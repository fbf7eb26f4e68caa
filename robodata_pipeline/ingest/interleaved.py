"""Caches a recording whose steps and frames lie interleaved, in one pass over its files."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.source import Camera, Frame, FrameSink, FrameStream, InterleavedReader
from robodata_pipeline.ingest.cache import Cache, StreamWriter
from robodata_pipeline.ingest.jobs import Signatures, WantedStream, add_frame
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.storage.fingerprints import ensure_unchanged


@dataclass(frozen=True)
class RecordingJob:
    root: Path
    cache: Cache
    size: Size | None
    quality: int
    reader: InterleavedReader
    steps_key: str
    signatures: Signatures
    streams: list[WantedStream]  # those that the cache lacks

    @property
    def source_bytes(self) -> int:
        return sum(signature[0] for signature in self.signatures.values())


def cache_recording(job: RecordingJob) -> dict[str, str]:
    """Returns its fault under the steps' key. As in the other jobs, one counts if it recurs."""
    fault = _cache_recording(job) and _cache_recording(job)
    return {job.steps_key: fault} if fault else {}


def _cache_recording(job: RecordingJob) -> str | None:
    try:
        with ExitStack() as stack:
            sinks: dict[FrameStream, FrameSink] = {}
            for wanted in job.streams:
                writer = stack.enter_context(job.cache.saving_stream(wanted.key))
                codecs = stack.enter_context(Codecs(job.size, job.quality))
                sinks[wanted.stream] = partial(_add, writer, wanted.camera, codecs)
            try:
                steps = job.reader.read_with_frames(job.root, sinks).checked()
            finally:
                ensure_unchanged(job.root, job.signatures)
        job.cache.save_steps(job.steps_key, steps)
    except BadEpisode as fault:
        return str(fault)
    return None


def _add(writer: StreamWriter, camera: Camera, codecs: Codecs, time: float, frame: Frame) -> None:
    if isinstance(frame, BadEpisode):
        writer.add_fault(time, str(frame))
    else:
        add_frame(writer, time, frame, camera, codecs)
