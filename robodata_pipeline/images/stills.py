"""Still images, encoded or raw, to pixels or JPEG. A JPEG of the right size is not touched."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from robodata_pipeline.errors import BadEpisode
from robodata_pipeline.images.geometry import Jpeg, Size, check_size, fit

_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
# Some of Pillow's other formats run outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")


Still = bytes | memoryview | NDArray[np.uint8]


class StillEncoder:
    def __init__(self, size: Size | None, quality: int) -> None:
        self._size = size
        self._quality = quality

    def encode(self, image: Still) -> Jpeg:
        if not isinstance(image, np.ndarray) and image[:2] == _JPEG_START:
            with _decoding():
                height, width, colours, _ = simplejpeg.decode_jpeg_header(image, strict=False)
                check_size(height, width)
                if self._size in (None, (height, width)) and colours not in ("CMYK", "YCCK"):
                    if image[-2:] != _JPEG_END:  # cut short, or merely padded: decoding tells
                        simplejpeg.decode_jpeg(image)
                    return Jpeg(image, height, width)
        pixels = to_pixels(image, self._size)
        jpeg = simplejpeg.encode_jpeg(pixels, self._quality, colorsubsampling="444", fastdct=False)
        return Jpeg(jpeg, *pixels.shape[:2])


def to_pixels(still: Still, size: Size | None) -> NDArray[np.uint8]:
    """RGB [H, W, 3]. With a `size`, scaled to fit and centred on black."""
    with _decoding():
        if isinstance(still, np.ndarray):
            check_size(*still.shape[:2])
            if size in (None, still.shape[:2]):
                return np.ascontiguousarray(still)
            image = Image.fromarray(still)
        else:
            image = Image.open(io.BytesIO(still), formats=_FORMATS)
        source = image.height, image.width
        check_size(*source)
        if image.mode.startswith(("I", "F")):
            raise BadEpisode("has more than 8 bits a pixel, like a depth map, and JPEG cannot")
        top, left, height, width = fit(source, size or source)
        # A JPEG decodes at a half, a quarter or an eighth of its size for a part of the cost.
        draft = image.draft("RGB", (width, height))
        scaled = (image if image.mode == "RGB" else image.convert("RGB")).resize(
            (width, height), Image.Resampling.BILINEAR, box=draft[1] if draft else None
        )
        canvas = np.zeros((*(size or source), 3), np.uint8)
        canvas[top : top + height, left : left + width] = np.asarray(scaled)
        return canvas


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SyntaxError, ZeroDivisionError, Image.DecompressionBombError):
        raise BadEpisode("is truncated or undecodable") from None
