"""Columns and tags: whatever an episode holds besides its state, action, instructions and frames.

A column has a value for each step, such as a reward. A tag is one value for the whole episode.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

TEXT = "text"
LANGUAGE = "language"  # LeRobot's lists of messages. Each step's list is held as a JSON text

# The first axis is the step. Numbers keep their stored type, and texts are `str` objects.
ColumnValues = NDArray[Any]
Columns = Mapping[str, ColumnValues]

Tag = bool | int | float | str
Tags = Mapping[str, Tag]


@dataclass(frozen=True)
class Column:
    """Describes the values of one column."""

    dtype: str  # a NumPy name such as "float32", or TEXT, or LANGUAGE
    shape: tuple[int, ...] = ()  # of one step's value; () for a scalar or a text
    names: tuple[str, ...] = ()  # of the dimensions, where the source gives them

    @classmethod
    def of(cls, values: ColumnValues) -> Self:
        """Returns what the values themselves tell: their type and their shape in one step."""
        return cls(TEXT if holds_texts(values) else values.dtype.name, values.shape[1:])

    @property
    def is_text(self) -> bool:
        return self.dtype in (TEXT, LANGUAGE)


def holds_texts(values: ColumnValues) -> bool:
    return values.dtype.kind in "OU"


def take_steps(columns: Columns, steps: slice | NDArray[Any]) -> dict[str, ColumnValues]:
    """Returns every column's values at these steps."""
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
