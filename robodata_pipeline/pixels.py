"""A still image, encoded or raw, as RGB pixels of a chosen size."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robodata_pipeline.errors import BadEpisode
from robodata_pipeline.geometry import Size, check_size, fit

Still = bytes | memoryview | NDArray[np.uint8]

UNDECODABLE = "is truncated or undecodable"

# Some of Pillow's other formats run outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")


def to_pixels(still: Still, size: Size | None) -> NDArray[np.uint8]:
    """RGB [H, W, 3]. With a `size`, scaled to fit and centred on black."""
    try:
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
    except (OSError, ValueError, SyntaxError, ZeroDivisionError, Image.DecompressionBombError):
        raise BadEpisode(UNDECODABLE) from None
