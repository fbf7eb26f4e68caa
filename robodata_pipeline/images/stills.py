"""Encoded image to JPEG. A JPEG of the right size passes through untouched."""

import io

import numpy as np
import simplejpeg
from PIL import Image

from robodata_pipeline.errors import BadEpisode
from robodata_pipeline.images.geometry import Jpeg, Size, check_size, fit

_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
# Some of Pillow's other formats run outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")


class StillEncoder:
    def __init__(self, size: Size | None, quality: int) -> None:
        self._size = size
        self._quality = quality

    def encode(self, image: bytes | memoryview) -> Jpeg:
        try:
            if image[:2] == _JPEG_START:
                height, width, colours, _ = simplejpeg.decode_jpeg_header(image, strict=False)
                check_size(height, width)
                if self._size in (None, (height, width)) and colours not in ("CMYK", "YCCK"):
                    if image[-2:] != _JPEG_END:  # cut short, or merely padded: decoding tells
                        simplejpeg.decode_jpeg(image)
                    return Jpeg(image, height, width)
            return self._convert(image)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            raise BadEpisode("is truncated or undecodable") from None

    def _convert(self, encoded: bytes | memoryview) -> Jpeg:
        image = Image.open(io.BytesIO(encoded), formats=_FORMATS)
        source = image.height, image.width
        check_size(*source)
        if image.mode.startswith(("I", "F")):
            raise BadEpisode("has more than 8 bits a pixel, like a depth map, and JPEG cannot")
        size = self._size or source
        top, left, height, width = fit(source, size)
        # A JPEG decodes at a half, a quarter or an eighth of its size for a part of the cost.
        draft = image.draft("RGB", (width, height))
        scaled = image.convert("RGB").resize(
            (width, height), Image.Resampling.BILINEAR, box=draft[1] if draft else None
        )
        canvas = np.zeros((*size, 3), np.uint8)
        canvas[top : top + height, left : left + width] = np.asarray(scaled)
        return Jpeg(
            simplejpeg.encode_jpeg(canvas, self._quality, colorsubsampling="444", fastdct=False),
            *size,
        )
