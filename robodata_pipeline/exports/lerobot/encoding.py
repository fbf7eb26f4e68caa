"""Encodes frames as an MP4."""

import os
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
from av.video.reformatter import VideoReformatter

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.priority import keeping_priority
from robodata_pipeline.exports.lerobot import LeRobotExporter
from robodata_pipeline.exports.lerobot.coding import Coding
from robodata_pipeline.exports.lerobot.packets import MP4_OPTIONS
from robodata_pipeline.exports.pixels import Pixels
from robodata_pipeline.media.geometry import Size


class _Encoder(NamedTuple):
    library: str
    crf: int
    preset: str
    options: dict[str, str]


# One thread each, since the parallelism is across workers. B-frames would slow a trainer's seeks.
# x264's macroblock tree gains little over so few frames, and makes its bytes vary from run to run.
_X265 = "log-level=none:pools=none:frame-threads=1:info=0"
ENCODERS = {
    "h264": _Encoder("libx264", 20, "veryfast", {"bf": "0", "mbtree": "0"}),
    "hevc": _Encoder(
        "libx265",
        22,
        "veryfast",
        {"x265-params": f"{_X265}:open-gop=0:bframes=0:repeat-headers=1"},
    ),
    "av1": _Encoder("libsvtav1", 30, "12", {"svtav1-params": "lp=1"}),
}


def encode_video(
    images: Iterable[Pixels],
    size: Size,
    target: Path,
    rate: Fraction,
    coding: Coding,
    settings: LeRobotExporter,
) -> None:
    """Encodes RGB images as an MP4 at `target`, with the given coding and the export's quality."""
    os.environ.setdefault("SVT_LOG", "1")  # else the AV1 encoder prints a banner for each video
    codec = coding.codec
    encoder, scaler = ENCODERS[codec], VideoReformatter()
    options = encoder.options | {
        "crf": str(encoder.crf if settings.crf is None else settings.crf),
        "preset": str(encoder.preset if settings.preset is None else settings.preset),
        "g": str(settings.gop),
    }
    # H.264 and HEVC cannot halve the colour of an odd number of rows or columns.
    pixels = "yuv444p" if codec != "av1" and (size[0] % 2 or size[1] % 2) else coding.pixels
    with av.open(str(target), "w", "mp4", MP4_OPTIONS) as mp4:
        stream = mp4.add_stream(encoder.library, rate, options)
        assert isinstance(stream, av.VideoStream)
        context = stream.codec_context
        context.height, context.width = size
        context.pix_fmt, context.thread_count = pixels, 1
        context.colorspace, context.color_range = coding.matrix, coding.levels
        try:
            with keeping_priority():
                context.open()
        except av.ArgumentError:
            raise RobodataError(
                f"the {codec} encoder refuses {size[1]}x{size[0]} pixels at {float(rate):g} fps "
                f"with crf {options['crf']} and preset {options['preset']}. Choose another "
                "`codec`, `crf`, `preset` or `size` for the lerobot export."
            ) from None

        def mux(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                assert packet.pts is not None
                packet.dts = packet.pts - coding.delay
                mp4.mux(packet)

        for step, image in enumerate(images):
            frame = scaler.reformat(
                av.VideoFrame.from_numpy_buffer(image, "rgb24"),
                format=pixels,
                dst_colorspace=coding.matrix,
                dst_color_range=coding.levels,
                threads=1,
            )
            frame.pts = step
            mux(frame)
        mux(None)
