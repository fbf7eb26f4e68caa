"""Holds the tags and the labelled stretches of steps that a user gives an episode."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from robodata_pipeline.core.columns import Column, Columns, ColumnValues, Tag, Tags
from robodata_pipeline.core.errors import RobodataError

Stretch = tuple[int, int | None, Tag]  # a first step, the step after the last, and their value


@dataclass(frozen=True, slots=True)
class Labels:
    """The tags that the user gave one episode, and the values set on ranges of its steps.

    They are applied after the source is read, so changing them does not read it again.
    """

    tags: Tags = field(default_factory=dict)
    stretches: Mapping[str, Sequence[Stretch]] = field(default_factory=dict)  # by column
    # The columns that the segments of any episode set. Every episode gets all of them.
    columns: Mapping[str, Column] = field(default_factory=dict)

    def column_types(self, recorded: Mapping[str, Column]) -> dict[str, Column]:
        """Returns the types of an episode's columns once its `segments` are added to them."""
        types = dict(recorded)
        for key, column in self.columns.items():
            if not (own := recorded.get(key, column)).fits(column):
                raise RobodataError(
                    f"`segments` gives '{key}' as {column}, but the source's column of that name "
                    f"is {own}. Give it another name in the edits file."
                )
            types[key] = Column.common([own, column])
        return types

    def over(self, recorded: Columns, steps: int) -> dict[str, ColumnValues]:
        """Returns an episode's per-step columns, with the values that the user set on step ranges.

        Steps outside those ranges keep the source's value, or else have '', false or NaN.
        """
        columns = dict(recorded)
        shared = {key: Column.of(recorded[key]) for key in self.columns if key in recorded}
        for key, column in self.column_types(shared).items():
            values = column.blank(steps)
            values[:] = recorded.get(key, np.nan if values.dtype.kind == "f" else values)
            for start, stop, value in self.stretches.get(key, ()):
                values[start:stop] = str(value) if column.is_text else value
            columns[key] = values
        return columns


NO_LABELS = Labels()
