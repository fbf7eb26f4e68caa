"""Which of a source's images become cameras, in what order, and why the others do not."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import BadEpisode, RobodataError, did_you_mean, some_of
from robodata_pipeline.core.source import Camera
from robodata_pipeline.sources.image_arrays import (
    AS_STORED,
    Levels,
    Span,
    black_and_white,
    channels_last,
    span_of,
)


class Unfit(NamedTuple):
    """Why some images are no camera."""

    reason: str  # follows their key
    can_be_chosen: bool = False
    is_depth: bool = False  # whether `depth` can take them in


DEPTH = Unfit("holds depth", is_depth=True)
NO_FILES = Unfit("is declared but has no files")
_CENTRED = Unfit("has lost its colours by having each frame's mean taken off", can_be_chosen=True)

_FRAMES_SAMPLED, _FEWEST_OF_AN_EPISODE = 128, 3

# Such maps are often stored as ordinary images, with only their names to show for it.
_NO_COLOUR = {
    "depth": re.compile("depth|disparity"),
    "a segmentation": re.compile("segmentation|(?<![a-z])(seg|masks?)(?![a-z])"),
    "surface normals": re.compile(
        r"(?<![a-z])normals(?![a-z])|(^|[./]|surface_)normal$|normal_?map"
    ),
}
_GREY = re.compile("gr[ae]y|mono|rgb|colou?r")


class CameraChoice(NamedTuple):
    cameras: tuple[Camera, ...]
    left_out: dict[str, str]  # each with the reason
    warnings: list[str]

    @property
    def keys(self) -> list[str]:
        return [camera.key for camera in self.cameras]


def choose_cameras(
    chosen: Sequence[str | None] | None,
    found: Mapping[str, Unfit | None],
    camera: Callable[[str], Camera] = Camera,
    depth: Sequence[str] = (),
) -> CameraChoice:
    """`found` holds the key of everything in the source that is like an image.

    `chosen` and `depth` are the entry's `cameras` and `depth`. An empty slot makes no camera.
    """
    keys = _distinct([_find_depth(name, found) for name in depth], "`depth`")
    others = {key: why for key, why in found.items() if key not in keys}
    for name in filter(None, chosen or ()):
        if not cameras_named(name, others) and (taken := cameras_named(name, keys)):
            raise RobodataError(f"'{taken[0]}' is among `depth`. Take it out of `cameras`.")
    colour = _choose_colour(chosen, others, camera)
    cameras = (replace(camera(key), is_depth=True) for key in keys)
    return colour._replace(cameras=(*colour.cameras, *cameras))


def depth_among(keys: Collection[str], depth: Sequence[str]) -> set[str]:
    """For a source that cannot tell depth from colour: the keys that the entry's `depth` names."""
    named_so = [key for key in keys if _NO_COLOUR["depth"].search(key.lower())]
    return {
        key for name in depth for key in cameras_named(name, named_so) or cameras_named(name, keys)
    }


def _find_depth(name: str, found: Mapping[str, Unfit | None]) -> str:
    deep = [key for key, why in found.items() if why and why.is_depth]
    offer = f"Its depth is: {', '.join(deep)}." if deep else "It has no depth that can be read."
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
    unfit = {key: why for key, known in found.items() if (why := known or _by_name(key))}
    if chosen is not None:
        never = {key for key, why in unfit.items() if not why.can_be_chosen}
        keys = [find_camera(name, found, "`cameras`", never) for name in chosen if name is not None]
        for key in _distinct(keys, "`cameras`"):
            if key in unfit and not unfit[key].can_be_chosen:
                remedy = "Move it to `depth`" if unfit[key].is_depth else "Take it out of `cameras`"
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
    warnings = [
        f"'{key}' {why.reason}, so it is left out"
        + f"; `{'depth' if why.is_depth else 'cameras'}` can take it in"
        * (why.can_be_chosen or why.is_depth)
        for key, why in unfit.items()
    ]
    left_out = {key: why.reason for key, why in unfit.items()}
    return CameraChoice(_default_order(usable), left_out, warnings)


class Sampled(Protocol):
    def span(self, root: Path, frames: int) -> Span | None:
        """Of so many frames of one episode. None for uint8, whose range is known."""


