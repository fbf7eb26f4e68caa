"""Defines the `select` transform, which drops and reorders dimensions."""

from typing import Annotated

from pydantic import Field

from robodata_pipeline.config.settings import Choices
from robodata_pipeline.transforms.base import NamedVector, OfDimensions


class Select(OfDimensions):
    """A transform that keeps only the chosen state or action dimensions, in the order given."""

    state: Annotated[Choices, Field(min_length=1)] | None = None
    action: Annotated[Choices, Field(min_length=1)] | None = None

    def change(self, vector: NamedVector, dimensions: list[int]) -> NamedVector:
        names = tuple(vector.names[at] for at in dimensions if vector.names)
        return vector._replace(values=vector.values[:, dimensions], names=names)
