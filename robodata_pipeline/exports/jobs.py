"""Defines a worker's job of writing one episode into an exported file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.source import Verbatim
from robodata_pipeline.exports.pixels import Pixels, pixels_by_step
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.publish.update import Destination
from robodata_pipeline.storage.fingerprints import Signature, ensure_unchanged


@dataclass(frozen=True)
class ExportJob:
    name: str  # of the file
    key: str
    accepted: Accepted
    reader: EpisodeReader
    verbatim: Verbatim | None  # set where the file copies the source's own rows
    cameras: Mapping[str, int]  # by their names in the file
    signatures: Mapping[str, Signature]
    root: Path
    destination: Destination

    def pixels(self, size: Size | None) -> tuple[Episode, dict[str, Iterator[Pixels | None]]]:
        episode, alignments = self.reader.read_with_alignments(self.accepted)
        cameras: dict[str, Iterator[Pixels | None]] = {}
        for name, index in self.cameras.items():
            track, alignment = self.accepted.episode.tracks[index], alignments[index]
            cameras[name] = (
                pixels_by_step(self.root, self.reader.cameras[index], track, alignment, size)
                if track and alignment
                else iter([None] * len(episode))
            )
        return episode, cameras

    @contextmanager
    def reading_source(self) -> Iterator[None]:
        """Raises after the `with` body if an episode's files changed since they were hashed."""
        try:
            yield
        finally:
            ensure_unchanged(self.root, self.signatures)
