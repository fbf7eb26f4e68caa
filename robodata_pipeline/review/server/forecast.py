"""Works out what a build would do with edits that have changed since the dataset was measured."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from robodata_pipeline.config.edits import Edit
from robodata_pipeline.core.errors import DamagedCache, RobodataError
from robodata_pipeline.ingest.edits import EpisodeEdits
from robodata_pipeline.ingest.inventory import cached_infos
from robodata_pipeline.ingest.selection import is_held_out
from robodata_pipeline.ingest.validation import Loaded, rule_out, validate
from robodata_pipeline.review.measures.stage import instruction_of
from robodata_pipeline.review.rows import Row, Status
from robodata_pipeline.review.server.recordings import MeasuredDataset, Recordings

_NEVER_PACKED = ("excluded", "failed")  # whatever their edits say


@dataclass(frozen=True)
class Forecast:
    """A prediction of how the current episode edits would change the next build.

    It has the new review rows of the episodes whose edits changed, and any errors they would cause.
    """

    edits: EpisodeEdits
    rows: Mapping[int, Row]  # by number, of the episodes whose edits have changed
    problems: Mapping[int, str]  # by number, why the build would stop at that episode
    stop: str  # the first reason for which the build would stop, if there is one


class Forecaster:
    """Predicts what a build would do with new episode edits, without measuring the dataset again.

    An episode is transformed once for each edit that it is given.
    """

    def __init__(self, measured: MeasuredDataset, recordings: Recordings) -> None:
        self._measured, self._recordings = measured, recordings
        self._rows = {row.episode: row for row in measured.rows if row.status not in _NEVER_PACKED}
        self._loaded: Loaded = []  # stays empty if every episode is sound, which saves much time
        if len(self._recordings.accepted) < len(measured.plan.episodes):
            infos, _ = cached_infos(measured.cache, measured.plan)
            self._loaded = [
                (planned.episode, infos[planned.key]) for planned in measured.plan.episodes
            ]
        # The row of a bad episode that an edit drops does not say that it is bad.
        self._faults = rule_out(measured.plan.source, measured.config, self._loaded).faults
        self._row_with = cache(self._edited_row)

    def forecast(self, edits: EpisodeEdits, max_bad_fraction: float) -> Forecast:
        before, rows, problems = self._measured.plan.edits, {}, {}
        for number in sorted(self._rows.keys() & {*edits.keys, *before.keys}):
            if (edit := edits.of(number)) == before.of(number):
                continue
            try:
                if not edit.drop and number not in self._faults:
                    self._recordings.check_fits(number, edits)
                rows[number] = self._row_with(number, edit)
            except DamagedCache:  # which a build would mend by itself
                rows[number] = self._kept_row(number)
            except RobodataError as error:
                rows[number], problems[number] = self._kept_row(number), str(error)
        for row in self._measured.rows:
            old, new = before.of(row.episode).tags, edits.of(row.episode).tags
            if old != new:
                tags = {name: tag for name, tag in row.tags.items() if name not in old}
                rows[row.episode] = rows.get(row.episode, row)._replace(tags={**tags, **new})
        stop = next(iter(problems.values()), "") or self._stop(edits, rows, max_bad_fraction)
        return Forecast(edits, rows, problems, stop)

    def _edited_row(self, number: int, edit: Edit) -> Row:
        """Returns an episode's review row with its status, instruction and length after an edit."""
        row = self._rows[number]
        if accepted := self._recordings.accepted.get(number):  # the row's may be an earlier edit's
            row = row._replace(instruction=edit.instruction or instruction_of(accepted))
        if edit.drop:
            return row._replace(status="dropped", reason="an edit drops it")
        if number in self._faults:
            return row._replace(status="bad", reason=self._faults[number])
        if (packed := self._recordings.packed(number, edit)) is None:
            return row._replace(status="dropped", reason="a transform drops it")
        texts = dict.fromkeys(packed.texts[task] for task in packed.tasks.tolist())
        instruction = " / ".join(filter(None, texts))
        return self._kept_row(number)._replace(instruction=instruction, length=len(packed))

    def _kept_row(self, number: int) -> Row:
        """Returns an episode's row in the review table as it would be if the episode were kept.

        Its status is then the split that it would join: train or validation.
        """
        config, ref = self._measured.config, self._recordings.refs[number]
        held_out = is_held_out(ref, config.validation_fraction, config.validation_seed)
        status: Status = "validation" if held_out else "train"
        return self._rows[number]._replace(status=status, reason="")

    def _stop(self, edits: EpisodeEdits, rows: Mapping[int, Row], max_bad_fraction: float) -> str:
        """Says why a dataset's build would fail with these episode edits, if it would."""
        if self._loaded:
            config = self._measured.config.model_copy(update={"max_bad_fraction": max_bad_fraction})
            try:
                validate(self._measured.plan.source, config, self._loaded, edits.dropped())
            except RobodataError as error:
                # The indented lines list the bad episodes, as the table does.
                return re.sub(r":(\n  .*)+\n", ". ", str(error))
        if not any(rows.get(at, row).status == "train" for at, row in self._rows.items()):
            return "no episode is left to train on."
        return ""
