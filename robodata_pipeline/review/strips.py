"""Contact sheets: for each camera, a few episodes from first frame to last."""

import base64
import io
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from PIL import Image, ImageOps

EPISODES_SHOWN = 3
FRAMES_SHOWN = 6
_SIDE, _GAP = 144, 4


class Strip(NamedTuple):
    episode: str
    instruction: str
    image: str  # a data URL


class Sheet(NamedTuple):
    camera: str  # like "cam0"
    key: str
    strips: Sequence[Strip]


def data_url(image: Image.Image, kind: str) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def draw_strip(jpegs: Sequence[bytes]) -> str:
    frames = []
    for jpeg in jpegs:
        frame = Image.new("RGB", (_SIDE, _SIDE * 3 // 4), "magenta")  # if it cannot be decoded
        with suppress(OSError, ValueError):
            opened = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
            opened.draft("RGB", (_SIDE, _SIDE))
            frame = ImageOps.contain(opened.convert("RGB"), (_SIDE, _SIDE))
        frames.append(frame)
    size = len(frames) * (_SIDE + _GAP) - _GAP, max(frame.height for frame in frames)
    strip = Image.new("RGB", size, "white")
    for index, frame in enumerate(frames):
        strip.paste(frame, (index * (_SIDE + _GAP), 0))
    return data_url(strip, "jpeg")
