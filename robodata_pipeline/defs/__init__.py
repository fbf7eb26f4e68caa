"""Defines Dagster's assets over the stages of a build, and the instance that records their runs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from robodata_pipeline.defs.component import RobodataComponent, definitions_for

__all__ = ["RobodataComponent", "definitions_for"]


def __getattr__(name: str) -> Any:
    # On demand, since importing Dagster takes a second.
    if name in __all__:
        return getattr(import_module("robodata_pipeline.defs.component"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
