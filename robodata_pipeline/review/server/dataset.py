"""Answers the review page about a dataset as far as it is measured, with its present edits."""

import threading
import time
from collections.abc import Iterable
from typing import Any

from robodata_pipeline.core.background import Background
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import RobodataError, explain_os_error
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.ingest.edits import EpisodeEdits
from robodata_pipeline.ingest.info import digest_of
from robodata_pipeline.review.rows import Row
from robodata_pipeline.review.server.columns import SourceColumns
from robodata_pipeline.review.server.editor import Editor
from robodata_pipeline.review.server.entry import Entry
from robodata_pipeline.review.server.forecast import Forecast, Forecaster
from robodata_pipeline.review.server.gallery import Gallery
from robodata_pipeline.review.server.known import Findings, ListedDataset
from robodata_pipeline.review.server.recording import PlayableEpisode, outcome
from robodata_pipeline.review.server.recordings import Recordings
from robodata_pipeline.review.server.seen import SeenEpisodes
from robodata_pipeline.review.server.series import series
from robodata_pipeline.review.server.subtasks import describe_subtasks
from robodata_pipeline.review.server.table import EpisodeTable, Query

_NOT_MEASURED = {"edits", "max_bad_fraction", "watch", "schedule"}  # settings that change no row


class NotFound(RobodataError):
    """The error for a review page's request for a missing or unreadable episode."""


