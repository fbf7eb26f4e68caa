"""Chooses which of a source's images become cameras, in what order, and why the others do not."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core import limits
from robodata_pipeline.core.cameras import Camera
from robodata_pipeline.core.errors import BadEpisode, RobodataError, did_you_mean, some_of
from robodata_pipeline.sources.cameras import (
    DEPTH,
    NO_FILES,
    Sampled,
    Unfit,
    cameras_named,
    is_named_like_depth,
    judge_name,
    judge_range,
)
from robodata_pipeline.sources.description import FoundImages
from robodata_pipeline.sources.image_arrays import AS_STORED, Levels, PixelRange, black_and_white

_FRAMES_SAMPLED, _FEWEST_OF_AN_EPISODE = 128, 3


class CameraChoice(NamedTuple):
    """The cameras that a dataset takes from its source, and the images that it leaves out."""

    cameras: tuple[Camera, ...]
    left_out: dict[str, str]  # each with the reason
    warnings: list[str]
    names: Mapping[str, str] = {}  # our own, by key, where `cameras` gives some

    def renamed(self) -> tuple[Camera, ...]:
        """Returns the cameras, each key replaced by any name that the `cameras` setting gives."""
        return tuple(
            replace(camera, key=name, on_arm=camera.is_on_arm or None, is_renamed=True)
            if (name := self.names.get(camera.key))
            else camera
            for camera in self.cameras
        )


def choose_cameras(
    config: DatasetConfig, images: Mapping[str, FoundImages], root: Path
) -> tuple[CameraChoice, dict[str, Levels]]:
    """Returns the cameras to use, and the pixel values that mean black and white in each.

    Only the chosen cameras' pixels are sampled. The samples may show that a camera is unusable, so
    the choice is made again afterwards.
    """

    def camera(key: str) -> Camera:
        return make() if (make := images[key].camera) else Camera(key)

    depth = _depth_among([key for key in images if images[key].may_be_depth], config.depth)
    judged = {key: DEPTH if key in depth else found.unfit for key, found in images.items()}
    keys = _keys_of(config.cameras, judged) if isinstance(config.cameras, dict) else {}
    wanted = list(keys.values()) if isinstance(config.cameras, dict) else config.cameras
    levels = {}
    for chosen in _choose(wanted, config.depth, judged, camera).cameras:
        key = chosen.key
        if chosen.is_depth:
            levels[key] = AS_STORED
        elif spans := _measure(images[key].samples(), root):
            judged[key] = why = judge_range(spans) or judged[key]
            if not why or why.can_be_chosen:
                levels[key] = black_and_white(spans)
    choice = _choose(wanted, config.depth, judged, camera)
    return choice._replace(names={key: name for name, key in keys.items()}), levels


def _keys_of(
    slots: Mapping[str, Sequence[str | None]], found: Mapping[str, Unfit | None]
) -> dict[str, str]:
    """Maps each camera name in the `cameras` setting to the matching key in one source.

    A camera that the source lacks is left out. If the source also has an unmatched camera, that is
    most likely the same one under another name, so RobodataError is raised.
    """
    unfit = {key for key, why in found.items() if why or judge_name(key)}
    keys = {}
    for name, choices in slots.items():
        if choice := next((key for key in choices if key and cameras_named(key, found)), None):
            keys[name] = find_camera(choice, found, "`cameras`", unfit)
    spare = [key for key in found if key not in unfit and key not in keys.values()]
    for name, choices in slots.items():
        if spare and name not in keys and None not in choices:
            raise RobodataError(
                f"it has no camera {' or '.join(map(repr, choices))}, but {some_of(spare)}. If "
                f"that is '{name}', add its key, as in `cameras: {{{name}: [{choices[0]}, "
                f"{spare[0]}]}}`. Or add `null` there, to leave '{name}' empty."
            )
    return keys


def _measure(streams: Sequence[Sampled], root: Path) -> list[PixelRange]:
    """Measures the pixel range in a few frames of a camera, for each sample that can be read."""
    spans = []
    for stream in streams:
        frames = max(_FRAMES_SAMPLED // len(streams), _FEWEST_OF_AN_EPISODE)
        with suppress(BadEpisode):  # reading that episode will say why
            if span := stream.span(root, frames):
                spans.append(span)
    return spans


def _choose(
    chosen: Sequence[str | None] | None,
    depth: Sequence[str],
    found: Mapping[str, Unfit | None],
    camera: Callable[[str], Camera],
) -> CameraChoice:
    """Chooses a dataset's colour cameras and then its depth cameras, skipping empty slots."""
    keys = _distinct([_find_depth(name, found) for name in depth], "`depth`")
    others = {key: why for key, why in found.items() if key not in keys}
    for name in filter(None, chosen or ()):
        if not cameras_named(name, others) and (taken := cameras_named(name, keys)):
            raise RobodataError(f"'{taken[0]}' is among `depth`. Take it out of `cameras`.")
    colour = _choose_colour(chosen, others, camera)
    cameras = (replace(camera(key), is_depth=True) for key in keys)
    return colour._replace(cameras=(*colour.cameras, *cameras))


