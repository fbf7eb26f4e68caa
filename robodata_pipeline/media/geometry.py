"""Works out which part of a frame is kept, and where it lies on a padded canvas."""

from typing import Any, NamedTuple

from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import BadEpisode

Size = tuple[int, int]  # height, width
Crop = tuple[int, int, int, int]  # top, left, height, width


class Compressed(NamedTuple):
    """A camera frame encoded for JPEG shards: as a JPEG, or as a PNG if it is depth.

    For a dataset without such shards, a hash of the source's frame takes the image's place.
    """

    content: bytes | memoryview
    height: int
    width: int
    subsampling: int = 0  # 444 or 420 for a JPEG that was encoded here; 0 for a copy, or a PNG
    source: Any = None  # the frame that it was made of

    @property
    def check(self) -> int:
        return xxh3_64_intdigest(self.content)


class CanvasArea(NamedTuple):
    """The rectangle that a scaled frame takes on a padded canvas."""

    top: int
    left: int
    height: int
    width: int


def fit(frame: Size, canvas: Size) -> CanvasArea:
    """Returns where a frame lies on a canvas when it is scaled to fit and centred.

    It rounds as openpi's `resize_with_pad` does.
    """
    ratio = max(frame[0] / canvas[0], frame[1] / canvas[1])
    height, width = (max(1, int(side / ratio)) for side in frame)
    return CanvasArea((canvas[0] - height) // 2, (canvas[1] - width) // 2, height, width)


def cropped(pixels: NDArray[Any], crop: Crop | None) -> NDArray[Any]:
    if crop is None:
        return pixels
    top, left, height, width = crop
    return pixels[top : top + height, left : left + width]


def scaled_crop(crop: Crop, meant_for: Size, frame: Size) -> Crop | None:
    """Scales a crop to frames of another resolution. Returns None if their shape differs."""
    down, across = frame[0] / meant_for[0], frame[1] / meant_for[1]
    if abs(down / across - 1) > 0.01:  # 848x480 passes for 16:9
        return None
    top, left = int(crop[0] * down), int(crop[1] * across)
    bottom, right = round((crop[0] + crop[2]) * down), round((crop[1] + crop[3]) * across)
    return top, left, max(bottom - top, 1), max(right - left, 1)


def check_size(height: int, width: int) -> None:
    """Raises BadEpisode if an image is larger than the limit."""
    if max(height, width) > limits.IMAGE_SIDE:
        raise BadEpisode(f"is {width}x{height} pixels; the limit is {limits.IMAGE_SIDE} a side")
