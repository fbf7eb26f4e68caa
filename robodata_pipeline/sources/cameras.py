"""Which of a source's images become cameras, in what order, and why the others do not."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.config.dataset import CameraSettings, DatasetConfig
from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import BadEpisode, RobodataError, did_you_mean, some_of
from robodata_pipeline.core.source import Camera, SourceIndex
from robodata_pipeline.sources.image_arrays import (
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


DEPTH = Unfit("holds depth, which JPEG cannot")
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
    chosen: Sequence[str] | None,
    found: Mapping[str, Unfit | None],
    camera: Callable[[str], Camera] = Camera,
) -> CameraChoice:
    """`found` holds the key of everything in the source that is like an image."""
    unfit = {key: why for key, known in found.items() if (why := known or _by_name(key))}
    if chosen is not None:
        never = {key for key, why in unfit.items() if not why.can_be_chosen}
        keys = [find_camera(name, found, "`cameras`", never) for name in chosen]
        for key in keys:
            if key in unfit and not unfit[key].can_be_chosen:
                raise RobodataError(f"'{key}' {unfit[key].reason}. Take it out of `cameras`.")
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
        + "; `cameras` can take it in" * why.can_be_chosen
        for key, why in unfit.items()
    ]
    left_out = {key: why.reason for key, why in unfit.items()}
    return CameraChoice(_default_order(usable), left_out, warnings)


class Sampled(Protocol):
    def span(self, root: Path, frames: int) -> Span | None:
        """Of so many frames of one episode. None for uint8, whose range is known."""


def choose_with_levels(
    chosen: Sequence[str] | None,
    found: Mapping[str, Unfit | None],
    root: Path,
    sampled: Callable[[str], Sequence[Sampled]],
    camera: Callable[[str], Camera] = Camera,
) -> tuple[CameraChoice, dict[str, Levels]]:
    """As `choose_cameras`, with one range of pixels for each camera, from some of its episodes."""
    judged, levels = dict(found), {}
    for key in choose_cameras(chosen, found, camera).keys:
        streams, spans = sampled(key), []
        for stream in streams:
            frames = max(_FRAMES_SAMPLED // len(streams), _FEWEST_OF_AN_EPISODE)
            with suppress(BadEpisode):  # reading that episode will say why
                spans += [span] if (span := stream.span(root, frames)) else []
        if spans:
            judged[key] = why = _judge_range(spans) or found[key]
            if not why or why.can_be_chosen:
                levels[key] = black_and_white(spans)
    return choose_cameras(chosen, judged, camera), levels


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
    if frame.dtype != np.uint8 and frame.shape[2] == 1 and not _GREY.search(key.lower()):
        return Unfit(f"has one channel of {frame.dtype}, like depth", can_be_chosen=True)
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


def with_settings(source: SourceIndex, config: DatasetConfig) -> SourceIndex:
    """A camera's own setting outranks the dataset's, which outranks the format's."""
    keys = [*(camera.key for camera in source.cameras), *source.left_out]
    own: dict[str, CameraSettings] = {}
    for name, settings in config.image.cameras.items() if source.cameras else ():
        key = find_camera(name, keys, "`image.cameras`", source.left_out)
        if own.setdefault(key, settings) != settings:
            raise RobodataError(f"`image.cameras` names '{key}' twice. Keep one.")

    def configured(camera: Camera) -> Camera:
        for settings in (config, own.get(camera.key, config)):
            given = settings.model_dump(include=set(CameraSettings.model_fields), exclude_none=True)
            camera = replace(camera, **given)
        return camera

    return replace(source, cameras=tuple(map(configured, source.cameras)))


def check_colours_known(source: SourceIndex) -> None:
    if any(camera.swap_red_blue is None for camera in source.cameras):
        raise RobodataError(
            f"some {source.format} recorders store JPEGs with red and blue swapped, others do not, "
            "and no file says which. `robodata add` on its path draws both readings. Then set "
            "`swap_red_blue` to true or false (or --swap-red-blue true)."
        )
