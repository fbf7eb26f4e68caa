"""Reads the episodes of a reviewed dataset on demand, and runs their edits and transforms."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

from robodata_pipeline.config.edits import Edit
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import BadEpisode, RobodataError
from robodata_pipeline.ingest.edits import EpisodeEdits
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.ingest.selection import label
from robodata_pipeline.ingest.transforming import transform_episode
from robodata_pipeline.review.server.known import ListedDataset
from robodata_pipeline.review.server.playback import Playback
from robodata_pipeline.review.server.recording import PlayableEpisode

_EPISODES_KEPT = 8


class Recordings:
    """Reads and transforms a dataset's episodes by number, and keeps the last few in memory."""

    def __init__(self, dataset: ListedDataset) -> None:
        self._config, self._listed = dataset.config, dataset.listed
        self._source = dataset.listed.source
        self.refs = {ref.number: ref for ref in self._source.episodes}
        self.faults: dict[int, str] = {}  # by number, why episodes could not be read
        self._infos: dict[int, EpisodeInfo] = {}  # each later edit checks all ranges again
        self.read = lru_cache(_EPISODES_KEPT)(self._read)
        self.packed = lru_cache(_EPISODES_KEPT)(self._transform)
        # Users' readers and transforms never run beside themselves in a build, so not here either.
        self._reading, self._transforming = ThreadPoolExecutor(1), threading.Lock()
        self.playback = Playback(self._config.image, self._reading)

    def check_fits(self, number: int, edits: EpisodeEdits) -> None:
        """Raises RobodataError, as a build would, if an edit keeps steps past an episode's end."""
        if edits.of(number).step_ranges:
            info = self._infos.get(number) or self.readable(number).info
            edits.check_fits(self.refs[number], info)

    def _read(self, number: int) -> PlayableEpisode | None:
        """Reads an episode as it was recorded. Gives None if its steps cannot be read."""
        ref, listed = self.refs[number], self._listed
        if ref.fault:
            return None
        signatures = listed.signatures(ref.files())
        try:
            recorded = self._reading.submit(listed.read, ref, self._config).result()
        except (BadEpisode, FileNotFoundError) as fault:
            self.faults[number] = str(fault)
            return None
        self._infos[number] = recorded[1]
        return PlayableEpisode(*recorded, self._source.root, signatures, listed.changed)

    def readable(self, number: int) -> PlayableEpisode:
        """Reads an episode as it was recorded, or raises RobodataError with the reason."""
        if not (recording := self.read(number)):
            fault = self.refs[number].fault or self.faults[number]
            raise RobodataError(f"{label(self.refs[number])} cannot be read: {fault}")
        return recording

    def _transform(self, number: int, edit: Edit) -> Episode | None:
        """Returns an episode after its edit and the transforms, or None if a transform drops it.

        The edit's own `drop` is ignored.
        """
        recorded, kept = self.readable(number).episode, edit.model_copy(update={"drop": False})
        with self._transforming:
            return transform_episode(self._config, kept, recorded)