def choose_with_levels(
    chosen: Sequence[str | None] | None,
    found: Mapping[str, Unfit | None],
    root: Path,
    sampled: Callable[[str], Sequence[Sampled]],
    camera: Callable[[str], Camera] = Camera,
    depth: Sequence[str] = (),
) -> tuple[CameraChoice, dict[str, Levels]]:
    """As `choose_cameras`, with one range of pixels for each camera, from some of its episodes."""
    judged, levels = dict(found), {}
    for one in choose_cameras(chosen, found, camera, depth).cameras:
        key = one.key
        if one.is_depth:
            levels[key] = AS_STORED
            continue
        streams, spans = sampled(key), []
        for stream in streams:
            frames = max(_FRAMES_SAMPLED // len(streams), _FEWEST_OF_AN_EPISODE)
            with suppress(BadEpisode):  # reading that episode will say why
                spans += [span] if (span := stream.span(root, frames)) else []
        if spans:
            judged[key] = why = _judge_range(spans) or found[key]
            if not why or why.can_be_chosen:
                levels[key] = black_and_white(spans)
    return choose_cameras(chosen, judged, camera, depth), levels


def is_named_like_colour(key: str) -> bool:
    return _by_name(key) is None


def _by_name(key: str) -> Unfit | None:
    for what, pattern in _NO_COLOUR.items():
        if pattern.search(key.lower()):
            return Unfit(f"is named like {what}, not colour", can_be_chosen=True)
    return None


def _default_order(cameras: Sequence[Camera]) -> tuple[Camera, ...]:
    """The first camera that is off the arm, the first that is on it, then the rest."""
    if len(cameras) > limits.CAMERAS:
        raise RobodataError(
            f"it has {len(cameras)} cameras. Choose up to {limits.CAMERAS} with `cameras`."
        )
    off = [camera for camera in cameras if not camera.is_on_arm]
    on = [camera for camera in cameras if camera.is_on_arm]
    return tuple(dict.fromkeys([*off[:1], *on[:1], *cameras]))


def judge_arrays(key: str, frames: Sequence[NDArray[Any]]) -> Unfit | None:
    """From a few of one episode's frames."""
    if why := judge_shape(key, frames[0]):
        return why
    # Dark frames prove nothing about the range, so each episode has the last word on those.
    return _judge_range([span]) if (span := span_of(frames)).low < 0 else None


def judge_shape(key: str, frame: NDArray[Any]) -> Unfit | None:
    try:
        frame = channels_last(frame)
    except BadEpisode as fault:
        return Unfit(str(fault))
    is_grey = _GREY.search(key.lower()) and not _NO_COLOUR["depth"].search(key.lower())
    if frame.dtype != np.uint8 and frame.shape[2] == 1 and not is_grey:
        reason = f"has one channel of {frame.dtype}, like depth"
        return Unfit(reason, can_be_chosen=True, is_depth=frame.itemsize > 1)
    return None


def _judge_range(spans: Sequence[Span]) -> Unfit | None:
    try:
        black_and_white(spans)
    except BadEpisode as fault:
        return Unfit(str(fault))
    return _CENTRED if 2 * sum(span.is_centred for span in spans) > len(spans) else None


def judge_encoded(image: bytes | memoryview | None) -> Unfit | None:
    """One damaged image spoils only its episode, so only depth rules the camera out."""
    from robodata_pipeline.media.pixels import is_depth

    try:
        return DEPTH if image and is_depth(image) else None
    except BadEpisode:
        return None


def is_encoded_image(content: bytes | memoryview) -> bool:
    signatures = rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0"
    return bool(re.match(signatures, content, re.DOTALL))


def cameras_named(name: str, keys: Iterable[str]) -> list[str]:
    """The keys that `name` stands for: itself, else those that end in it, else those with it."""
    keys, escaped = list(keys), re.escape(name.strip())
    for pattern in (f"^{escaped}$", f"(?i)(^|[./ ]){escaped}$", f"(?i)(^|[./ ]){escaped}[./ ]"):
        if found := [key for key in keys if re.search(pattern, key)]:
            return found
    return []


def find_camera(
    name: str, keys: Collection[str], setting: str, unlikely: Collection[str] = ()
) -> str:
    """The `unlikely` keys give way to others that fit as well."""
    found = cameras_named(name, keys)
    found = [key for key in found if key not in unlikely] or found
    found = [key for key in found if not _by_name(key)] or found
    if len(found) == 1:
        return found[0]
    if found:
        raise RobodataError(f"{setting} names '{name}', which fits {some_of(found)}. Give one.")
    raise RobodataError(
        f"{setting} names '{name}', which the source lacks.{did_you_mean(name, keys)} "
        f"Its cameras are: {', '.join(keys) or 'none'}."
    )
