"""Tells the review page what it must know of selected episodes in order to edit them all."""

from typing import Any

from pydantic import BaseModel

from robodata_pipeline.core.episode import Episode
from robodata_pipeline.review.server.dataset import NotFound, ReviewedDataset
from robodata_pipeline.transforms.idle import idle_ends, idle_steps


class Selection(BaseModel):
    """The episodes that are selected on the review page, which may lie on any page of its table."""

    episodes: list[int]
    finds_idle: bool = False  # this reads every episode's steps


def describe_selection(dataset: ReviewedDataset, selection: Selection) -> list[dict[str, Any]]:
    """Returns each selected episode's edit, and on request the step at which its robot starts."""
    rows = dataset.rows(selection.episodes)
    described = [{"episode": row["episode"], "edit": row["edit"]} for row in rows]
    if selection.finds_idle:
        for row in described:
            try:
                recorded = dataset.playable(row["episode"]).episode
            except NotFound:
                row["moves_from"] = None
            else:
                row["moves_from"] = _first_moving_step(recorded, row["edit"]["keep"] or [0, None])
    return described


def _first_moving_step(recorded: Episode, keep: list[Any]) -> int | None:
    """Returns the source step at which `trim_idle` would start an episode that is cut to `keep`.

    Returns None if the robot never moves in those steps.
    """
    start, stop = keep
    if start >= len(recorded):
        return None
    idle = idle_steps(recorded.take(slice(start, stop)))
    return None if idle.all() else int(start + idle_ends(idle)[0])
