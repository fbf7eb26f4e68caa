"""Defines the `rotation` transform, which writes an orientation in another form."""

import re
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from robodata_pipeline.config.action_form import RotationForm
from robodata_pipeline.config.settings import Choices, Word
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.rotations import ROTATION_FORMS, rotation_fault, to_quaternions
from robodata_pipeline.transforms.base import NamedVector, Transform
from robodata_pipeline.transforms.continuity import without_jumps


class Rotation(Transform):
    """A transform that converts an orientation in the state or action, say from Euler angles."""

    of: Annotated[Literal["state", "action"], Word]
    dimensions: Choices
    source: RotationForm = Field(alias="from")
    to: RotationForm
    degrees: bool = False  # of Euler angles and axis-angle, on both sides

    @model_validator(mode="after")
    def _check_count(self) -> Self:
        if len(self.dimensions) != (count := len(ROTATION_FORMS[self.source])):
            raise ValueError(f"{self.source} takes {count} `dimensions`")
        return self

    def __call__(self, episode: Episode) -> Episode:
        """Converts the orientation in an episode's state or action to another representation.

        The new dimensions replace the old ones, at the position of the first of those.
        """
        vector = NamedVector.of(episode, self.of)
        chosen = vector.numbers(self.dimensions)
        recorded = vector.values[:, chosen].T
        if fault := rotation_fault(recorded, self.source, self.degrees):
            raise RobodataError(f"at step {fault[0]}, {fault[1]}. Check `dimensions` and `from`.")
        turns = to_quaternions(recorded, self.source, self.degrees)
        turned = without_jumps(turns.T, self.to, self.degrees)
        place, names = min(chosen), vector.names
        values = np.insert(np.delete(vector.values, chosen, axis=1), [place], turned, axis=1)
        if names:
            # "left_roll" and "left_pitch" give "left_qx", and two arms' names stay apart.
            stems = {re.sub(r"[^_./ ]*$", "", names[at]) for at in chosen}
            shared = stems.pop() if len(stems) == 1 else ""
            others = [name for at, name in enumerate(names) if at not in chosen]
            if any(shared + name in others for name in ROTATION_FORMS[self.to]):
                shared = f"{names[place]}_"
            new = [shared + name for name in ROTATION_FORMS[self.to]]
            names = (*others[:place], *new, *others[place:])
        return NamedVector(self.of, values, names).put_in(episode)
