"""Defines the `rescale` transform, which gives some dimensions other units or another sign."""

from pydantic import Field, FiniteFloat

from robodata_pipeline.config.settings import NumberOrName, Settings
from robodata_pipeline.transforms.base import NamedVector, OfDimensions


class Line(Settings):
    """The scale and offset that turn a dimension's value x into x * scale + offset."""

    scale: FiniteFloat = 1
    offset: FiniteFloat = 0


class Rescale(OfDimensions):
    """A transform that scales chosen state or action dimensions, and adds an offset to each."""

    state: dict[NumberOrName, Line] = Field(default_factory=dict)
    action: dict[NumberOrName, Line] = Field(default_factory=dict)

    def change(self, vector: NamedVector, dimensions: list[int]) -> NamedVector:
        values = vector.values.copy()
        for at, line in zip(dimensions, getattr(self, vector.what).values(), strict=True):
            values[:, at] = values[:, at] * line.scale + line.offset
        return vector._replace(values=values)
