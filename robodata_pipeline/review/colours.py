"""Shows frames with red and blue as stored and swapped, for the user to say which is right."""

import io
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

_WIDTH, _GAP, _HEADING = 400, 8, 32


def draw_both_readings(images: Sequence[NDArray[Any]]) -> bytes:
    """Draws a PNG that shows each camera frame twice: as stored, and with red and blue swapped."""
    frames = [ImageOps.contain(Image.fromarray(image), (_WIDTH, _WIDTH)) for image in images]
    height = _HEADING + sum(frame.height + _GAP for frame in frames)
    picture = Image.new("RGB", (2 * _WIDTH + 3 * _GAP, height), "white")
    for column, setting in enumerate(("false", "true")):
        left, top = _GAP + column * (_WIDTH + _GAP), _HEADING
        heading = f"swap_red_blue: {setting}"
        ImageDraw.Draw(picture).text((left, 6), heading, "black", ImageFont.load_default(18))
        for frame in frames:
            picture.paste(Image.merge("RGB", frame.split()[:: -1 if column else 1]), (left, top))
            top += frame.height + _GAP
    content = io.BytesIO()
    picture.save(content, "PNG")
    return content.getvalue()
