"""Robot recordings in, WebDataset training shards out."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from robodata_pipeline.core.episode import Episode

__all__ = ["Episode"]


def __getattr__(name: str) -> object:
    """Imports NumPy only for those who ask for `Episode`."""
    if name != "Episode":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from robodata_pipeline.core.episode import Episode

    return Episode
