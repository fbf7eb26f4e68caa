"""Writes the MP4 files of video shards, and reads them back."""

import io
from collections.abc import Iterator
from fractions import Fraction

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from robodata_pipeline.media.frames import video_format
from robodata_pipeline.media.geometry import Size

# x264 spends more bits on a frame that is shown for longer. A policy sees each frame alone, so
# the encoder is always told this rate, and only the container has the true one.
_ENCODED_RATE = 30
_BT601 = 6  # SMPTE 170M, among the colour matrices of ITU-T H.273
_PATCH = 8  # pixels a side
_X264 = {
    "scenecut": 0,
    "bframes": 0,
    "cpu-independent": 1,  # else the bytes depend on the processor's instruction set
    # These two trade faithful pixels for what pleases the human eye.
    "psy": 0,
    "aq-mode": 0,
}
# In a small frame, each pixel holds more of the scene, and its colour is halved already.
_SMALL_UP_TO = 320 * 320
_FINER = {"chroma-qp-offset": -4, "dct-decimate": 0, "deadzone-intra": 6}


def crf_of(quality: int) -> float:
    """Converts a JPEG quality of 1 to 100 into x264's rate factor, for a similar loss."""
    return min(18 + (90 - quality) * 0.35, 51)


class H264Encoder:
    """Compresses frames of one size into short groups, each of which decodes without the others."""

    def __init__(self, size: Size, quality: int, group_frames: int) -> None:
        codec = av.CodecContext.create("libx264", "w")
        codec.width, codec.height, codec.pix_fmt = size[1], size[0], video_format(size)
        codec.color_range, codec.colorspace = ColorRange.MPEG, _BT601
        codec.framerate, codec.time_base = Fraction(_ENCODED_RATE), Fraction(1, _ENCODED_RATE)
        codec.thread_count = 1  # the bytes depend on it
        settings = _X264 | {"keyint": group_frames, "crf": crf_of(quality)}
        if size[0] * size[1] <= _SMALL_UP_TO:
            settings |= _FINER | {"crf": crf_of(quality) - 1.5}
        codec.options = {
            "preset": "veryfast",
            "tune": "fastdecode",
            "x264-params": ":".join(f"{name}={value}" for name, value in settings.items()),
        }
        self._codec, self._count = codec, 0
        self._packets: list[bytes] = []

    def add(self, frame: av.VideoFrame) -> None:
        frame.pts, frame.time_base = self._count, Fraction(1, _ENCODED_RATE)
        frame.pict_type = PictureType.NONE  # a decoded frame would pass on the source's key frames
        self._packets += map(bytes, self._codec.encode(frame))
        self._count += 1

    def finish(self) -> list[bytes]:
        """Returns one compressed H.264 packet for each frame that was added."""
        return [*self._packets, *map(bytes, self._codec.encode(None))]


def to_mp4(packets: list[bytes], codec: str, size: Size, fps: float | None, group: int) -> bytes:
    """Returns an MP4 file of compressed frames, of which every `group`th is a key frame."""
    rate = Fraction(fps or _ENCODED_RATE).limit_denominator(1001) or Fraction(1)
    content = io.BytesIO()
    with av.open(content, "w", "mp4", {"fflags": "+bitexact"}) as container:
        stream = container.add_mux_stream(codec, rate, height=size[0], width=size[1])
        stream.time_base = 1 / rate
        for number, compressed in enumerate(packets):
            packet = av.Packet(compressed)
            packet.stream, packet.time_base = stream, 1 / rate
            packet.pts, packet.dts, packet.duration = number, number, 1
            packet.is_keyframe = number % group == 0
            container.mux(packet)
    return content.getvalue()


def frame_spans(mp4: bytes) -> list[tuple[int, int]]:
    """Returns the offset and the size of each compressed frame in an MP4 file."""
    with av.open(io.BytesIO(mp4), "r", "mp4") as container:
        return [(entry.pos, entry.size) for entry in container.streams.video[0].index_entries]


def decoded_frames(mp4: bytes) -> Iterator[av.VideoFrame]:
    """Yields the frames of an MP4 file. Raises ValueError if it is damaged."""
    try:
        with av.open(io.BytesIO(mp4), "r", "mp4") as container:
            container.streams.video[0].thread_count = 1
            yield from container.decode(video=0)
    except MemoryError:
        raise
    except (av.FFmpegError, IndexError) as error:
        raise ValueError(error) from None


class LossMeter:
    """Tells whether a decoded H.264 frame shows a given picture, apart from the encoder's loss.

    It compares the mean colours of small patches. Compression hardly changes those, however grainy
    the picture is, while anything that has moved changes some of them a lot.
    """

    def __init__(self, quality: int) -> None:
        # In levels of 255: 19 at quality 90, where footage loses up to 4 and pure noise up to 10.
        self._tolerance = 6 * 2 ** (crf_of(quality) / 11)
        self._scalers = VideoReformatter(), VideoReformatter()

    def is_same_picture(self, packed: av.VideoFrame, fresh: av.VideoFrame) -> bool:
        if (packed.width, packed.height) != (fresh.width, fresh.height):
            return False
        first, second = (
            scaler.reformat(
                frame,
                width=-(-frame.width // _PATCH),
                height=-(-frame.height // _PATCH),
                format="yuv444p",
                dst_colorspace=Colorspace.ITU601,
                dst_color_range=ColorRange.MPEG,
                interpolation="AREA",
                threads=1,
            ).to_ndarray()
            for scaler, frame in zip(self._scalers, (packed, fresh), strict=True)
        )
        return bool(np.abs(first.astype(np.int16) - second).max() <= self._tolerance)
