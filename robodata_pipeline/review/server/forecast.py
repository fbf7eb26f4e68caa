"""Works out what a build would do with edits that have changed since the table's rows were made."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache

from robodata_pipeline.config.edits import NO_EDIT, Edit
from robodata_pipeline.core.columns import Tags, joined_tags
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.records import Records
from robodata_pipeline.format.where import joined_instructions
from robodata_pipeline.ingest.edits import EpisodeEdits
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.ingest.selection import select
from robodata_pipeline.ingest.validation import validate
from robodata_pipeline.review.episodes import (
    DROPPED_BY_EDIT,
    DROPPED_BY_TRANSFORM,
    LEFT_OUT_BY_WHERE,
    choose_rows,
    split_of,
)
from robodata_pipeline.review.rows import Row, Status
from robodata_pipeline.review.server.known import Findings, ListedDataset
from robodata_pipeline.review.server.recordings import Recordings

_NEVER_PACKED = ("excluded", "failed")  # whatever their edits say


@dataclass(frozen=True)
class Forecast:
    """A prediction of how the current episode edits would change the next build.

    It has the new review rows of the episodes whose edits changed, and any errors they would cause.
    """

    edits: EpisodeEdits
    rows: Mapping[int, Row]  # by number, of the episodes that the changed edits affect
    problems: Mapping[int, str]  # by number, why the build would stop at that episode
    stop: str  # the first reason for which the build would stop, if there is one


class Forecaster:
    """Predicts what a build would do with new episode edits, without measuring the dataset again.

    An episode is transformed once for each edit that it is given.
    """

    def __init__(
        self,
        dataset: ListedDataset,
        findings: Findings,
        measured_row: Callable[[int], Row],
        recordings: Recordings,
    ) -> None:
        self._dataset, self._findings, self._recordings = dataset, findings, recordings
        self._config, self._faults = dataset.config, findings.ruled_out.faults
        self._measured_row = measured_row  # gives one of the findings' rows, by number
        self._row_with = cache(self._edited_row)

    def forecast(self, edits: EpisodeEdits, max_bad_fraction: float) -> Forecast:
        """Returns the review rows that these edits change, and why a build would stop."""
        rows, problems = {}, {}
        for number in sorted({*edits.keys, *self._findings.edits}):
            row, edit = self._before_where(self._measured_row(number)), edits.of(number)
            if edit == (before := self._findings.edits.get(number, NO_EDIT)):
                continue
            try:
                if row.status not in _NEVER_PACKED:
                    if not edit.drop and number not in self._faults:
                        self._recordings.check_fits(number, edits)
                    row = self._row_with(number, edit)
            except RobodataError as error:
                row, problems[number] = self._kept(row), str(error)
            rows[number] = row._replace(tags=self._tags(row, before, edit))
        try:
            if rows and self._config.where and self._findings.addresses:  # it needs the measures
                self._apply_where(self._config.where, rows)
            self._check_buildable(edits, rows, max_bad_fraction)
            stop = ""
        except RobodataError as error:
            # The indented lines list the bad episodes, as the table does.
            stop = re.sub(r":(\n  .*)+\n", ". ", str(error))
        return Forecast(edits, rows, problems, next(iter(problems.values()), stop))

    def _edited_row(self, number: int, edit: Edit) -> Row:
        """Returns an episode's review row with its status, instruction and length after an edit.

        It reads the episode only if it must, since one request may edit thousands.
        """
        row = self._before_where(self._measured_row(number))
        before = self._findings.edits.get(number, NO_EDIT)
        if edit.instruction:
            row = row._replace(instruction=edit.instruction)
        elif before.instruction and (recording := self._recordings.read(number)):
            kept = recording.episode.instructions[slice(*edit.keep or [None])]
            row = row._replace(instruction=joined_instructions(kept))
        if edit.drop:
            return _with_status(row, *DROPPED_BY_EDIT)
        if number in self._faults:
            return _with_status(row, "bad", self._faults[number])
        if row.is_packed and edit.keep == before.keep and not self._config.transforms:
            return row
        if (packed := self._recordings.packed(number, edit)) is None:
            return _with_status(row, *DROPPED_BY_TRANSFORM)
        instruction = joined_instructions(packed.instructions)
        return self._kept(row)._replace(instruction=instruction, length=len(packed))

    def _tags(self, row: Row, before: Edit, edit: Edit) -> Tags:
        """Returns an episode's tags once `edit` replaces the edit that its review row reflects."""
        ref = self._recordings.refs[row.episode]
        listed = self._dataset.unedited_tags.get(ref.number, joined_tags(ref.tags, ref.labels.tags))
        kept = {name: tag for name, tag in row.tags.items() if name not in before.tags}
        return {**listed, **kept, **edit.tags}

    def _kept(self, row: Row) -> Row:
        """Returns an episode's review row with the split that it would join, were it kept."""
        return _with_status(row, split_of(self._recordings.refs[row.episode], self._config), "")

    def _before_where(self, row: Row) -> Row:
        """Returns an episode's review row as it was before the dataset's `where` left it out."""
        return self._kept(row) if (row.status, row.reason) == LEFT_OUT_BY_WHERE else row

    def _all(self, edited: Mapping[int, Row]) -> Iterator[Row]:
        return (edited.get(row.episode, row) for row in self._findings.rows)

    def _apply_where(self, where: str, edited: dict[int, Row]) -> None:
        """Puts into `edited` the review rows that the dataset's `where` now keeps or leaves out."""
        rows = map(self._before_where, self._all(edited))
        usable = Records(Row, (row for row in rows if row.is_packed))
        chosen = choose_rows(where, usable)
        for row, is_kept in zip(usable, chosen.kept, strict=True):
            row = row if is_kept else _with_status(row, *LEFT_OUT_BY_WHERE)
            if row.episode in edited or row.status != self._measured_row(row.episode).status:
                edited[row.episode] = row
        chosen.check_any()

    def _check_buildable(
        self, edits: EpisodeEdits, edited: Mapping[int, Row], max_bad_fraction: float
    ) -> None:
        """Raises if these edits leave a dataset too many bad episodes, or none to train on."""
        if self._faults or self._findings.ruled_out.failed:
            infos = dict.fromkeys(self._findings.ruled_out.failed, EpisodeInfo(failed=True))
            infos |= {number: EpisodeInfo(fault) for number, fault in self._faults.items()}
            sound = EpisodeInfo()
            source = replace(self._dataset.listed.source, cameras=())
            selected = select(source.episodes, self._config.episodes)
            loaded = [(ref, infos.get(ref.number, sound)) for ref in selected]
            config = self._config.model_copy(update={"max_bad_fraction": max_bad_fraction})
            validate(source, config, loaded, edits.dropped())
        if not any(row.status == "train" for row in self._all(edited)):
            raise RobodataError("no episode is left to train on.")


def _with_status(row: Row, status: Status, reason: str) -> Row:
    return row._replace(status=status, reason=reason)
