"""Ties the edits of a running review to the recordings that it shows.

A review outlives its build, so meanwhile the source can change under it.
"""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from robodata_pipeline.config.editing import rewrite
from robodata_pipeline.config.edits import Edits
from robodata_pipeline.config.edits_writer import parse_latest
from robodata_pipeline.config.lock_file import Locked, LockFile
from robodata_pipeline.core.errors import BadEpisode, RobodataError
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.source import EpisodeRef
from robodata_pipeline.core.steps import Steps, checked_steps
from robodata_pipeline.ingest.choices import Comparison, choices_in_edits, stray_error
from robodata_pipeline.ingest.edits import EpisodeEdits, match_edits
from robodata_pipeline.ingest.identifier import Grid, Identifier
from robodata_pipeline.ingest.listed import ListedSource
from robodata_pipeline.ingest.selection import label


class ReviewedEdits:
    """Keeps the edits made on the review page tied to the recordings that the page showed.

    It records each edit's recording in the lock file, and refuses an edit whose episode has
    changed.
    """

    def __init__(self, listed: ListedSource, lock_file: LockFile) -> None:
        self._identifier, self._lock_file = _ShownIdentifier(listed), lock_file

    def match(self, edits: Edits) -> EpisodeEdits:
        """Matches each user's edit to its episode. Raises if one was for another recording."""
        self._lock_of(edits, self._lock_file.read())
        return match_edits(edits, self._identifier.source)

    def save(
        self, file: Path, episodes: list[EpisodeRef], change: Callable[[bytes], bytes]
    ) -> None:
        """Changes these episodes' edits in the edits file, and records each edit's recording.

        The record goes into the dataset's lock file. Any refusal comes before either is written.
        """
        lock: list[Locked] = []

        def change_and_check(content: bytes) -> bytes:
            earlier = parse_latest(content, file).by_episode
            changed = change(content)
            self._identifier.identities(episodes)
            edits = parse_latest(changed, file)
            # A line for a key that is new was left by an edit that is gone or switched off.
            added = edits.by_episode.keys() - earlier.keys()
            lock[:] = self._lock_of(edits, [line for line in locked if line.episode not in added])
            return changed

        with self._lock_file.changing(Progress()):
            locked = self._lock_file.read()
            rewrite(file, change_and_check)
            self._lock_file.write([line for line in locked if line.setting != "edits"] + lock)

    def _lock_of(self, edits: Edits, locked: list[Locked]) -> list[Locked]:
        choices = choices_in_edits(self._identifier.source, edits)
        comparison = Comparison(choices, locked, self._identifier)
        if comparison.strays:
            error = stray_error(self._lock_file.dataset, comparison.strays)
            raise RobodataError(f"{error} Then press Measure again.")
        return comparison.lock


class _ShownIdentifier(Identifier):
    """Computes content IDs for the episodes that a user edits on the review page.

    It raises if an episode has changed in the source since the page listed it.
    """

    def __init__(self, listed: ListedSource) -> None:
        super().__init__(listed.source, listed.cache, dry_run=True)
        self._listed = listed
        self._known: dict[int, str] = {}
        self._grids: dict[int, Grid | None] = {}

    def identities(self, episodes: Iterable[EpisodeRef]) -> dict[int, str]:
        new = [episode for episode in episodes if episode.number not in self._known]
        read = super().identities(new)
        if changed := next(filter(self._has_changed, new), None):
            raise RobodataError(
                f"{label(changed)} has changed in the source since it was listed. Press Measure "
                "again."
            )
        self._known |= read
        return self._known

    def grids(self, episodes: Iterable[EpisodeRef]) -> dict[int, Grid]:
        bags = episodes if self.source.is_interleaved else ()
        new = [episode for episode in bags if episode.number not in self._grids]
        cached = super().grids(episode for episode in new if not self._listed.is_touched(episode))
        for episode in new:
            grid = cached.get(episode.number) or Grid.of(self._shown(episode))
            self._grids[episode.number] = grid
        return {number: grid for number, grid in self._grids.items() if grid}

    def _shown(self, episode: EpisodeRef) -> Steps | BadEpisode | None:
        """Returns an episode's steps as they were when it was listed, or None if they are lost."""
        cached = self._listed.cached_steps(episode)
        return cached if cached or self._listed.is_touched(episode) else self._stored(episode)

    def _stored(self, episode: EpisodeRef) -> Steps | BadEpisode | None:
        """Reads an episode's steps from the source, or gives None if its file is gone."""
        try:
            return next(checked_steps(episode.step_reader, self.source.root, [episode.part]))
        except FileNotFoundError:
            return None

    def _has_changed(self, episode: EpisodeRef) -> bool:
        if not self._listed.is_touched(episode):
            return False
        # A table that episodes share also changes when one is appended.
        shown, stored = self._listed.cached_steps(episode), self._stored(episode)
        if not shown or not isinstance(stored, Steps):
            return True
        return not (
            np.array_equal(shown.state, stored.state)
            and np.array_equal(shown.action, stored.action)
        )