class ReviewedDataset:
    """A dataset open in the review server, whose methods answer requests from any thread."""

    def __init__(
        self,
        entry: Entry,
        dataset: ListedDataset,
        findings: Findings,
        measuring: Background[Findings],
    ) -> None:
        """`findings` come from the source's listing, and serve until `measuring` gives better."""
        self._entry, self._dataset, self.measuring = entry, dataset, measuring
        self._folder, self._name = entry.config_file.parent, entry.name
        self._id, self.source_key = key_of(str(entry.config_file), entry.name), dataset.listed.key
        self.editor = Editor(entry, dataset.listed)
        self._recordings = Recordings(dataset)
        source, thread = dataset.listed.source, self._recordings.playback.thread
        self.gallery = Gallery(source, dataset.config.image.size, self.playable, thread)
        self._columns = SourceColumns(dataset.config, thread)
        seen_file = self._folder / ".robodata/seen" / f"{entry.name}.jsonl"
        self.seen = SeenEpisodes(seen_file, source.episodes, entry.is_saved)
        self._config, self._reading_files = dataset.config, threading.Lock()
        self._next_commands: list[str] = []
        self.measuring_problem = ""
        self._forecast = Forecast(dataset.edits, {}, {}, "")
        self._take(findings)
        measuring.follow(self._take, self._note_failure)

    def _take(self, findings: Findings) -> None:
        """Replaces the rows of the review table, and applies the latest edits to the new ones."""
        table = EpisodeTable(findings.rows, self.seen.numbers)
        forecaster = Forecaster(self._dataset, findings, table.row, self._recordings)
        with self._reading_files:
            self._dataset.listed.addresses = findings.addresses
            self._forecast = forecaster.forecast(
                self._forecast.edits, self._config.max_bad_fraction
            )
            self._table, self._forecaster = table, forecaster
            self._measured_edits, self._measured_at = findings.edits, time.time()

    def _note_failure(self, problem: str) -> None:
        self.measuring_problem = problem

    def describe(self) -> dict[str, Any]:
        """Returns what the review page shows of a whole dataset, such as counts and any problem."""
        is_measuring = self.measuring.activity is not None  # first, as its end brings new rows
        forecast, mistake = self._now()
        config, records = self._config, forecast.edits.records()
        now, then = (
            settings.model_dump(exclude=_NOT_MEASURED)
            for settings in (config, self._dataset.config)
        )
        has_new_edits = forecast.edits.by_number() != self._measured_edits
        has_new_source = self._dataset.listed.changed.is_set()
        is_outdated = (has_new_edits and not is_measuring) or now != then or has_new_source
        return self._table.describe(forecast) | {
            "id": self._id,
            "name": self._name,
            "source": self.source_key,
            "cameras": self.gallery.cameras,
            "edits_file": config.edits and str(config.edits).removeprefix(f"{self._folder}/"),
            "edits": key_of(records),
            "problem": mistake or forecast.stop,
            "is_editable": not mistake,
            "watch": config.watch,
            "measured": self._measured_at,
            "has_new_settings": now != then,
            "is_stale": is_outdated or bool(self.measuring_problem),
            "is_measuring": is_measuring,
            "measuring_problem": self.measuring_problem,
            "next": self._next_commands,
        }

    def episodes(self, query: Query) -> dict[str, Any]:
        """Returns one filtered and sorted page of the review page's table of episodes."""
        numbers, offset, total = self._table.page(query, self._now()[0])
        return {
            "rows": self.rows(numbers),
            "offset": offset,
            "total": total,
            "source": self.source_key,
        }

    def numbers(self, query: Query) -> list[int]:
        """Returns the numbers of all episodes that pass the table's filters, in its order."""
        return self._table.matching(query, self._now()[0])

    def episode(self, number: int) -> dict[str, Any]:
        """Returns what the review page shows of one episode, with what edits and transforms cut."""
        forecast, _ = self._now()
        row = _shown(self.row(number), forecast)
        answer = {"row": row, "identity": self.identity(number), "source": self.source_key}
        if recording := self._recordings.read(number):
            packed, problem = self._packed(number, forecast.edits)
            kept = slice(0) if problem else slice(*forecast.edits.of(number).keep or [None])
            made = outcome(recording.episode, kept, packed) | {"problem": problem}
            captions = self._recordings.playback.captions(recording)
            answer |= {"recording": recording.describe(captions), "outcome": made}
            answer["subtasks"] = describe_subtasks(recording.episode, forecast.edits, self._config)
        elif not row["reason"]:  # measuring has not come to it yet
            row["reason"] = self._recordings.faults.get(number, "")
        return answer

    def frames(self, number: int, steps: range) -> bytes:
        return self._recordings.playback.frames(self.playable(number), steps)

    def series(self, number: int, steps: range, is_packed: bool, columns: bool) -> dict[str, Any]:
        """Returns an episode's state, action and perhaps columns to plot, recorded or packed."""
        recording = self.playable(number)
        packed = self._packed(number, self._now()[0].edits)[0] if is_packed else None
        others = self._columns.read(recording) if columns else ({}, {})
        return series(packed or recording.episode, steps, *others)

    def rows(self, numbers: Iterable[int]) -> list[dict[str, Any]]:
        """Returns these episodes' rows of the review page's table, with their present edits."""
        forecast, _ = self._now()
        return [_shown(self.row(number), forecast) for number in numbers]

    def _now(self) -> tuple[Forecast, str]:
        """Works out which episodes a build would pack, from the settings and edits now on disk.

        If one of those files has a mistake, it returns the last good result and that message.
        """
        with self._reading_files:
            try:
                config, edits = self.editor.config(), self.editor.edits()
                self._next_commands = self._entry.next_commands(self.editor.project())
            except RobodataError as error:
                return self._forecast, str(error)
            except OSError as error:
                return self._forecast, explain_os_error(error)
            if edits is not self._forecast.edits or config != self._config:
                self._forecast = self._forecaster.forecast(edits, config.max_bad_fraction)
                self._config = config
            return self._forecast, ""

    def identity(self, number: int) -> str:
        """Returns a hash that identifies the recording behind an episode number.

        It changes if the source is renumbered so that the number refers to another recording.
        """
        recording = self._recordings.read(number)
        content = recording and digest_of(recording.episode.state, recording.episode.action)
        return key_of(self._id, self.row(number).name, content)

    def row(self, number: int) -> Row:
        if number not in self._table.positions:
            raise NotFound(f"{self._name} has no episode {number}.")
        return self._table.row(number)

    def playable(self, number: int) -> PlayableEpisode:
        self.row(number)
        try:
            return self._recordings.readable(number)
        except RobodataError as error:
            raise NotFound(str(error)) from None

    def _packed(self, number: int, edits: EpisodeEdits) -> tuple[Episode | None, str]:
        """Applies an episode's edit and the transforms, ignoring whether the edit drops it.

        Returns the resulting episode and "", or None and the error message if that fails.
        """
        try:
            self._recordings.check_fits(number, edits)
            return self._recordings.packed(number, edits.of(number)), ""
        except RobodataError as error:
            return None, str(error)


def _shown(row: Row, forecast: Forecast) -> dict[str, Any]:
    """Returns an episode's table row for the review page, with its current edit and any problem."""
    return forecast.rows.get(row.episode, row).as_json() | {
        "edit": forecast.edits.of(row.episode).model_dump(mode="json"),
        "problem": forecast.problems.get(row.episode, ""),
    }
