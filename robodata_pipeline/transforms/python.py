"""Defines the `python` transform, which applies the user's own function."""

from dataclasses import replace
from typing import Any

from pydantic import model_validator

from robodata_pipeline.config.functions import Function
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.transforms.base import Transform


class Python(Transform):
    """A transform that passes each episode through a function of the user's."""

    reads_every_column = True

    function: Function

    @model_validator(mode="before")
    @classmethod
    def _allow_plain_text(cls, given: Any) -> Any:
        return {"function": given} if isinstance(given, str) else given

    def __call__(self, episode: Episode) -> Episode | None:
        function = self.function.load()
        try:
            result = function(_writable(episode))
            if isinstance(result, Episode):  # it may have put lists straight into the mappings
                result = result.replace(columns=result.columns, tags=result.tags)
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            raise RobodataError(f"{self.function.explain(error)}. Mend the function.") from None
        if result is not None and not isinstance(result, Episode):
            raise RobodataError(
                f"{self.function} returned a {type(result).__name__}. "
                "Return an Episode, or None to drop it."
            )
        return result


def _writable(episode: Episode) -> Episode:
    """Returns a copy of an episode and its arrays, which a user's function may safely modify."""
    copy = episode.take(range(len(episode)))
    return replace(copy, texts=dict(episode.texts), tags=dict(episode.tags))
