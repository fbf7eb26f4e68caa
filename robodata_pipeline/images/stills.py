"""A still image, encoded or raw, to JPEG. A JPEG of the right size is not touched."""

import numpy as np
import simplejpeg

from robodata_pipeline.errors import BadEpisode
from robodata_pipeline.geometry import Jpeg, Size, check_size
from robodata_pipeline.pixels import UNDECODABLE, Still, to_pixels

_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"


class StillEncoder:
    def __init__(self, size: Size | None, quality: int) -> None:
        self._size = size
        self._quality = quality

    def encode(self, image: Still) -> Jpeg:
        if not isinstance(image, np.ndarray) and image[:2] == _JPEG_START:
            try:
                height, width, colours, _ = simplejpeg.decode_jpeg_header(image, strict=False)
                check_size(height, width)
                if self._size in (None, (height, width)) and colours not in ("CMYK", "YCCK"):
                    if image[-2:] != _JPEG_END:  # cut short, or merely padded: decoding tells
                        simplejpeg.decode_jpeg(image)
                    return Jpeg(image, height, width)
            except ValueError:
                raise BadEpisode(UNDECODABLE) from None
        pixels = to_pixels(image, self._size)
        jpeg = simplejpeg.encode_jpeg(pixels, self._quality, colorsubsampling="444", fastdct=False)
        return Jpeg(jpeg, *pixels.shape[:2])
