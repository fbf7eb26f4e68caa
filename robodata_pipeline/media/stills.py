"""Encodes still images as JPEG. A JPEG of the right size is not touched."""

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from robodata_pipeline.media.geometry import Compressed, Size
from robodata_pipeline.media.pixels import Still, decode_jpeg, jpeg_size, to_pixels

_JPEG_END = b"\xff\xd9"


class StillEncoder:
    """Scales and pads still images to one size, and encodes them as JPEG."""

    def __init__(self, size: Size | None, quality: int) -> None:
        self._size = size
        self._quality = quality

    def encode(self, image: Still, trusted: bool = False) -> Compressed:
        """Returns an image as a JPEG of the output size, without re-encoding one that already is.

        Such a JPEG is checked for damage: in full, or only at its start and end if it is `trusted`.
        """
        if (
            not isinstance(image, np.ndarray)
            and (size := jpeg_size(image))
            and self._size in (None, size)
        ):
            if not trusted or image[-2:] != _JPEG_END:
                decode_jpeg(image, size, "GRAY", shrink=8)  # the cheapest way to read all of it
            return Compressed(image, *size)
        pixels = to_pixels(image, self._size)
        return to_jpeg(pixels, self._quality, 444)


def to_jpeg(pixels: NDArray[np.uint8], quality: int, subsampling: int) -> Compressed:
    """Encodes RGB pixels [H, W, 3] as a JPEG. `subsampling` is 444 or 420."""
    jpeg = simplejpeg.encode_jpeg(pixels, quality, colorsubsampling=str(subsampling), fastdct=False)
    return Compressed(jpeg, pixels.shape[0], pixels.shape[1], subsampling)
