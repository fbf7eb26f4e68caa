"""Video frame to JPEG. Both are YUV, so the pixels never pass through RGB."""

import av
import numpy as np
import simplejpeg
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

from robodata_pipeline.geometry import Jpeg, Size, check_size, fit

_BLACK = (0, 128, 128)
# Without the last two flags, the result depends on the processor's instruction set.
_BILINEAR = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.BITEXACT


class FrameEncoder:
    def __init__(self, size: Size | None, quality: int) -> None:
        self._size = size
        self._quality = quality
        self._scaler = VideoReformatter()
        self._padded_for: Size | None = None
        self._canvases: list[NDArray[np.uint8]] = []

    def encode(self, frame: av.VideoFrame) -> Jpeg:
        source = frame.height, frame.width
        check_size(*source)
        size = self._size or source
        top, left, height, width = fit(source, size)
        # Scaling down leaves colour detail in every pixel, which halved chroma would blur.
        halved = size == source and "420" in frame.format.name and not (height % 2 or width % 2)
        scaled = self._scaler.reformat(
            frame,
            width,
            height,
            "yuv420p" if halved else "yuv444p",
            dst_colorspace=Colorspace.ITU601,  # JPEG's matrix and range, whatever the video's are
            dst_color_range=ColorRange.JPEG,
            interpolation=_BILINEAR,
            threads=1,
        )
        planes = [_pixels(plane) for plane in scaled.planes]
        if (height, width) != size:
            if source != self._padded_for:
                self._padded_for = source
                self._canvases = [np.full(size, level, np.uint8) for level in _BLACK]
            for canvas, plane in zip(self._canvases, planes, strict=True):
                canvas[top : top + height, left : left + width] = plane
            planes = self._canvases
        return Jpeg(simplejpeg.encode_jpeg_yuv_planes(*planes, quality=self._quality), *size)

    def rgb(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        return np.asarray(self._scaler.reformat(frame, format="rgb24", threads=1).to_ndarray())


def _pixels(plane: VideoPlane) -> NDArray[np.uint8]:
    return np.ndarray(
        (plane.height, plane.width), np.uint8, memoryview(plane), 0, (plane.line_size, 1)
    )
