"""Decides which episodes have failed, from their tags and from columns such as `next.success`."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from robodata_pipeline.core.columns import Tag
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.sources.base import CachedMap
from robodata_pipeline.sources.description import (
    SUCCESS_TAG,
    Description,
    RowReader,
    Rows,
    Selection,
)
from robodata_pipeline.sources.labels import says_failed
from robodata_pipeline.storage.fingerprints import mark_if_unsettled, signature_of

Outcomes = dict[str, bool]  # whether each episode succeeded, by its name, where that is known


def has_failed(tags: Mapping[str, Tag]) -> bool:
    """Returns whether an episode's tags mark it as failed."""
    return SUCCESS_TAG in tags and says_failed([tags[SUCCESS_TAG]])


def find_outcomes(description: Description, cached_map: CachedMap | None) -> Outcomes:
    """Returns whether each of a dataset's episodes succeeded.

    Success columns are read only if `cached_map` is given. Some recorders write false by default,
    so their flags count only if some episode has true. That is why even unselected episodes are
    read.
    """
    tagged = (episode for episode in description.episodes if SUCCESS_TAG in episode.tags)
    marks = [{episode.name: not has_failed(episode.tags) for episode in tagged}]
    if cached_map and description.success_column:
        marks.append(_read_column(description, description.success_column, cached_map))
    if description.infers_failure:
        marks = [mark for mark in marks if any(mark.values())]
    marks.append(dict.fromkeys(find_unsolved(description), False))
    return {name: outcome for mark in marks for name, outcome in mark.items()}


def find_unsolved(description: Description) -> list[str]:
    """Returns the names of the episodes in which the task is never flagged as solved.

    It returns none unless at least one episode of the dataset has the flag set.
    """
    if not (tag := description.solved_tag):
        return []
    solved = {episode.name: episode.tags.get(tag) for episode in description.episodes}
    return [name for name in solved if solved[name] is False] if any(solved.values()) else []


def _read_column(description: Description, column: str, cached_map: CachedMap) -> Outcomes:
    """Reads whether each episode succeeded from a dataset's success column."""
    parts: dict[RowReader, dict[str, int]] = defaultdict(dict)
    for episode in description.episodes:
        reader, part = description.reader(episode, Selection((column,)))
        parts[reader][episode.name] = part

    now, root, jobs, names = time.time_ns(), description.root, {}, {}
    for reader, by_name in parts.items():
        signatures = [signature_of(root, file) for file in reader.files]
        key = key_of("success", reader.cache_key, reader.files, signatures, [*by_name.values()])
        key = mark_if_unsettled(key, signatures, now)
        jobs[key], names[key] = (root, reader, [*by_name.values()], column), by_name
    return {
        name: outcome
        for key, found in (cached_map(_read_outcomes, jobs) if jobs else {}).items()
        for name, outcome in zip(names[key], found, strict=True)
        if outcome is not None
    }


def _read_outcomes(job: tuple[Path, RowReader, Sequence[int], str]) -> list[bool | None]:
    """Tells for each episode whether its success column is ever set, or None if it does not say."""
    root, reader, parts, column = job
    outcomes: list[bool | None] = [None] * len(parts)
    with suppress(BadEpisode):  # reading those episodes' steps will say why
        for position, rows in enumerate(reader.read(root, parts)):
            flags = rows.columns.get(column) if isinstance(rows, Rows) else None
            if flags is not None and flags.dtype.kind in "biuf" and not np.isnan(flags).all():
                outcomes[position] = bool(np.nan_to_num(flags).any())
    return outcomes
