"""Reads the episodes of a source that was listed a while ago, and notices files changed since."""

import pickle
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import DamagedCache, some_of
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.core.steps import Steps
from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.ingest.cursors import CameraFrames
from robodata_pipeline.ingest.direct import salvage_episode
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.ingest.load import EpisodeLoader
from robodata_pipeline.ingest.plan import Planned
from robodata_pipeline.ingest.reader import Accepted, as_recorded
from robodata_pipeline.storage.fingerprints import Signature, ensure_unchanged, signature_of


def cache_addresses(episodes: Iterable[Accepted]) -> dict[int, bytes]:
    """Returns, by episode number, its cache keys and each camera's number of images, pickled.

    As objects they would take three times the memory.
    """
    return {
        episode.number: pickle.dumps((episode.steps_key, episode.stream_keys, episode.info.images))
        for episode in episodes
    }


class ListedSource:
    """A source's list of episodes, with the sizes and times that their files had when listed.

    An episode is read from the cache once `addresses` says where it is, and else from the source.
    """

    def __init__(self, source: SourceIndex, cache: Cache) -> None:
        self.source, self.cache = source, cache
        self.addresses: Mapping[int, bytes] = {}  # as `cache_addresses` gives them
        self.changed = threading.Event()  # is set once a file is found to have changed
        # A remote source's files never change once fetched, but a download budget deletes some.
        watched = () if source.origin else source.episodes
        files = dict.fromkeys(file for ref in watched for file in _main_files(ref))
        self._stamps = {file: _stamp(signature_of(source.root, file)) for file in files}
        ensure_unchanged(source.root, source.listed_from)
        names, rates = [ref.name for ref in source.episodes], [ref.fps for ref in source.episodes]
        # It changes whenever an episode's number, or a bag's step, may have come to mean another.
        self.key = key_of(
            names, rates, [*self._stamps.values()], source.origin and str(source.root)
        )

    def faults(self) -> dict[int, str]:
        """Returns, by number, why episodes are unusable, as far as listing their files shows."""
        absent = {file for file, stamp in self._stamps.items() if stamp is None}
        faults = {}
        for ref in self.source.episodes:
            missing = [file for file in _main_files(ref) if file in absent] if absent else []
            if not ref.failed and (ref.fault or missing):
                faults[ref.number] = ref.fault or f"missing {some_of(missing)}"
        return faults

    def signatures(self, files: Iterable[str]) -> dict[str, Signature | None]:
        """Returns each file's size and times, or () if it has changed since it was listed."""
        found = {file: signature_of(self.source.root, file) for file in files}
        for file in found:
            if file in self._stamps and _stamp(found[file]) != self._stamps[file]:
                found[file] = ()
                self.changed.set()
        return found

    def is_touched(self, episode: EpisodeRef) -> bool:
        """Tells whether a file with an episode's steps has changed since the source was listed."""
        return () in self.signatures(episode.step_reader.files).values()

    def cached_steps(self, episode: EpisodeRef) -> Steps | None:
        """Returns an episode's steps as they were when it was listed, if the cache has them."""
        if address := self.addresses.get(episode.number):
            with suppress(DamagedCache):
                return self.cache.load_steps(pickle.loads(address)[0])
        return None

    def read(
        self, ref: EpisodeRef, config: DatasetConfig
    ) -> tuple[Episode, EpisodeInfo, list[CameraFrames]]:
        """Reads an episode as it was recorded, with the cameras that have images in it.

        Raises BadEpisode or FileNotFoundError if its steps cannot be read.
        """
        if address := self.addresses.get(ref.number):
            with suppress(DamagedCache):
                steps_key, stream_keys, images = pickle.loads(address)
                loader = EpisodeLoader(self.cache, self.source.cameras)
                planned = Planned(ref, 0, int(steps_key, 16), stream_keys, None, stores_jpegs=False)
                steps, alignments = loader.align(planned)
                cameras = [
                    CameraFrames(camera, track.streams, alignment)
                    for camera, track, alignment, shown in zip(
                        self.source.cameras, ref.tracks, alignments, images, strict=True
                    )
                    if track and alignment and shown
                ]
                return *as_recorded(self.source, ref, config, steps, alignments), cameras
        return salvage_episode(self.source, ref, config)


def _main_files(episode: EpisodeRef) -> list[str]:
    """Lists an episode's tables and videos, and the first file of each of its image sequences."""
    firsts = (file for stream in episode.streams() for file in stream.files[:1])
    return list(dict.fromkeys([*episode.step_reader.files, *firsts]))


def _stamp(signature: Signature | None) -> int | None:
    """Reduces a file's size and times to one number, which is the same in every process."""
    return None if signature is None else hash(signature)
