"""Reads the episodes of a measured dataset on demand, and runs their edits and transforms."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Protocol

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.edits import Edit
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import BadEpisode, RobodataError
from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.direct import salvage_episode
from robodata_pipeline.ingest.edits import EpisodeEdits
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.ingest.reader import EpisodeReader
from robodata_pipeline.ingest.transforming import transform_episode
from robodata_pipeline.review.rows import Row
from robodata_pipeline.review.server.playback import Playback
from robodata_pipeline.review.server.recording import PlayableEpisode
from robodata_pipeline.storage.fingerprints import signature_of

_EPISODES_KEPT = 8


class MeasuredDataset(Protocol):
    """The measured episodes, settings and episode cache of a dataset, for the review server."""

    @property
    def rows(self) -> list[Row]: ...
    @property
    def config(self) -> DatasetConfig: ...
    @property
    def plan(self) -> Plan: ...
    @property
    def catalog(self) -> Catalog | None: ...
    @property
    def cache(self) -> Cache: ...


class Recordings:
    """Reads and transforms a dataset's episodes by number, and keeps the last few in memory."""

    def __init__(self, measured: MeasuredDataset) -> None:
        self._config, self._source = measured.config, measured.plan.source
        self._fingerprints = measured.plan.fingerprints
        self.source_changed = threading.Event()
        self.refs = {ref.number: ref for ref in self._source.episodes}
        recorded = measured.catalog.recorded if measured.catalog else []
        self.accepted = {accepted.number: accepted for accepted in recorded}
        self._reader = EpisodeReader.of(measured.cache, self._source)
        self.read = lru_cache(_EPISODES_KEPT)(self._read)
        self.packed = lru_cache(_EPISODES_KEPT)(self._transform)
        # Users' readers and transforms never run beside themselves in a build, so not here either.
        self._reading, self._transforming = ThreadPoolExecutor(1), threading.Lock()
        self.playback = Playback(self._config.image, self._reading)

    def check_fits(self, number: int, edits: EpisodeEdits) -> None:
        """Raises RobodataError, as a build would, if an edit keeps steps past an episode's end."""
        recorded = self.accepted.get(number) or self._readable(number)
        edits.check_fits(self.refs[number], recorded.info)

    def _read(self, number: int) -> PlayableEpisode | None:
        """Reads an episode as it was recorded. Gives None if its steps cannot be read."""
        ref, root, changed = self.refs[number], self._source.root, self.source_changed
        if accepted := self.accepted.get(number):
            episode, cameras = self._reader.read_with_cameras(accepted)
            signed = {file: self._fingerprints[file].signature for file in ref.files()}
            return PlayableEpisode(
                episode, accepted.info, [*cameras.values()], root, signed, changed
            )
        if ref.fault:
            return None
        signatures = {file: signature_of(root, file) for file in ref.files()}
        try:
            salvaged = self._reading.submit(salvage_episode, self._source, ref, self._config)
            return PlayableEpisode(*salvaged.result(), root, signatures, changed)
        except (BadEpisode, FileNotFoundError):
            return None

    def _readable(self, number: int) -> PlayableEpisode:
        if not (recording := self.read(number)):
            raise RobodataError(f"episode {number} cannot be read. Press Measure again.")
        return recording

    def _transform(self, number: int, edit: Edit) -> Episode | None:
        """Returns an episode after its edit and the transforms, or None if a transform drops it.

        The edit's own `drop` is ignored.
        """
        recorded, kept = self._readable(number).episode, edit.model_copy(update={"drop": False})
        with self._transforming:
            return transform_episode(self._config, kept, recorded)
