"""Checks the rotations in a relative action, by the dimensions' names and by their values."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np
import yaml

from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.core.quantities import named_grippers
from robodata_pipeline.core.rotations import ROTATION_FORMS, rotation_fault
from robodata_pipeline.core.source import SourceIndex, Vector
from robodata_pipeline.format.manifest import ActionForm
from robodata_pipeline.stats.blocks import Block, Feature

# Words that show a rotation but not the order of its values, each with the usual order.
_USUAL_FORMS = {
    r"(?<![a-z])quat": "quat_xyzw",
    r"rot(ation)?.?6d|6d.?rot|ortho6d|eef.9d": "rot6d_rows",
}


class _NamedRotation(NamedTuple):
    dimensions: list[int]
    form: str
    is_certain: bool  # whether the names also show the order of its values


def check_none_subtracted(action: Vector, width: int, subtracted: Sequence[int]) -> None:
    """Raises if the relative form would subtract what names show to be a quaternion or 6-D."""
    named = [found for found in _named_rotations(action, width) if {*found[0]} & {*subtracted}]
    if not named:
        return
    turning = [at for found in named for at in found.dimensions]
    free = set(subtracted) - {*turning, *named_grippers(action, width)}
    poses: list[dict[str, Any]] = []
    for rotation, form, _ in named:
        before = [*range(rotation[0] - 3, rotation[0])]
        position = {"position": before} if free.issuperset(before) else {}
        poses.append({**position, "rotation": rotation, "form": form})
    posed = {*turning, *(at for pose in poses for at in pose.get("position", ()))}
    others = [at for at in subtracted if at not in posed]
    entry = {"kind": "relative", "poses": poses} | ({"dimensions": others} if others else {})
    text = yaml.safe_dump(entry, default_flow_style=True, sort_keys=False, width=10_000).strip()
    doubt = "" if all(found.is_certain for found in named) else " and the order that `form` says"
    raise RobodataError(
        f"the action's dimensions {some_of(turning)} hold a rotation, going by their names, and "
        f"the difference of two is no rotation. Compose it as a pose (or pass --poses). Check "
        f"the position{doubt} in this:\n  action_form: {text}"
    )


def check_pose_names(source: SourceIndex, form: ActionForm, widths: tuple[int, int]) -> None:
    """Raises if a pose is declared in another form of rotation than its dimensions' names show."""
    for what, vector, width in zip(
        ("state", "action"), (source.state, source.action), widths, strict=True
    ):
        for pose, found in product(form.poses, _named_rotations(vector, width)):
            listed = pose.state_rotation if what == "state" else pose.rotation
            declared = dict(zip(listed, ROTATION_FORMS[pose.form], strict=True))
            shown = dict(zip(found.dimensions, ROTATION_FORMS[found.form], strict=True))
            fits = declared == shown if found.is_certain else declared.keys() == shown.keys()
            if declared.keys() & shown.keys() and not fits:
                raise RobodataError(
                    f"a pose reads the {what}'s dimensions {listed} as {pose.form}, but the names "
                    f"show {found.form} in {found.dimensions}. Mend its `form`, `rotation` or "
                    "`state_rotation`. If the names are wrong, add `force: true` to `action_form`."
                )


def check_pose_values(form: ActionForm, blocks: Sequence[Block], names: Sequence[str]) -> None:
    """Raises if a recorded state or action holds no valid rotation where a pose should have one.

    `names` are those of the episodes in `blocks`, in order.
    """
    first = 0
    for block in blocks:
        for pose in form.poses:
            places: dict[Feature, list[int]] = {
                "action": pose.rotation,
                "state": pose.state_rotation,
            }
            for feature, dimensions in places.items():
                values = block.columns(feature, dimensions)
                if fault := rotation_fault(values, pose.form, pose.degrees):
                    episode = int(np.searchsorted(np.cumsum(block.lengths), fault[0], "right"))
                    raise RobodataError(
                        f"{names[first + episode]}, step {fault[0] - block.lengths[:episode].sum()}"
                        f", {feature} dimensions {dimensions}: {fault[1]}. Check the pose's `form`"
                        ", `rotation` and `state_rotation`, or leave the episode out."
                    )
        first += len(block.lengths)


def _named_rotations(vector: Vector, width: int) -> list[_NamedRotation]:
    """Finds the quaternions and 6-D rotations that a state's or action's names or groups show."""
    names = [name.lower() for name in vector.names_for(width)]
    found = {rotation.dimensions[0]: rotation for rotation in _spelt_out(names)}
    runs = [(group.lower(), [*range(width)[slice(*at)]]) for group, at in vector.groups.items()]
    stems = groupby(range(len(names)), lambda at: re.sub(r"\W*\d+\W*$", "", names[at]))
    runs += [(stem, [*run]) for stem, run in stems]
    for (label, run), (words, form) in product(runs, _USUAL_FORMS.items()):
        count = len(ROTATION_FORMS[form])
        if re.search(words, label) and len(run) in (count, 3 + count):  # a position may lead
            found.setdefault(run[-count], _NamedRotation(run[-count:], form, False))
    return sorted(found.values())


def _spelt_out(names: Sequence[str]) -> Iterator[_NamedRotation]:
    """Yields the rotations whose values are named one by one, such as "quat_w" or "left_r11"."""
    for start, (form, usual) in product(range(len(names)), ROTATION_FORMS.items()):
        ends = [name.removeprefix("q") for name in usual]
        stem, stop = names[start].removesuffix(ends[0]), start + len(ends)
        # Without a stem, "x, y, z, w" may be a position and a gripper's width, or Fanuc's roll.
        is_possible = form.startswith("rot6d") or (form.startswith("quat") and stem)
        if is_possible and list(names[start:stop]) == [stem + end for end in ends]:
            yield _NamedRotation([*range(start, stop)], form, True)
