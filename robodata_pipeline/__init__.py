"""Robot recordings in, WebDataset training shards out.

Each name is imported when it is first asked for, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from robodata_pipeline.api.building import build
    from robodata_pipeline.api.episodes import open_episodes
    from robodata_pipeline.core.episode import Episode
    from robodata_pipeline.core.errors import BadEpisode, RobodataError

__all__ = ["BadEpisode", "Episode", "RobodataError", "build", "open_episodes"]

_MODULES = {
    "BadEpisode": "core.errors",
    "Episode": "core.episode",
    "RobodataError": "core.errors",
    "build": "api.building",
    "open_episodes": "api.episodes",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    except ModuleNotFoundError as error:
        if error.name != f"{__name__}.api":
            raise
        raise ImportError(
            f"`{name}` is not part of robodata-client, which only loads published datasets. "
            "Install robodata-pipeline in its place, or in an environment of its own."
        ) from None


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
