"""`binarize`: a gripper becomes 0 or 1, as in Open X-Embodiment."""

from typing import Self

import numpy as np
from pydantic import FiniteFloat, model_validator

from robodata_pipeline.config.settings import Choices
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.source import Floats
from robodata_pipeline.transforms.base import OfDimensions, Values


class Binarize(OfDimensions):
    state: Choices = ()
    action: Choices = ()
    low: FiniteFloat | None = None  # below it is 0; default 0.05
    high: FiniteFloat | None = None  # above it is 1; default 0.95

    @model_validator(mode="after")
    def _check_thresholds(self) -> Self:
        if self._thresholds[0] > self._thresholds[1]:
            raise ValueError("`low` should not be above `high`; they default to 0.05 and 0.95")
        return self

    @property
    def _thresholds(self) -> tuple[float, float]:
        return 0.05 if self.low is None else self.low, 0.95 if self.high is None else self.high

    def change(self, vector: Values, dimensions: list[int]) -> Values:
        values, (low, high) = vector.values.copy(), self._thresholds
        for at in dimensions:
            column = values[:, at]
            if self.low is None and self.high is None and _has_other_units(column):
                raise RobodataError(
                    f"{vector.what} dimension {at} spans {column.min():.3g} to {column.max():.3g}, "
                    "and the default thresholds are for 0 to 1. Set `low` and `high`."
                )
            # A step on the way takes the value that the gripper arrives at.
            decided = np.flatnonzero((column < low) | (column > high))
            outcomes = np.r_[column[decided] > high, column[-1]]
            values[:, at] = outcomes[np.searchsorted(decided, np.arange(len(column)))]
        return vector._replace(values=values)


def _has_other_units(gripper: Floats) -> bool:
    """Degrees or per cent; or metres, in which it would never count as open."""
    return bool(gripper.max() > 1.5 or (0 < gripper.max() < 0.15 and np.ptp(gripper) > 0.01))
