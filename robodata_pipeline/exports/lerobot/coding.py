"""Chooses how a camera's videos are coded, so that copied and encoded ones can be joined.

lerobot merges datasets by joining their videos without decoding them. That crashes, or shows wrong
frames, unless all videos of a camera are coded alike.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from av.video.reformatter import ColorRange

from robodata_pipeline.media.video import open_container

# Colour matrices as ITU-T H.273 numbers them. Decoders take an unspecified one (2) for BT.601.
_BT_601 = 6
_SAME_AS_BT_601 = (2, 5)
# The pixel formats that we can encode too, by codec.
_PIXELS = {"h264": ("yuv420p", "yuv444p"), "hevc": ("yuv420p", "yuv444p"), "av1": ("yuv420p",)}


class Coding(NamedTuple):
    """The codec, pixel format, colours and frame delay that all videos of one camera share."""

    codec: str
    pixels: str = "yuv420p"
    matrix: int = _BT_601
    levels: int = int(ColorRange.MPEG)
    delay: int = 0  # frames between decoding and showing, which B-frames need

    def admits(self, stored: "Coding") -> bool:
        """Tells whether a source video can be copied into the export without re-encoding.

        It can if it has the same codec, pixel format and colour settings as this object.
        """
        return stored._replace(delay=self.delay) == self


def read_coding(path: Path) -> Coding:
    """Reads a video's codec, pixel format, colour space and frame delay from its header."""
    with open_container(path) as container:
        video = container.streams.video[0].codec_context
        return Coding(
            video.codec.canonical_name,
            str(video.pix_fmt).replace("yuvj", "yuv"),  # the j only repeats the levels
            _BT_601 if video.colorspace in _SAME_AS_BT_601 else video.colorspace,
            int(video.color_range or ColorRange.MPEG),
            video.reorder_depth,
        )


def choose_coding(stored: Sequence[Coding], codec: str | None, may_copy: bool) -> Coding:
    """Picks the codec and pixel format of most of a camera's videos, so that few are re-encoded."""
    usable = [coding for coding in stored if coding.codec in ([codec] if codec else _PIXELS)]
    if not usable:
        return Coding(codec or "h264")
    usual = Counter(coding._replace(delay=0) for coding in usable).most_common(1)[0][0]
    if not may_copy or usual.pixels not in _PIXELS[usual.codec]:
        return Coding(usual.codec)
    return usual._replace(delay=max(coding.delay for coding in usable if usual.admits(coding)))
