"""Defines the `rename` transform, which gives dimensions the names that other datasets use."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from robodata_pipeline.config.settings import NumberOrName, listed
from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.transforms.base import NamedVector, OfDimensions


def _numbered(names: Any) -> Any:
    """Turns a list of dimensions' names into a mapping from each one's number."""
    return dict(enumerate(names)) if isinstance(names := listed(names), list) else names


NewNames = Annotated[
    dict[NumberOrName, Annotated[str, Field(min_length=1)]], BeforeValidator(_numbered)
]


class Rename(OfDimensions):
    """A transform that gives new names to state or action dimensions, and changes no value."""

    state: NewNames = Field(default_factory=dict)
    action: NewNames = Field(default_factory=dict)

    def change(self, vector: NamedVector, dimensions: list[int]) -> NamedVector:
        new = dict(zip(dimensions, getattr(self, vector.what).values(), strict=True))
        by_number, width = dict(enumerate(vector.names)) | new, vector.values.shape[1]
        if unnamed := [at for at in range(width) if at not in by_number]:
            raise RobodataError(
                f"the {vector.what} has {width} dimensions without names, and {some_of(unnamed)} "
                "would get none. Name them all, or first `select` those that you need."
            )
        names = tuple(by_number[at] for at in range(width))
        if twice := [name for name in new.values() if names.count(name) > 1]:
            raise RobodataError(
                f"two of the {vector.what}'s dimensions would be named '{twice[0]}'. Rename one."
            )
        return vector._replace(names=names)
