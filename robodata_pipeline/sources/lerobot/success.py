"""Finds the LeRobot episodes that failed, by a column such as `next.success`."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.sources.base import UNSETTLED, CachedMap
from robodata_pipeline.sources.labels import SUCCESS, failed_among
from robodata_pipeline.sources.parquet import ParquetSteps
from robodata_pipeline.storage.fingerprints import SETTLED_AFTER_NS, signature_of

_COLUMNS = (*(f"next.{name}" for name in SUCCESS), *SUCCESS)

# The table and the part of each of a dataset's episodes, by its number.
Tables = Mapping[int, tuple[ParquetSteps, int]]


def success_column(columns: Iterable[str]) -> str | None:
    return min(set(columns).intersection(_COLUMNS), key=_COLUMNS.index, default=None)


def find_failed(
    root: Path, datasets: Mapping[str, tuple[str, Tables]], cached_map: CachedMap
) -> dict[str, set[int]]:
    """The numbers of each dataset's failed episodes, given its column and its tables.

    Every episode is read, chosen or not: whether the flag means anything depends on all of them.
    """
    parts: dict[tuple[str, str, ParquetSteps], dict[int, int]] = defaultdict(dict)
    for name, (column, tables) in datasets.items():
        for number, (table, part) in tables.items():
            parts[name, column, table][number] = part

    now, jobs, owners = time.time_ns(), {}, {}
    for (name, column, table), by_number in parts.items():
        signatures = [signature_of(root, file) for file in table.files]
        key = key_of("success", column, table.files, signatures, [*by_number.values()])
        if any(found and now - found[2] <= SETTLED_AFTER_NS for found in signatures):
            key = UNSETTLED + key
        jobs[key], owners[key] = (root, table, [*by_number.values()], column), (name, by_number)

    outcomes: dict[str, dict[int, bool | None]] = defaultdict(dict)
    for key, found in (cached_map(_read_outcomes, jobs) if jobs else {}).items():
        name, numbers = owners[key]
        outcomes[name].update(zip(numbers, found, strict=True))
    return {name: failed_among(outcomes[name]) for name in datasets}


def _read_outcomes(job: tuple[Path, ParquetSteps, Sequence[int], str]) -> list[bool | None]:
    """Whether each episode ever sets the flag. None where its table does not say."""
    root, table, parts, column = job
    outcomes: list[bool | None] = []
    for columns in table.columns(root, parts, only=column):
        flags = columns.get(column, np.zeros(0))
        flags = flags[~np.isnan(flags)]
        outcomes.append(bool(flags.any()) if flags.size else None)
    return outcomes
