"""Applies an entry's settings to the cameras that a format has found."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from robodata_pipeline.config.cameras import CameraSettings
from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.cameras import Camera
from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.core.source import SourceIndex
from robodata_pipeline.sources.cameras import judge_name
from robodata_pipeline.sources.resolver.cameras import find_camera
from robodata_pipeline.sources.resolver.members import Member

# The words of a key that say what kind of image it is, and not which camera took it.
_KINDS = re.compile(
    "observations?|obs|images?|imgs?|rgbd?|colou?r|depths?|maps?|raw|rect|aligned|to|registered"
    "|compressed(depth)?|distance|plane|with"
)
_GEOMETRY = {"orientation", "crop"}


def with_settings(source: SourceIndex, config: DatasetConfig) -> SourceIndex:
    """Returns a source with datasets.yaml's image settings, such as crops, on its cameras.

    A camera's own setting outranks the dataset's, which outranks the format's. Depth is turned and
    cropped like the colour camera that it belongs to, unless it has a setting of its own.
    """
    if config.depth and not any(camera.is_depth for camera in source.cameras):
        raise RobodataError(f"no depth can be read from this {source.format}. Take `depth` out.")
    own, shared = _own_settings(source, config), _given(config)
    depth = {camera.key for camera in source.cameras if camera.is_depth}
    left_out = (key for key in source.left_out if not judge_name(key))
    colour = [*(camera.key for camera in source.cameras if not camera.is_depth), *left_out]

    def configured(camera: Camera) -> Camera:
        given = own.get(camera.key, {})
        for key in {"swap_red_blue" if camera.is_depth else "depth_unit"}.intersection(given):
            kind = "depth" if camera.is_depth else "not among `depth`"
            raise RobodataError(
                f"`image.cameras` gives `{key}` to '{camera.key}', which is {kind}."
            )
        if not camera.is_depth:
            return replace(camera, **shared | given)
        partner = colour_camera_of(camera.key, colour)
        if partner is None and camera.key not in own:
            _check_none_is_shaped(camera.key, {key: own[key] for key in own.keys() - depth})
        followed = {
            key: value for key, value in own.get(partner or "", {}).items() if key in _GEOMETRY
        }
        crop_of = partner if "crop" in followed and "crop" not in given else None
        return replace(
            replace(camera, **shared | followed | given), swap_red_blue=False, crop_of=crop_of
        )

    return replace(source, cameras=tuple(map(configured, source.cameras)))


def corrections_for(
    member: Member, own: Sequence[Camera], slots: Sequence[Camera]
) -> list[Camera | None]:
    """Returns the rotation and red-blue swap that make one source's cameras match the dataset's.

    They are applied before the settings of the datasets.yaml entry. `own` are the source's cameras,
    and `slots` the dataset's cameras that they become. None stands for no change.
    """
    swap, orientation = (member.settings.get(key) for key in ("swap_red_blue", "orientation"))
    corrections = []
    for camera, slot in zip(own, slots, strict=False):
        is_turned = orientation not in (None, slot.orientation)
        if is_turned and slot.orientation != "upright":
            raise RobodataError(
                f"{member.name} and the entry each set another `orientation`. Set it only under "
                "`sources`."
            )
        is_swapped = not camera.is_depth and swap not in (None, slot.swap_red_blue)
        # The entry's own orientation is meant for frames as they are stored.
        unturned = "upright" if slot.orientation == "upright" else "stored"
        turn = str(orientation) if is_turned else unturned
        correction = replace(camera, orientation=turn, swap_red_blue=is_swapped)
        corrections.append(correction if is_turned or is_swapped else None)
    return corrections


def keys_by_slot(source: SourceIndex, config: DatasetConfig) -> dict[str, list[str | None]]:
    """Returns a dataset's colour and depth camera keys in order, under "cameras" and "depth".

    None stands where the `cameras` setting leaves a position empty with `null`.
    """
    colour: list[str | None] = [camera.key for camera in source.cameras if not camera.is_depth]
    for at in (at for at, name in enumerate(config.cameras or ()) if name is None):
        colour.insert(at, None)
    depth: list[str | None] = [camera.key for camera in source.cameras if camera.is_depth]
    return {"cameras": colour, "depth": depth}


def colour_camera_of(depth: str, colour: Sequence[str]) -> str | None:
    """Returns the colour camera that a depth key belongs to, as "wrist_image" for "wrist_depth"."""
    alike = [key for key in colour if _words(key) == _words(depth)] or colour
    return alike[0] if len(alike) == 1 else None


def check_colours_known(source: SourceIndex) -> None:
    """Raises RobodataError if the user has yet to say whether red and blue are swapped."""
    if any(camera.swap_red_blue is None for camera in source.cameras):
        raise RobodataError(
            f"some {source.format} recorders store JPEGs with red and blue swapped, others do not, "
            "and no file says which. `robodata add` on its path draws both readings. Then set "
            "`swap_red_blue` to true or false (or --swap-red-blue true)."
        )


def _own_settings(source: SourceIndex, config: DatasetConfig) -> dict[str, dict[str, Any]]:
    keys = [*(camera.key for camera in source.cameras), *source.left_out]
    unlikely = {*source.left_out, *(camera.key for camera in source.cameras if camera.is_depth)}
    own: dict[str, dict[str, Any]] = {}
    for name, settings in config.image.cameras.items() if source.cameras else ():
        key = find_camera(name, keys, "`image.cameras`", unlikely)
        if own.setdefault(key, _given(settings)) != _given(settings):
            raise RobodataError(f"`image.cameras` names '{key}' twice. Keep one.")
    return own


def _given(settings: CameraSettings | DatasetConfig) -> dict[str, Any]:
    return settings.model_dump(include=set(CameraSettings.model_fields), exclude_none=True)


def _words(key: str) -> set[str]:
    return {
        word for word in re.findall(r"[^\W\d_]+|\d+", key.lower()) if not _KINDS.fullmatch(word)
    }


def _check_none_is_shaped(depth: str, own: Mapping[str, Mapping[str, Any]]) -> None:
    if shaped := sorted(key for key, given in own.items() if _GEOMETRY.intersection(given)):
        raise RobodataError(
            f"{some_of(shaped)} is cropped or turned, and the name of '{depth}' does not say which "
            "camera it belongs to. Give it settings of its own under `image.cameras`, or `{}` for "
            "none."
        )
