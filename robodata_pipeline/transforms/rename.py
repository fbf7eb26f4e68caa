"""Defines the `rename` transform, which gives dimensions the names that other datasets use."""

from typing import Annotated, Any

from pydantic import Field, PlainValidator, TypeAdapter

from robodata_pipeline.config.settings import NumberOrName, listed
from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.transforms.base import NamedVector, OfDimensions

Name = Annotated[str, Field(min_length=1)]


def _new_names(value: Any) -> Any:
    """Parses a list or a mapping of dimensions' names. A union would report each mistake twice."""
    kind = dict[NumberOrName, Name] if isinstance(value, dict) else tuple[Name, ...]
    return TypeAdapter(kind).validate_python(listed(value))


NewNames = Annotated[Any, PlainValidator(_new_names)]


class Rename(OfDimensions):
    """A transform that gives new names to state or action dimensions, and changes no value.

    It takes a list with a name for every dimension, or a mapping from old names or numbers.
    """

    state: NewNames = ()
    action: NewNames = ()

    def dimensions(self, vector: NamedVector) -> list[int]:
        given, width = getattr(self, vector.what), vector.values.shape[1]
        if isinstance(given, dict):
            return vector.numbers(given)
        # A list meant for a robot with one joint fewer would name the wrist "gripper".
        if len(given) != width:
            raise RobodataError(
                f"it lists {len(given)} names, but the {vector.what} has {width} dimensions. List "
                "them all, or write `{dimension: name}` for some."
            )
        return list(range(width))

    def change(self, vector: NamedVector, dimensions: list[int]) -> NamedVector:
        given, width = getattr(self, vector.what), vector.values.shape[1]
        new = [*given.values()] if isinstance(given, dict) else given
        by_number = dict(enumerate(vector.names)) | dict(zip(dimensions, new, strict=True))
        if unnamed := [at for at in range(width) if at not in by_number]:
            raise RobodataError(
                f"the {vector.what} has {width} dimensions without names, and {some_of(unnamed)} "
                "would get none. Name them all, or first `select` those that you need."
            )
        names = tuple(by_number[at] for at in range(width))
        if twice := [name for name in new if names.count(name) > 1]:
            raise RobodataError(
                f"two of the {vector.what}'s dimensions would be named '{twice[0]}'. Rename one."
            )
        return vector._replace(names=names)
