"""Reads all columns of a reviewed episode, also those that its dataset's entry does not list."""

from collections.abc import Mapping
from concurrent.futures import Executor
from functools import cached_property, lru_cache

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
    again. `thread` is the one in which the review server reads the source.
    """

    def __init__(self, config: DatasetConfig, thread: Executor) -> None:
        self._config, self._thread = config, thread
        self._cached = lru_cache(1)(self._read)  # each zoom asks again

    def read(self, recording: PlayableEpisode) -> tuple[Columns, Mapping[str, Column]]:
        """Returns an episode's columns as recorded, and the source's description of them."""
        with recording.reading_source():
            return self._thread.submit(self._cached, recording).result()

    @cached_property
    def _source(self) -> SourceIndex:
        config = self._config.with_every_column()
        return fetch_source(config, wanted_by(config.episodes), Progress())

    def _read(self, recording: PlayableEpisode) -> tuple[Columns, Mapping[str, Column]]:
        source, episode = self._source, recording.episode
        ref = next((ref for ref in source.episodes if ref.name == episode.name), None)
        if ref is None:
            recording.source_changed.set()
            raise RobodataError(f"the source no longer has {episode.name}. Press Measure again.")
        steps = next(checked_steps(ref.step_reader, source.root, [ref.part]))
        if isinstance(steps, BadEpisode):
            raise RobodataError(f"the columns of {episode.name} cannot be read: {steps}")
        return steps.columns, source.columns
