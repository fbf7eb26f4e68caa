"""`select`: keeps some dimensions, in the order given."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from robodata_pipeline.config.settings import Choices
from robodata_pipeline.core.dimensions import dimension_numbers
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.transforms.base import Transform


class Select(Transform):
    state: Annotated[Choices, Field(min_length=1)] | None = None
    action: Annotated[Choices, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _check_some(self) -> Self:
        if not (self.state or self.action):
            raise ValueError("it needs `state` or `action`, with the dimensions to keep")
        return self

    def __call__(self, episode: Episode) -> Episode:
        changes: dict[str, Any] = {}
        for what, chosen, values, names in (
            ("state", self.state, episode.state, episode.state_names),
            ("action", self.action, episode.action, episode.action_names),
        ):
            if chosen:
                kept = dimension_numbers(chosen, names, values.shape[1], what)
                changes[what] = values[:, kept]
                changes[f"{what}_names"] = [names[at] for at in kept if names]
        return episode.replace(**changes)
