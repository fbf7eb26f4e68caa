"""Where a frame lies on a padded canvas."""

from typing import NamedTuple

from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import BadEpisode

Size = tuple[int, int]  # height, width


class Jpeg(NamedTuple):
    content: bytes | memoryview
    height: int
    width: int


class Placement(NamedTuple):
    top: int
    left: int
    height: int
    width: int


def fit(frame: Size, canvas: Size) -> Placement:
    """Scaled to fit and centred, rounding as openpi's `resize_with_pad` does."""
    ratio = max(frame[0] / canvas[0], frame[1] / canvas[1])
    height, width = (max(1, int(side / ratio)) for side in frame)
    return Placement((canvas[0] - height) // 2, (canvas[1] - width) // 2, height, width)


def check_size(height: int, width: int) -> None:
    if max(height, width) > limits.IMAGE_SIDE:
        raise BadEpisode(f"is {width}x{height} pixels; the limit is {limits.IMAGE_SIDE} a side")
