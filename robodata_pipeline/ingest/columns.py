"""Settles which columns a dataset has, from those that each of its episodes has."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from robodata_pipeline.core.columns import LANGUAGE, TEXT, Column, Columns, number_texts
from robodata_pipeline.core.errors import RobodataError, did_you_mean, some_of
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.source import SourceIndex
from robodata_pipeline.ingest.info import digest_of


@dataclass(frozen=True)
class DatasetColumns:
    """The columns that a dataset's episodes have after their edits and transforms."""

    described: Mapping[str, Column]  # each with a type that holds the values of every episode
    lacking: Mapping[str, str]  # for those that only some episodes have: which do not, in words
    conflicts: Mapping[str, str]  # for those that have no common type or shape: how they differ

    def for_samples(self, keys: Sequence[str]) -> dict[str, Column]:
        """Returns the type and shape of these columns. Raises unless every episode has them."""
        for key in keys:
            if fault := self.conflicts.get(key) or self.lacking.get(key):
                raise RobodataError(
                    f"the column '{key}' {fault}. Take it out of `columns`, exclude those "
                    "episodes, or make it alike in all with a `python` transform."
                )
            if key not in self.described:
                hint = did_you_mean(key, self.described) or " Take it out of `columns`."
                raise RobodataError(f"no episode has the column '{key}'.{hint}")
        return {key: self.described[key] for key in keys}


def column_types(columns: Columns) -> str:
    """Returns the dtype and shape of each of an episode's columns, as one JSON text.

    The text is interned, so that thousands of episodes with the same columns hold one copy.
    """
    return types_text({key: Column.of(values) for key, values in columns.items()})


def types_text(types: Mapping[str, Column]) -> str:
    return sys.intern(json.dumps({key: (kind.dtype, kind.shape) for key, kind in types.items()}))


def parse_types(text: str) -> dict[str, Column]:
    """Parses the JSON text of an episode's column types, which `column_types` made."""
    return {key: Column(dtype, tuple(shape)) for key, (dtype, shape) in json.loads(text).items()}


def columns_digest(columns: Columns, keys: Sequence[str]) -> str:
    """Hashes an episode's values in the named columns. Returns '' if it has none of them."""
    parts = []
    for key in keys:
        if key in columns:
            texts, numbers = number_texts(columns[key])
            parts.append((key, texts, numbers.dtype.str, digest_of(numbers)))
    return key_of(parts) if parts else ""


def settle_columns(declared: Mapping[str, Column], types: Mapping[Any, str]) -> DatasetColumns:
    """Finds one type and shape for each of a dataset's columns, from those in each episode.

    The source's `declared` columns add the names of dimensions, and tell language from text.
    `types` is keyed by the episodes' numbers or names, as messages should give them.
    """
    numbers_by_types: dict[str, list[int]] = {}
    for number, text in types.items():
        numbers_by_types.setdefault(text, []).append(number)
    found: dict[str, dict[Column, list[int]]] = {}
    for text, numbers in numbers_by_types.items():
        for key, column in parse_types(text).items():
            found.setdefault(key, {}).setdefault(column, []).extend(numbers)

    described, lacking, conflicts = {}, {}, {}
    for key, numbers_by_kind in found.items():
        usual, *others = sorted(numbers_by_kind, key=lambda kind: -len(numbers_by_kind[kind]))
        if odd := next((kind for kind in others if not kind.fits(usual)), None):
            episodes = some_of(sorted(numbers_by_kind[odd]))
            conflicts[key] = f"is {odd} in episode {episodes}, but {usual} in others"
            continue
        described[key] = _as_declared(Column.common([usual, *others]), declared.get(key))
        if sum(map(len, numbers_by_kind.values())) < len(types):
            having = {number for numbers in numbers_by_kind.values() for number in numbers}
            lacking[key] = f"is missing from episode {some_of(sorted(types.keys() - having))}"
    return DatasetColumns(described, lacking, conflicts)


def _as_declared(found: Column, declared: Column | None) -> Column:
    """Returns a column's inferred type with the dimension names from the source's metadata.

    A text column also takes the type of LeRobot language messages, if declared so. Metadata that
    declares another shape is ignored.
    """
    if declared is None or declared.shape != found.shape:
        return found
    is_language = (found.dtype, declared.dtype) == (TEXT, LANGUAGE)
    return replace(found, dtype=LANGUAGE if is_language else found.dtype, names=declared.names)


def unpacked_columns(source: SourceIndex, packed: Sequence[str]) -> dict[str, str]:
    """Returns the source's columns that are not packed into shards, each with the reason."""
    cameras = (camera.key for camera in source.cameras)
    accounted_for = {*packed, *source.state.keys, *source.action.keys, *cameras, *source.left_out}
    reasons = {**dict.fromkeys(source.columns, "is not in `columns`"), **source.left_out_columns}
    return {key: reason for key, reason in reasons.items() if key not in accounted_for}