def _depth_among(keys: Collection[str], depth: Sequence[str]) -> set[str]:
    """Returns those image keys that the user marks as depth, by `depth` in datasets.yaml."""
    named_so = [key for key in keys if is_named_like_depth(key)]
    return {
        key for name in depth for key in cameras_named(name, named_so) or cameras_named(name, keys)
    }


def _find_depth(name: str, found: Mapping[str, Unfit | None]) -> str:
    """Returns the one image key that a name under `depth` in datasets.yaml stands for."""
    deep = [key for key, why in found.items() if why and why.is_depth]
    offer = (
        f"Its depth is: {', '.join(deep)}." if deep else "No depth can be read. Take `depth` out."
    )
    if len(keys := cameras_named(name, deep)) == 1:
        return keys[0]
    if keys:
        raise RobodataError(f"`depth` names '{name}', which fits {some_of(keys)}. Give one.")
    if keys := cameras_named(name, found):
        why = found[keys[0]] or Unfit("holds colour or 8-bit images, not distances")
        raise RobodataError(f"`depth` names '{keys[0]}', which {why.reason}. {offer}")
    hint = did_you_mean(name, deep)
    raise RobodataError(f"`depth` names '{name}', which the source lacks.{hint} {offer}")


def _distinct(keys: list[str], setting: str) -> list[str]:
    for key in (key for key in keys if keys.count(key) > 1):
        raise RobodataError(f"{setting} names '{key}' twice. Keep one.")
    return keys


def _choose_colour(
    chosen: Sequence[str | None] | None,
    found: Mapping[str, Unfit | None],
    camera: Callable[[str], Camera],
) -> CameraChoice:
    """Returns the colour cameras that datasets.yaml names or, if it names none, all usable ones."""
    unfit = {key: why for key, known in found.items() if (why := known or judge_name(key))}
    if chosen is not None:
        never = {key for key, why in unfit.items() if not why.can_be_chosen}
        keys = [find_camera(name, found, "`cameras`", never) for name in chosen if name is not None]
        for key in _distinct(keys, "`cameras`"):
            if key in unfit and not unfit[key].can_be_chosen:
                remedy = "Move it to `depth`" if unfit[key].is_depth else "Take it out of `cameras`"
                if unfit[key] == NO_FILES:
                    remedy = "Fetch them, or take it out of `cameras`"
                raise RobodataError(f"'{key}' {unfit[key].reason}. {remedy}.")
        others = {
            key: unfit[key].reason if key in unfit else "is not among `cameras`"
            for key in found
            if key not in keys
        }
        return CameraChoice(tuple(map(camera, keys)), others, [])

    usable = [camera(key) for key in found if key not in unfit]
    if not usable and (absent := [key for key in unfit if unfit[key] == NO_FILES]):
        raise RobodataError(
            f"no camera has any file ({', '.join(absent)}). "
            "Fetch them, or set `cameras: []` (or --cameras '') to pack without images."
        )
    warnings = []
    for key, why in unfit.items():
        setting = "depth" if why.is_depth else "cameras"
        remedy = f"; `{setting}` can take it in" if why.can_be_chosen or why.is_depth else ""
        warnings.append(f"'{key}' {why.reason}, so it is left out{remedy}")
    left_out = {key: why.reason for key, why in unfit.items()}
    return CameraChoice(default_order(usable), left_out, warnings)


def default_order(cameras: Sequence[Camera]) -> tuple[Camera, ...]:
    """Puts cameras in the default order: an external one, then one on the arm, then the rest."""
    if len(cameras) > limits.CAMERAS:
        raise RobodataError(
            f"it has {len(cameras)} cameras. Choose up to {limits.CAMERAS} with `cameras`."
        )
    off = [camera for camera in cameras if not camera.is_on_arm]
    on = [camera for camera in cameras if camera.is_on_arm]
    return tuple(dict.fromkeys([*off[:1], *on[:1], *cameras]))


def find_camera(
    name: str, keys: Collection[str], setting: str, unlikely: Collection[str] = ()
) -> str:
    """Returns the one camera key that matches a name typed by the user, or raises RobodataError.

    Where several match, those in `unlikely` are passed over. `setting` is named in the error.
    """
    found = cameras_named(name, keys)
    found = [key for key in found if key not in unlikely] or found
    found = [key for key in found if not judge_name(key)] or found
    if len(found) == 1:
        return found[0]
    if found:
        raise RobodataError(f"{setting} names '{name}', which fits {some_of(found)}. Give one.")
    raise RobodataError(
        f"{setting} names '{name}', which the source lacks.{did_you_mean(name, keys)} "
        f"Its cameras are: {', '.join(keys) or 'none'}."
    )
