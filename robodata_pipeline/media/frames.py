"""Video frame to JPEG. Both are YUV, so the pixels never pass through RGB."""

import struct
from typing import Any

import av
import numpy as np
import simplejpeg
from av.sidedata.sidedata import Type
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.media.geometry import Jpeg, Size, check_size, fit
from robodata_pipeline.media.turns import Turn

_BLACK = (0, 128, 128)
# Without the last two flags, the result depends on the processor's instruction set.
_BILINEAR = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.BITEXACT
# The colour matrices of ITU-T H.273 that FFmpeg's scaler lacks.
_MATRICES = {8: "YCgCo", 10: "BT.2020 constant luminance", 11: "SMPTE 2085", 14: "ICtCp"}


class FrameEncoder:
    def __init__(self, size: Size | None, quality: int) -> None:
        self._size = size
        self._quality = quality
        self._scaler = VideoReformatter()
        self._padded_for: Size | None = None
        self._canvases: list[NDArray[np.uint8]] = []

    @staticmethod
    def turn_of(frame: av.VideoFrame) -> Turn:
        """What a player does to the frame before showing it."""
        matrix = frame.side_data.get(Type.DISPLAYMATRIX)
        return Turn.of_matrix(*struct.unpack_from("2i4x2i", bytes(matrix))) if matrix else Turn()

    def encode(self, frame: av.VideoFrame, turn: Turn) -> Jpeg:
        source = (frame.width, frame.height) if turn.transpose else (frame.height, frame.width)
        check_size(*source)
        size = self._size or source
        top, left, height, width = fit(source, size)
        # Scaling down leaves colour detail in every pixel, which halved chroma would blur.
        halved = size == source and "420" in frame.format.name and not (height % 2 or width % 2)
        scaled = self._convert(
            frame,
            width=height if turn.transpose else width,
            height=width if turn.transpose else height,
            format="yuv420p" if halved else "yuv444p",
            dst_colorspace=Colorspace.ITU601,  # JPEG's matrix and range, whatever the video's are
            dst_color_range=ColorRange.JPEG,
            interpolation=_BILINEAR,
        )
        planes = [_pixels(plane) for plane in scaled.planes]
        if any(turn):
            planes = [np.ascontiguousarray(turn.apply(plane)) for plane in planes]
        if (height, width) != size:
            if source != self._padded_for:
                self._padded_for = source
                self._canvases = [np.full(size, level, np.uint8) for level in _BLACK]
            for canvas, plane in zip(self._canvases, planes, strict=True):
                canvas[top : top + height, left : left + width] = plane
            planes = self._canvases
        return Jpeg(simplejpeg.encode_jpeg_yuv_planes(*planes, quality=self._quality), *size)

    def rgb(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        return np.asarray(self._convert(frame, format="rgb24").to_ndarray())

    def _convert(self, frame: av.VideoFrame, **options: Any) -> av.VideoFrame:
        try:
            return self._scaler.reformat(frame, threads=1, **options)
        except MemoryError:
            raise
        except av.FFmpegError:
            matrix = _MATRICES.get(frame.colorspace, f"colour matrix {frame.colorspace}")
            raise BadEpisode(
                f"has a colour space that FFmpeg cannot convert ({frame.format.name}, tagged "
                f"{matrix}): correct the video's tag, or encode it again as BT.709"
            ) from None


def _pixels(plane: VideoPlane) -> NDArray[np.uint8]:
    return np.ndarray(
        (plane.height, plane.width), np.uint8, memoryview(plane), 0, (plane.line_size, 1)
    )
