"""Defines the `rotation` transform, which writes an orientation in another form."""

import re
from itertools import product
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from robodata_pipeline.config.settings import Choices, Word, folded
from robodata_pipeline.core.arrays import Floats
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.transforms.base import NamedVector, Transform

UNIT_TOLERANCE = 0.05  # policies' and half-precision quaternions are a little off

_AXES = ["".join(axes) for axes in product("xyz", repeat=3) if axes[0] != axes[1] != axes[2]]
# The names of each form's values.
_FORMS = {
    "quat_xyzw": ("qx", "qy", "qz", "qw"),
    "quat_wxyz": ("qw", "qx", "qy", "qz"),
    "axis_angle": ("rx", "ry", "rz"),
    "rot6d": ("r11", "r21", "r31", "r12", "r22", "r32"),  # the matrix's first two columns
    "rot6d_rows": ("r11", "r12", "r13", "r21", "r22", "r23"),
    **{
        f"euler_{kind}{axes}": tuple(f"euler{turn}_{axis}" for turn, axis in enumerate(axes, 1))
        for kind in ("", "intrinsic_")
        for axes in _AXES
    },
}


def _form(text: str) -> str:
    if re.fullmatch(r"[Ee]uler_[XYZ]{3}", text.strip()):
        axes = text.strip()[-3:].lower()
        raise ValueError(
            f"capitals mean moving axes to SciPy, and nothing here. Write euler_{axes} for fixed "
            f"axes, or euler_intrinsic_{axes} for moving ones"
        )
    if folded(text) not in _FORMS:
        raise ValueError(
            "it should be quat_xyzw, quat_wxyz, axis_angle, rot6d, rot6d_rows, or euler_xyz or "
            "euler_intrinsic_xyz with the axes in any order"
        )
    return str(folded(text))


Form = Annotated[str, AfterValidator(_form)]


class Rotation(Transform):
    """A transform that converts an orientation in the state or action, say from Euler angles."""

    of: Annotated[Literal["state", "action"], Word]
    dimensions: Choices
    source: Form = Field(alias="from")
    to: Form
    degrees: bool = False  # of Euler angles and axis-angle, on both sides

    @model_validator(mode="after")
    def _check_count(self) -> Self:
        if len(self.dimensions) != len(_FORMS[self.source]):
            raise ValueError(f"{self.source} takes {len(_FORMS[self.source])} `dimensions`")
        return self

    def __call__(self, episode: Episode) -> Episode:
        """Converts the orientation in an episode's state or action to another representation.

        The new dimensions replace the old ones, at the position of the first of those.
        """
        vector = NamedVector.of(episode, self.of)
        chosen = vector.numbers(self.dimensions)
        turned = self._write(self._read(vector.values[:, chosen]))
        place, names = min(chosen), vector.names
        values = np.insert(np.delete(vector.values, chosen, axis=1), [place], turned, axis=1)
        if names:
            # "left_roll" and "left_pitch" give "left_qx", and two arms' names stay apart.
            stems = {re.sub(r"[^_./ ]*$", "", names[at]) for at in chosen}
            shared = stems.pop() if len(stems) == 1 else ""
            others = [name for at, name in enumerate(names) if at not in chosen]
            if any(shared + name in others for name in _FORMS[self.to]):
                shared = f"{names[place]}_"
            new = [shared + name for name in _FORMS[self.to]]
            names = (*others[:place], *new, *others[place:])
        return NamedVector(self.of, values, names).put_in(episode)

    def _read(self, values: Floats) -> Any:
        from scipy.spatial.transform import Rotation as Rotations

        if self.source.startswith("quat"):
            self._check_unit(np.linalg.norm(values, axis=1), "quaternion")
            return Rotations.from_quat(values, scalar_first=self.source == "quat_wxyz")
        if self.source.startswith("rot6d"):
            first = values[:, :3] / self._check_unit(np.linalg.norm(values[:, :3], axis=1), "axis")
            third = np.cross(first, values[:, 3:])
            third /= self._check_unit(np.linalg.norm(third, axis=1), "pair of axes")
            axes = [first, np.cross(third, first), third]
            return Rotations.from_matrix(np.stack(axes, axis=2 if self.source == "rot6d" else 1))
        if not self.degrees and np.abs(values).max() > 4 * np.pi:
            raise RobodataError(
                f"its angles reach {np.abs(values).max():.4g}, over two turns in radians. If they "
                "are degrees, set `degrees: true`; else check `dimensions`."
            )
        if self.source == "axis_angle":
            return Rotations.from_rotvec(values, degrees=self.degrees)
        return Rotations.from_euler(_scipy_axes(self.source), values, degrees=self.degrees)

    def _write(self, rotations: Any) -> Floats:
        from robodata_pipeline.transforms import continuity

        if self.to.startswith("quat"):
            order = [0, 1, 2, 3] if self.to == "quat_wxyz" else [1, 2, 3, 0]
            return continuity.quaternions(rotations)[:, order]
        if self.to.startswith("rot6d"):
            matrices = rotations.as_matrix()
            rows = matrices.transpose(0, 2, 1) if self.to == "rot6d" else matrices
            return np.asarray(rows[:, :2].reshape(-1, 6))
        if self.to == "axis_angle":
            angles = continuity.rotation_vectors(rotations)
        else:
            angles = continuity.euler_angles(rotations, _scipy_axes(self.to))
        return np.degrees(angles) if self.degrees else angles

    def _check_unit(self, lengths: Floats, what: str) -> Floats:
        step = int(np.abs(lengths - 1).argmax())
        if abs(lengths[step] - 1) > UNIT_TOLERANCE:
            raise RobodataError(
                f"the {what} of step {step} has the length {lengths[step]:.3g}, not 1, so it is "
                f"no {self.source}. Check `dimensions` and `from`."
            )
        return lengths[:, None]


def _scipy_axes(form: str) -> str:
    return form[-3:].upper() if "intrinsic" in form else form[-3:]
