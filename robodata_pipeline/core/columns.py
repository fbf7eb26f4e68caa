"""Columns and tags: whatever an episode holds besides its state, action, instructions and frames.

A column has a value for each step, such as a reward. A tag is one value for the whole episode.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robodata_pipeline.core.errors import BadEpisode

TEXT = "text"
LANGUAGE = "language"  # LeRobot's lists of messages. Each step's list is held as a JSON text
LANGUAGE_PERSISTENT, LANGUAGE_EVENTS = "language_persistent", "language_events"

# The names that a sample's own fields have, in a shard or from the loader. No column can take one.
SAMPLE_FIELDS = frozenset({
    "__key__", "task", "task_index", "embodiment_id", "dataset", "history_is_pad",
    "state", "state_dim", "state_mask", "previous_action", "past_actions",
    "action_chunk", "action_dim", "action_mask", "action_is_pad",
    "images", "jpegs", "image_mask", "depth", "pngs", "depth_mask",
    "frames_is_pad", "goal_images", "goal_jpegs", "goal_image_mask",
})  # fmt: skip

# The first axis is the step. Numbers keep their stored type, and texts are `str` objects.
ColumnValues = NDArray[Any]
Columns = Mapping[str, ColumnValues]

Tag = bool | int | float | str
Tags = Mapping[str, Tag]

# A leading zero, as in 007, or more digits than a float holds, mark an ID rather than a number.
NUMBER_OR_FLAG = re.compile(
    r"(?i)(true|false|[-+]?(0|[1-9][0-9]{0,14})(\.[0-9]+(e[-+]?[0-9]{1,2})?)?)\Z", re.ASCII
)


@dataclass(frozen=True)
class Column:
    """The type, shape and dimension names of a per-step column of an episode, such as a reward."""

    dtype: str  # a NumPy name such as "float32", or TEXT, or LANGUAGE
    shape: tuple[int, ...] = ()  # of one step's value; () for a scalar or a text
    names: tuple[str, ...] = ()  # of the dimensions, where the source gives them

    @classmethod
    def of(cls, values: ColumnValues) -> "Column":
        """Infers a column's type and per-step shape from an array of its values."""
        return cls(TEXT if holds_texts(values) else values.dtype.name, values.shape[1:])

    @classmethod
    def common(cls, columns: Sequence["Column"]) -> "Column":
        """Returns a column type just wide enough for all these columns, which share a shape."""
        first = columns[0]
        if first.is_text:
            return first
        return cls(np.result_type(*(column.dtype for column in columns)).name, first.shape)

    @property
    def is_text(self) -> bool:
        return self.dtype in (TEXT, LANGUAGE)

    def fits(self, other: "Column") -> bool:
        """Tells whether two episode columns have types and shapes that can share one array."""
        return (self.is_text, self.shape) == (other.is_text, other.shape)

    def blank(self, steps: int) -> ColumnValues:
        """Returns filler for an episode's column: zeros, or empty texts, for this many steps."""
        shape = steps, *self.shape
        return np.full(shape, "", object) if self.is_text else np.zeros(shape, self.dtype)

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}" if self.shape else self.dtype


def holds_texts(values: ColumnValues) -> bool:
    return values.dtype.kind in "OU"


def take_steps(columns: Columns, steps: slice | NDArray[Any]) -> dict[str, ColumnValues]:
    """Returns the values of each of an episode's columns at the given steps."""
    return {key: values[steps] for key, values in columns.items()}


def number_texts(values: ColumnValues) -> tuple[list[str] | None, NDArray[Any]]:
    """Returns a column's distinct texts, and for each step the position of its text among them.

    A column of numbers comes back as it is, with None for the texts.
    """
    if not holds_texts(values):
        return None, values
    numbers: dict[str, int] = {}
    positions = [numbers.setdefault(text, len(numbers)) for text in values.ravel().tolist()]
    return list(numbers), np.array(positions, np.int32).reshape(values.shape)


def messages_in(text: str) -> list[dict[str, Any]]:
    """Parses one step's JSON text in a LeRobot language column into a list of messages."""
    return json.loads(text or "[]") or []


def messages_text(messages: Sequence[Mapping[str, Any]]) -> str:
    """Encodes a list of messages as one step's JSON text in a LeRobot language column."""
    return json.dumps(messages, ensure_ascii=False)


def as_column(given: ArrayLike) -> ColumnValues:
    """Copies per-step values into an array for an episode's column, with texts as `str` objects."""
    values = np.array(given)
    return values.astype(object) if holds_texts(values) else values


def check_column(key: object, values: ColumnValues, steps: int) -> None:
    """Raises BadEpisode unless an episode's column has a name, and numbers or texts per step."""
    if not isinstance(key, str) or not key:
        raise BadEpisode(f"it has a column named {key!r}, where a text is needed")
    if values.shape[:1] != (steps,):
        raise BadEpisode(
            f"its column '{key}' has the shape {list(values.shape)} for {steps:,} steps "
            "(a column needs one value for each step)"
        )
    if values.dtype.kind not in "biuf":
        for value in values.ravel().tolist():
            if not isinstance(value, str):
                raise BadEpisode(
                    f"its column '{key}' holds {value!r:.40}. A column is all numbers or all "
                    "texts, with NaN or '' where a step has no value"
                )
        check_messages(key, values)


def check_messages(key: str, values: ColumnValues) -> None:
    """Raises BadEpisode if a LeRobot language column holds texts that are not message lists."""
    if key not in (LANGUAGE_PERSISTENT, LANGUAGE_EVENTS):
        return
    needed: dict[str, Any] = {"role": str}
    if key == LANGUAGE_PERSISTENT:
        needed["timestamp"] = int | float
    for text in dict.fromkeys(values.ravel().tolist()):
        try:
            fields = (
                (message[name], needed[name]) for message in messages_in(text) for name in needed
            )
            if all(isinstance(value, kind) for value, kind in fields):
                continue
        except (ValueError, TypeError, KeyError):
            pass
        raise BadEpisode(
            f"its column '{key}' holds {text!r:.40}, which is no JSON list of messages that each "
            f"have a {' and a '.join(needed)}"
        )


def check_tag(name: object, value: object) -> None:
    """Raises BadEpisode unless an episode's tag has a name, and one value that JSON can hold."""
    if not isinstance(name, str) or not name:
        raise BadEpisode(f"it has a tag named {name!r}, where a text is needed")
    if not is_tag(value):
        raise BadEpisode(
            f"its tag '{name}' is {value!r:.40}. A tag is one text, finite number, or true or false"
        )


def joined_tags(listed: Tags, read: Tags) -> dict[str, Tag]:
    """Merges an episode's tags from the dataset's metadata and its own files, omitting NaNs."""
    return {name: tag for name, tag in {**listed, **read}.items() if is_tag(tag)}


def parse_tag(text: str) -> Tag:
    """Reads an episode's tag as a person typed it: true or false, a plain number, or else text."""
    return json.loads(text.lower().removeprefix("+")) if NUMBER_OR_FLAG.match(text) else text


def is_tag(value: object) -> bool:
    """Tells whether a value can be an episode's tag: a text, a finite number or a flag."""
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, int | str)
