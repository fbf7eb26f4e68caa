"""Judges whether a source's images can be a camera, by their name, shape and values."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.sources.image_arrays import (
    PixelRange,
    black_and_white,
    channels_last,
    span_of,
)


class Unfit(NamedTuple):
    """The reason why some images in a dataset cannot be used as a camera."""

    reason: str  # follows their key
    can_be_chosen: bool = False
    is_depth: bool = False  # whether `depth` can take them in


DEPTH = Unfit("holds depth", is_depth=True)
NO_FILES = Unfit("is declared but has no files")
_CENTRED = Unfit("has lost its colours by having each frame's mean taken off", can_be_chosen=True)

# Such maps are often stored as ordinary images, with only their names to show for it.
_NO_COLOUR = {
    "depth": re.compile("depth|disparity"),
    "a segmentation": re.compile("segmentation|(?<![a-z])(seg|masks?)(?![a-z])"),
    "surface normals": re.compile(
        r"(?<![a-z])normals(?![a-z])|(^|[./]|surface_)normal$|normal_?map"
    ),
}
_GREY = re.compile("gr[ae]y|mono|rgb|colou?r")


class Sampled(Protocol):
    """The interface of a camera's frames whose lowest and highest pixel values can be measured.

    That range shows which values stand for black and white, such as 0 and 1.
    """

    def span(self, root: Path, frames: int) -> PixelRange | None:
        """Returns the pixel range of a few of a camera's frames, or None if they are uint8."""


def is_named_like_depth(key: str) -> bool:
    return bool(_NO_COLOUR["depth"].search(key.lower()))


def judge_name(key: str) -> Unfit | None:
    """Says why images are no colour camera if their key suggests depth, segmentation or normals."""
    for what, pattern in _NO_COLOUR.items():
        if pattern.search(key.lower()):
            return Unfit(f"is named like {what}, not colour", can_be_chosen=True)
    return None


def judge_array(key: str, frame: NDArray[Any]) -> Unfit | None:
    """Says why an array is no colour image, if its shape, type or values show that."""
    if why := judge_shape(key, frame.shape, frame.dtype):
        return why
    # Dark frames prove nothing about the range, so each episode has the last word on those.
    return judge_range([span]) if (span := span_of([frame])).low < 0 else None


def judge_shape(key: str, shape: Sequence[int], dtype: DTypeLike) -> Unfit | None:
    """Says why a frame is no colour image, if its shape and type show that."""
    try:
        frame = channels_last(np.broadcast_to(np.zeros((), dtype), shape))
    except BadEpisode as fault:
        return Unfit(str(fault))
    is_grey = _GREY.search(key.lower()) and not is_named_like_depth(key)
    if frame.dtype != np.uint8 and frame.shape[2] == 1 and not is_grey:
        reason = f"has one channel of {frame.dtype}, like depth"
        return Unfit(reason, can_be_chosen=True, is_depth=frame.itemsize > 1)
    return None


def judge_range(spans: Sequence[PixelRange]) -> Unfit | None:
    """Says why images cannot be a colour camera, if the range of their pixel values shows that."""
    try:
        black_and_white(spans)
    except BadEpisode as fault:
        return Unfit(str(fault))
    return _CENTRED if 2 * sum(span.is_centred for span in spans) > len(spans) else None


def judge_encoded(image: bytes | memoryview | None) -> Unfit | None:
    """Says why an encoded image cannot be from a colour camera if it holds depth, or gives None.

    A damaged image gives None too, so that it spoils only its episode and not the whole camera.
    """
    from robodata_pipeline.media.pixels import is_depth

    try:
        return DEPTH if image and is_depth(image) else None
    except BadEpisode:
        return None


def is_encoded_image(content: bytes | memoryview) -> bool:
    signatures = rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0"
    return bool(re.match(signatures, content, re.DOTALL))


def cameras_named(name: str, keys: Iterable[str]) -> list[str]:
    """Returns the camera keys that match a name, as "observation.images.top" matches "top".

    Exact matches are preferred, then keys that end in the name, then keys that have it as a part.
    """
    keys, escaped = list(keys), re.escape(name.strip())
    for pattern in (f"^{escaped}$", f"(?i)(^|[./ ]){escaped}$", f"(?i)(^|[./ ]){escaped}[./ ]"):
        if found := [key for key in keys if re.search(pattern, key)]:
            return found
    return []
