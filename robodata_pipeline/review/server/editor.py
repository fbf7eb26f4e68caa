"""Reads a dataset's edits as they are on the disk right now, and saves the page's changes."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.document import read_bounded
from robodata_pipeline.config.edits import Edit, read_edits
from robodata_pipeline.config.edits_writer import ensure_edits_file, parse_latest, with_edits
from robodata_pipeline.config.project import Project, parse_project
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.source import EpisodeRef
from robodata_pipeline.ingest.edits import EpisodeEdits
from robodata_pipeline.ingest.listed import ListedSource
from robodata_pipeline.ingest.reviewed_edits import ReviewedEdits
from robodata_pipeline.ingest.selection import label
from robodata_pipeline.review.server.entry import Entry
from robodata_pipeline.storage.apart import check_apart

_NO_EDITS = EpisodeEdits()  # always the same, as the edits of a file that has not changed are


class EditChange(NamedTuple):
    """New values for some settings of an episode's edit, and the edit that the user saw."""

    before: Edit
    settings: Mapping[str, object]


class Editor:
    """Reads a dataset's settings and edits for the review page, and writes its changes.

    Both files are read for every answer, but parsed only when they have changed.
    """

    def __init__(self, entry: Entry, listed: ListedSource) -> None:
        self._entry, self._name, self._source = entry, entry.name, listed.source
        self._parse_project = lru_cache(1)(parse_project)
        self._parse_edits = lru_cache(1)(self._match)
        self._reviewed = ReviewedEdits(listed, self.project().lock_file(entry.name))

    def config(self) -> DatasetConfig:
        return self.project().dataset(self._name)

    def edits(self) -> EpisodeEdits:
        if not (file := self.config().edits):
            return _NO_EDITS
        if not file.is_file():
            read_edits(file)  # for its message
        return self._parse_edits(read_bounded(file), file)

    def change(self, changes: Mapping[int, EditChange]) -> None:
        """Saves changes to episodes' edits, given by episode number, in one write of the file.

        It saves none if someone else has changed one of the same settings meanwhile.
        """
        episodes = [ref for ref in self._source.episodes if ref.number in changes]
        names = {ref.name for ref in self._source.episodes}

        def apply(content: bytes) -> bytes:
            edits, wanted = self._parse_edits(content, file), {}
            for episode in episodes:
                present, (before, settings) = edits.of(episode.number), changes[episode.number]
                for name, value in settings.items():
                    if getattr(present, name) not in (getattr(before, name), value):
                        raise RobodataError(
                            f"`{name}` of {label(episode)} was changed in {file} meanwhile. "
                            "The page shows that now; edit it again if you want to."
                        )
                key = edits.keys.get(episode.number) or self._new_key(episode, names)
                wanted[key] = present.model_copy(update=settings)
            assert edits.file
            return with_edits(content, edits.file, wanted)

        project = self.project()
        check_apart(project.sources, project.state)
        with FileLock(project.state / "edits.lock"):  # other reviews may write datasets.yaml too
            self._entry.save()
            file = ensure_edits_file(self.project(), self._name)
            self._reviewed.save(file, episodes, apply)

    def _new_key(self, episode: EpisodeRef, names: set[str]) -> str | int:
        """Returns the key for an episode's new entry in the edits file: its number or its name.

        The name is used if the source's episodes can be renumbered, or if the number is also among
        the `names` of episodes.
        """
        is_ambiguous = self._source.numbers_shift or str(episode.number) in names
        return episode.name if is_ambiguous else episode.number

    def project(self) -> Project:
        return self._parse_project(self._entry.content(), self._entry.config_file)

    def _match(self, content: bytes, file: Path) -> EpisodeEdits:
        return self._reviewed.match(parse_latest(content, file))
