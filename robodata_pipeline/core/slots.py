"""Keeps the records of which there is one for every episode small, and quick to send to workers."""

from collections.abc import Callable
from dataclasses import fields
from functools import cache
from operator import attrgetter
from typing import Any


class Slotted:
    """A base for dataclasses with `slots=True`, which pickles them as their fields' values.

    Python's own way looks the fields up anew for each instance, and takes several times as long.
    """

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        kind: type = type(self)
        return kind, _values_getter(kind)(self)


@cache
def _values_getter(kind: type) -> Callable[[Slotted], tuple[Any, ...]]:
    return attrgetter(*(field.name for field in fields(kind)))
