"""Checks and saves the review page's changes to the edits of any number of episodes."""

from typing import Any, Literal

from pydantic import BaseModel

from robodata_pipeline.config.edits import Edit
from robodata_pipeline.core.errors import RobodataError, counted
from robodata_pipeline.review.server.dataset import ReviewedDataset
from robodata_pipeline.review.server.editor import EditChange

_Settings = dict[Literal["drop", "keep", "instruction", "tags", "segments"], Any]
_Range = tuple[int, int | None]


class Change(BaseModel):
    """The settings of one episode's edit that the review page changes, before and after."""

    episode: int
    # Of the recording that the page showed, or of its whole source. By now the episode's number
    # may be another recording's.
    identity: str
    before: _Settings
    after: _Settings


class Changes(BaseModel):
    """A request from the review page to change several episodes' edits, all of them or none."""

    changes: list[Change]


class _Segment(BaseModel):
    steps: _Range


class _Ranges(BaseModel):
    """The ranges of steps in an episode's edit, as typed, even if they are empty or reversed."""

    keep: _Range | None = None
    segments: list[_Segment] = []

    def all(self) -> set[_Range]:
        return {*filter(None, [self.keep]), *(segment.steps for segment in self.segments)}


def save_changes(dataset: ReviewedDataset, request: Changes) -> dict[str, Any]:
    """Writes the review page's changes to the edits file, and returns the episodes' new rows."""
    changes = {change.episode: _checked(dataset, change) for change in request.changes}
    # By this the page sees whether anyone else has changed the file since it last asked.
    edits_before = dataset.describe()["edits"]
    dataset.editor.change(changes)
    rows = dataset.rows(changes)
    return {"dataset": dataset.describe(), "rows": rows, "edits_before": edits_before}


def _checked(dataset: ReviewedDataset, change: Change) -> EditChange:
    """Validates a change to an episode's edit against the recording that has its number now."""
    number, label = change.episode, dataset.row(change.episode).label
    if change.identity != dataset.source_key and change.identity != dataset.identity(number):
        raise RobodataError(
            f"{label} is no longer the recording that the page showed. Look at it again."
        )
    for start, end in _Ranges(**change.after).all() - _Ranges(**change.before).all():
        _check_range(start, end, label, len(dataset.playable(number).episode))
    after = Edit.model_validate(change.after)
    settings: dict[str, object] = {name: getattr(after, name) for name in change.after}
    return EditChange(Edit.model_validate(change.before), settings)


def _check_range(start: int, end: int | None, label: str, steps: int) -> None:
    """Raises unless a range has at least one step, and lies within an episode of this length."""
    if not 0 <= start < steps or (end or 0) > steps:
        raise RobodataError(
            f"{label} has {counted(steps, 'step')}. Choose a range from 0 to {steps:,} at most."
        )
    if end is not None and end <= start:
        raise RobodataError(
            f"A range from step {start:,} to step {end:,} holds no step. Put its end after its "
            "start."
        )
