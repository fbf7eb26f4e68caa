"""What workers do for the exports. Each task returns why its episode is bad, if it is."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.source import Alignment, Camera, Steps
from robodata_pipeline.exports.pixels import Pixels, pixels_by_step
from robodata_pipeline.format.manifest import FileInfo
from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.ingest.load import EpisodeLoader
from robodata_pipeline.ingest.plan import Planned
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.shards.writer import Destination
from robodata_pipeline.storage.fingerprints import Signature, ensure_unchanged


@dataclass(frozen=True)
class ExportJob:
    name: str  # of the file
    key: str
    planned: Planned
    texts: Mapping[int, str]  # by the task numbers of its table
    cameras: Mapping[str, int]  # by their names in the file
    signatures: Mapping[str, Signature]
    root: Path
    source_cameras: tuple[Camera, ...]
    cache: Cache
    destination: Destination

    def align(self) -> tuple[Steps, list[Alignment | None]]:
        return EpisodeLoader(self.cache, self.source_cameras).align(self.planned)

    def pixels(self, size: Size | None) -> tuple[Steps, dict[str, Iterator[Pixels | None]]]:
        steps, alignments = self.align()
        cameras: dict[str, Iterator[Pixels | None]] = {}
        for name, index in self.cameras.items():
            track, alignment = self.planned.episode.tracks[index], alignments[index]
            cameras[name] = (
                pixels_by_step(self.root, self.source_cameras[index], track, alignment, size)
                if track and alignment
                else iter([None] * len(steps))
            )
        return steps, cameras


def write_tfrecord(job: ExportJob) -> FileInfo | BadEpisode:
    from robodata_pipeline.exports.tfrecords import plain_rows, records

    def pieces() -> Iterator[bytes]:
        try:
            if verbatim := job.planned.episode.verbatim:
                yield from records(verbatim.rows(job.root))
            else:
                steps, cameras = job.pixels(None)
                yield from records(plain_rows(steps, job.texts, list(cameras.values())))
        finally:
            ensure_unchanged(job.root, job.signatures)

    try:
        return job.destination.put(job.name, pieces())
    except BadEpisode as fault:
        return fault


def decode_demo(job: ExportJob) -> dict[str, Path] | BadEpisode:
    """Returns the scratch file of each camera's frames."""
    from robodata_pipeline.exports.demos import save_frames
    from robodata_pipeline.exports.embeddings import SIDE

    files = {}
    try:
        for name, frames in job.pixels((SIDE, SIDE))[1].items():
            files[name] = job.cache.scratch / f"frames-{os.urandom(8).hex()}"
            save_frames(files[name], frames)
    except BadEpisode as fault:
        return fault
    finally:
        ensure_unchanged(job.root, job.signatures)
    return files
