"""A dataset under review: as it was last measured, with the edits as they are now."""

import threading
import time
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Protocol

from pydantic import BaseModel

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.edits import Edit
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import RobodataError, explain_os_error
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.edits import EpisodeEdits
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.ingest.reader import EpisodeReader
from robodata_pipeline.ingest.transforming import transform_episode
from robodata_pipeline.review.rows import Row
from robodata_pipeline.review.server.editor import Editor
from robodata_pipeline.review.server.left_out import read_left_out
from robodata_pipeline.review.server.recording import Recording, outcome, series
from robodata_pipeline.review.server.table import Query, Table

_EPISODES_KEPT = 8
_NOT_MEASURED = {"edits", "max_bad_fraction", "watch", "schedule"}  # settings that change no row

_Settings = dict[Literal["drop", "keep", "instruction"], Any]


class Measured(Protocol):
    """What `pipeline.reviewing` gives."""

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


class Change(BaseModel):
    dataset: str  # its id: an old tab may find another dataset behind its port
    before: _Settings  # as the page showed them
    after: _Settings


class NotFound(RobodataError):
    pass


class Dataset:
    """Each public method gives one of the page's answers. Any thread may call them."""

    def __init__(self, config_file: Path, name: str, measured: Measured, scratch: Path) -> None:
        self._folder, self._name, self._scratch = config_file.parent, name, scratch
        self._id = key_of(str(config_file), name)
        self._measured, self._measured_at = measured, time.time()
        source = measured.plan.source
        self._table, self._editor = Table(measured.rows), Editor(config_file, name, source)
        self._refs = {ref.number: ref for ref in source.episodes}
        recorded = measured.catalog.recorded if measured.catalog else []
        self._accepted = {one.planned.episode.number: one for one in recorded}
        self._reader = EpisodeReader.of(measured.cache, source)
        self._recording = lru_cache(_EPISODES_KEPT)(self._read)
        self._packed = lru_cache(_EPISODES_KEPT)(self._transform)
        # Users' readers and transforms never run beside themselves in a build, so not here either.
        self._one_at_a_time = threading.RLock()

    def describe(self) -> dict[str, Any]:
        config, edits, problem = self._now()
        records, measured = edits.records(), self._measured
        settings = [one.model_dump(exclude=_NOT_MEASURED) for one in (config, measured.config)]
        return self._table.describe(edits) | {
            "id": self._id,
            "name": self._name,
            "edits_file": config.edits and str(config.edits).removeprefix(f"{self._folder}/"),
            "edits": key_of(records),
            "problem": problem,
            "watch": config.watch,
            "measured": self._measured_at,
            "is_stale": records != measured.plan.edits.records() or settings[0] != settings[1],
        }

    def episodes(self, query: Query) -> dict[str, Any]:
        _, edits, _ = self._now()
        rows, offset, total = self._table.page(query, edits)
        shown = [_with_edit(row, edits.of(row.episode)) for row in rows]
        return {"rows": shown, "offset": offset, "total": total}

    def episode(self, number: int) -> dict[str, Any]:
        edit = self._edit(number)
        answer = {"row": _with_edit(self._row(number), edit)}
        if recording := self._recording(number):
            packed, problem = self._packed(number, edit)
            kept = slice(0) if problem else slice(*edit.keep or [None])
            made = outcome(recording.episode, kept, packed) | {"problem": problem}
            answer |= {"recording": recording.describe(), "outcome": made}
        return answer

    def frames(self, number: int, start: int, stop: int) -> bytes:
        return self._playable(number).frames(start, stop)

    def series(self, number: int, start: int, stop: int, is_packed: bool) -> dict[str, Any]:
        recorded = self._playable(number).episode
        packed = self._packed(number, self._edit(number))[0] if is_packed else None
        return series(packed or recorded, start, stop)

    def change(self, number: int, change: Change) -> dict[str, Any]:
        if change.dataset != self._id:
            raise RobodataError(f"this address now serves {self._name}. Reload the page.")
        row, after = self._row(number), Edit.model_validate(change.after)
        if after.keep:
            steps = len(self._playable(number).episode)
            if after.keep[0] >= steps or (after.keep[1] or 0) > steps:
                raise RobodataError(f"{row.label} has {steps:,} steps. Keep a range within them.")
        settings: dict[str, object] = {name: getattr(after, name) for name in change.after}
        self._editor.change(self._refs[number], Edit.model_validate(change.before), settings)
        return {"dataset": self.describe(), "episode": self.episode(number)}

    def _now(self) -> tuple[DatasetConfig, EpisodeEdits, str]:
        """A file that is half edited by hand stops edits, but not the looking."""
        try:
            return self._editor.config(), self._editor.edits(), ""
        except (RobodataError, OSError) as error:
            problem = explain_os_error(error) if isinstance(error, OSError) else str(error)
            return self._measured.config, self._measured.plan.edits, problem

    def _edit(self, number: int) -> Edit:
        return self._now()[1].of(number)

    def _row(self, number: int) -> Row:
        if number not in self._table.by_number:
            raise NotFound(f"{self._name} has no episode {number}.")
        return self._table.by_number[number]

    def _playable(self, number: int) -> Recording:
        row = self._row(number)
        if not (recording := self._recording(number)):
            raise NotFound(f"{row.label} cannot be read: {row.reason}")
        return recording

    def _read(self, number: int) -> Recording | None:
        if accepted := self._accepted.get(number):
            return Recording.read(self._reader, accepted)
        with self._one_at_a_time:
            config, source = self._measured.config, self._measured.plan.source
            return read_left_out(config, source, self._refs[number], self._scratch)

    def _transform(self, number: int, edit: Edit) -> tuple[Episode | None, str]:
        """As if it were not dropped, so that one sees what restoring it would give."""
        recorded, kept = self._playable(number).episode, edit.model_copy(update={"drop": False})
        try:
            with self._one_at_a_time:
                return transform_episode(self._measured.config, kept, recorded), ""
        except RobodataError as error:
            return None, str(error)


def _with_edit(row: Row, edit: Edit) -> dict[str, Any]:
    return row.as_json() | {"edit": edit.model_dump(mode="json")}
