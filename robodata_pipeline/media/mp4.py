"""Writes the MP4 files of video shards, and finds the frames in them."""

import io
from fractions import Fraction

import av
from av.video.frame import PictureType
from av.video.reformatter import ColorRange

from robodata_pipeline.media.frames import video_format
from robodata_pipeline.media.geometry import Size

# x264 spends more bits on a frame that is shown for longer. A policy sees each frame alone, so
# the encoder is always told this rate, and only the container has the true one.
_ENCODED_RATE = 30
_BT601 = 6  # SMPTE 170M, among the colour matrices of ITU-T H.273
_X264 = {
    "scenecut": 0,
    "bframes": 0,
    "cpu-independent": 1,  # else the bytes depend on the processor's instruction set
    # These two trade faithful pixels for what pleases the human eye.
    "psy": 0,
    "aq-mode": 0,
}


def crf_of(quality: int) -> float:
    """Returns x264's rate factor that loses about as much as JPEG does at this quality."""
    return min(17 + (90 - quality) * 0.35, 51)


class H264Encoder:
    """Compresses frames of one size into short groups, each of which decodes without the others."""

    def __init__(self, size: Size, quality: int, group_frames: int) -> None:
        codec = av.CodecContext.create("libx264", "w")
        codec.width, codec.height, codec.pix_fmt = size[1], size[0], video_format(size)
        codec.color_range, codec.colorspace = ColorRange.MPEG, _BT601
        codec.framerate, codec.time_base = Fraction(_ENCODED_RATE), Fraction(1, _ENCODED_RATE)
        codec.thread_count = 1  # the bytes depend on it
        settings = _X264 | {"keyint": group_frames, "crf": crf_of(quality)}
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
