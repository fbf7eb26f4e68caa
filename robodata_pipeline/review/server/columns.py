"""Reads all columns of a reviewed episode, also those that its dataset's entry does not list."""

import threading
from collections.abc import Mapping
from concurrent.futures import Executor
from functools import lru_cache

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.columns import Column, Columns
from robodata_pipeline.core.errors import BadEpisode, RobodataError
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.source import SourceIndex
from robodata_pipeline.core.steps import checked_steps
from robodata_pipeline.ingest.plan import wanted_by
from robodata_pipeline.review.server.recording import PlayableEpisode
from robodata_pipeline.sources.remote.opening import fetch_source


class SourceColumns:
    """Reads every per-step column of an episode from its source, for the review page's plots.

    A build lists and caches only the columns that it needs, so the first call lists the source
    again. Steps are read in `thread`, as frames are. The listing is not, or they would wait for it.
    """

    def __init__(self, config: DatasetConfig, thread: Executor) -> None:
        self._config, self._thread = config.with_every_column(), thread
        self._source: SourceIndex | None = None
        self._listing = threading.Lock()
        self.read = lru_cache(1)(self._read)  # each zoom asks again

    def _read(self, recording: PlayableEpisode) -> tuple[Columns, Mapping[str, Column]]:
        """Returns an episode's columns as recorded, and the source's description of them."""
        config, name = self._config, recording.episode.name
        with self._listing:
            source = self._source or fetch_source(config, wanted_by(config.episodes), Progress())
            self._source = source
        ref = next((ref for ref in source.episodes if ref.name == name), None)
        if ref is None:
            recording.source_changed.set()
            raise RobodataError(f"the source no longer has {name}. Press Measure again.")
        with recording.reading_source():
            reading = checked_steps(ref.step_reader, source.root, [ref.part])
            steps = self._thread.submit(lambda: next(reading)).result()
        if isinstance(steps, BadEpisode):
            raise RobodataError(f"the columns of {name} cannot be read: {steps}")
        return steps.columns, source.columns
