"""`python`: the user's own function."""

import copy
from typing import Any

from pydantic import model_validator

from robodata_pipeline.config.functions import Function
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.transforms.base import Transform


class Python(Transform):
    function: Function

    @model_validator(mode="before")
    @classmethod
    def _allow_plain_text(cls, given: Any) -> Any:
        return {"function": given} if isinstance(given, str) else given

    def __call__(self, episode: Episode) -> Episode | None:
        function = self.function.load()
        try:
            # A copy, so that the function may also write into the arrays.
            result = function(copy.deepcopy(episode))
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
