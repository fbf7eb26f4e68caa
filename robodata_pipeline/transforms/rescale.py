"""`rescale`: other units or another sign for some dimensions."""

from pydantic import Field, FiniteFloat

from robodata_pipeline.config.settings import NumberOrName, Settings
from robodata_pipeline.transforms.base import OfDimensions, Values


class Line(Settings):
    """x * scale + offset"""

    scale: FiniteFloat = 1
    offset: FiniteFloat = 0


class Rescale(OfDimensions):
    state: dict[NumberOrName, Line] = Field(default_factory=dict)
    action: dict[NumberOrName, Line] = Field(default_factory=dict)

    def change(self, vector: Values, dimensions: list[int]) -> Values:
        values = vector.values.copy()
        for at, line in zip(dimensions, getattr(self, vector.what).values(), strict=True):
            values[:, at] = values[:, at] * line.scale + line.offset
        return vector._replace(values=values)
