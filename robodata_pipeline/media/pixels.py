"""Decodes still images, and scales them to RGB pixels of a chosen size."""

import io
import math
import re
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from robodata_pipeline.core.damage import raise_if_passing
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.media.geometry import Size, check_size, fit

Encoded = bytes | memoryview
Still = Encoded | NDArray[np.uint8]

# Some of Pillow's other formats run outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")

# What libjpeg complains of in sound files. Webcams pad before a marker, but damage in the pixels
# also leaves bytes over before the end marker, D9.
_HARMLESS = re.compile(r"JFIF revision|Adobe color|Invalid SOS|bytes before marker 0x(?!d)")
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0xd")
_MOST_PADDING = 8
_DAMAGE = OSError, ValueError, SyntaxError, ZeroDivisionError, Image.DecompressionBombError


def to_pixels(still: Still, size: Size | None) -> NDArray[np.uint8]:
    """Returns an image as RGB [H, W, 3]. With a `size`, it is scaled to fit and padded black."""
    with _Decoding():
        shrink = 1
        if isinstance(still, np.ndarray):
            pixels, source = still, (still.shape[0], still.shape[1])
            check_size(*source)
        elif stored := jpeg_size(still):
            source, (_, _, height, width) = stored, fit(stored, size or stored)
            # A JPEG decodes at a half, a quarter or an eighth of its size for a part of the cost.
            most = min(source[0] // height, source[1] // width)
            shrink = next((factor for factor in (8, 4, 2) if factor <= most), 1)
            pixels = decode_jpeg(still, source, "RGB", shrink)
        else:
            image = _open(still)
            source = image.height, image.width
            if _is_deep(image):
                raise BadEpisode("has more than 8 bits a pixel, like a depth map, and JPEG cannot")
            pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
        if size is None or size == source:
            return np.ascontiguousarray(pixels)
        top, left, height, width = fit(source, size)
        box = 0, 0, source[1] / shrink, source[0] / shrink
        scaled = Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR, box)
        canvas = np.zeros((*size, 3), np.uint8)
        canvas[top : top + height, left : left + width] = np.asarray(scaled)
        return canvas


def jpeg_size(image: Encoded) -> Size | None:
    """Reads the height and width of a colour or grey JPEG. Returns None for any other image."""
    if image[:2] != b"\xff\xd8":
        return None
    with _Decoding():
        height, width, colours, _ = simplejpeg.decode_jpeg_header(image, strict=False)
    check_size(height, width)
    return None if colours in ("CMYK", "YCCK") else (height, width)


def decode_jpeg(jpeg: Encoded, size: Size, colours: str, shrink: int) -> NDArray[np.uint8]:
    """Decodes a JPEG at 1/`shrink` of its size. Raises BadEpisode if it is damaged.

    Pillow and libjpeg would paint over the damage.
    """
    height, width = (math.ceil(side / shrink) for side in size)
    options = {"min_height": height, "min_width": width} if shrink > 1 else {}
    with _Decoding():
        try:
            pixels = simplejpeg.decode_jpeg(jpeg, colours, **options)
        except ValueError as complaint:
            if not _is_harmless(str(complaint), jpeg):
                raise
            pixels = simplejpeg.decode_jpeg(jpeg, colours, strict=False, **options)
    return np.asarray(pixels)


def as_stored(image: Encoded) -> NDArray[Any]:
    """Decodes an image to [H, W] or [H, W, channels], in the file's own type."""
    with _Decoding():
        return np.asarray(_open(image))


def is_depth(image: Encoded) -> bool:
    """Tells whether an image has one channel of over 8 bits. Raises BadEpisode if unreadable."""
    with _Decoding():
        return _is_deep(_open(image))


def is_black(jpeg: Encoded) -> bool:
    """Tells whether a JPEG is pure black, which a real sensor never gives."""
    try:
        return bool(to_pixels(jpeg, None).max() <= 1)
    except BadEpisode:
        return False


def _is_harmless(complaint: str, jpeg: Encoded) -> bool:
    """Tells whether a libjpeg warning is one that it also gives for undamaged JPEGs."""
    if left_over := _LEFT_OVER.search(complaint):
        count = int(left_over[1])
        return count <= _MOST_PADDING or not any(jpeg[-2 - count : -2])
    return bool(_HARMLESS.search(complaint))


def _open(image: Encoded) -> Image.Image:
    opened = Image.open(io.BytesIO(image), formats=_FORMATS)
    check_size(opened.height, opened.width)
    return opened


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


class _Decoding:
    """A context manager that turns the errors from decoding a damaged image into BadEpisode.

    Failures of the machine itself are raised as such. It is a class because `contextmanager` would
    cost as much as reading a JPEG's header.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, _DAMAGE):
            raise_if_passing(error)
            raise BadEpisode("is truncated or undecodable") from None
