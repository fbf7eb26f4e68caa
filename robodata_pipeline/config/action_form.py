"""Defines an entry's `action_form`, and how users name a form of rotation."""

import re
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from robodata_pipeline.config.settings import Choices, Settings, Word, folded
from robodata_pipeline.core.rotations import ROTATION_FORMS


def _rotation_form(text: str) -> str:
    if re.fullmatch(r"[Ee]uler_[XYZ]{3}", text.strip()):
        axes = text.strip()[-3:].lower()
        raise ValueError(
            f"capitals mean moving axes to SciPy, and nothing here. Write euler_{axes} for fixed "
            f"axes, or euler_intrinsic_{axes} for moving ones"
        )
    if folded(text) not in ROTATION_FORMS:
        others = ", ".join(form for form in ROTATION_FORMS if not form.startswith("euler"))
        raise ValueError(
            f"it should be {others}, or euler_xyz or euler_intrinsic_xyz with the axes in any order"
        )
    return str(folded(text))


RotationForm = Annotated[str, AfterValidator(_rotation_form)]


class PoseSettings(Settings):
    """Says which dimensions of the action and of the state hold one end effector's pose."""

    position: Choices = ()  # none for an orientation alone
    rotation: Choices
    form: RotationForm
    degrees: bool = False
    state_position: Choices | None = None
    state_rotation: Choices | None = None

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        if len(self.position) not in (0, 3):
            raise ValueError("`position` takes 3 dimensions")
        if len(self.rotation) != (count := len(ROTATION_FORMS[self.form])):
            raise ValueError(f"{self.form} takes {count} dimensions in `rotation`")
        return self


def _listed_poses(value: Any) -> Any:
    """Makes a list of poses from a single one, or from the YAML text of a command-line option."""
    try:
        value = yaml.safe_load(value) if isinstance(value, str) else value
    except yaml.YAMLError:
        raise ValueError("it should be like [{rotation: [3, 4, 5], form: euler_xyz}]") from None
    return [value] if isinstance(value, dict) else value


class ActionFormSettings(Settings):
    """Says whether actions are packed as they are, or from the last action or from the state."""

    kind: Annotated[Literal["absolute", "delta", "relative"], Word] = "absolute"
    dimensions: Annotated[Choices, Field(min_length=1)] | None = None
    state_dimensions: Choices | None = None
    poses: Annotated[tuple[PoseSettings, ...], BeforeValidator(_listed_poses)] = ()
    force: bool = False  # even where names or values say that the action holds no positions

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.poses and self.kind != "relative":
            raise ValueError(f"the {self.kind} form takes no `poses`. Set `kind: relative`")
        needless = self.state_dimensions or (self.kind == "absolute" and self.dimensions)
        if needless and self.kind != "relative":
            raise ValueError(f"the {self.kind} form takes no such dimensions. Set its `kind`")
        return self
