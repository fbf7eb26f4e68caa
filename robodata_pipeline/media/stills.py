"""Encodes still images as JPEG. A JPEG of the right size is not touched."""

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from robodata_pipeline.media.geometry import Compressed, Size
from robodata_pipeline.media.pixels import Encoded, Still, decode_jpeg, jpeg_size, to_pixels

_JPEG_END = b"\xff\xd9"


class StillEncoder:
    """Scales and pads still images to one size, and encodes them as JPEG."""

    def __init__(self, size: Size | None, quality: int) -> None:
        self._size = size
        self._quality = quality

    def encode(self, image: Still, trusted: bool = False) -> Compressed:
        """Returns an image as a JPEG of the output size, without re-encoding one that already is.

        Such a JPEG is only checked for damage.
        """
        if (
            not isinstance(image, np.ndarray)
            and (size := jpeg_size(image))
            and self._size in (None, size)
        ):
            check_jpeg(image, size, trusted)
            return Compressed(image, *size)
        pixels = to_pixels(image, self._size)
        return to_jpeg(pixels, self._quality, 444)


def check_jpeg(jpeg: Encoded, size: Size, trusted: bool) -> None:
    """Raises BadEpisode if a JPEG is damaged. With `trusted`, having its end marker is enough."""
    if not trusted or jpeg[-2:] != _JPEG_END:
        decode_jpeg(jpeg, size, "GRAY", shrink=8)  # the cheapest way to read all of it


def to_jpeg(pixels: NDArray[np.uint8], quality: int, subsampling: int) -> Compressed:
    """Encodes RGB pixels [H, W, 3] as a JPEG. `subsampling` is 444 or 420."""
    jpeg = simplejpeg.encode_jpeg(pixels, quality, colorsubsampling=str(subsampling), fastdct=False)
    return Compressed(jpeg, pixels.shape[0], pixels.shape[1], subsampling)
