"""Prepares video frames for JPEG or H.264. All are YUV, so the pixels never pass through RGB."""

import re
import struct
from functools import cache
from typing import Any

import av
import numpy as np
import simplejpeg
from av.sidedata.sidedata import Type
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray
from xxhash import xxh3_64

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.media.geometry import Compressed, Crop, Size, check_size, cropped, fit
from robodata_pipeline.media.turns import Turn

# Without the last two flags, the result depends on the processor's instruction set.
_BILINEAR = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.BITEXACT
_AREA = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.BITEXACT
# The colour matrices of ITU-T H.273 that FFmpeg's scaler lacks.
_MATRICES = {8: "YCgCo", 10: "BT.2020 constant luminance", 11: "SMPTE 2085", 14: "ICtCp"}
_JPEG_MATRICES = {2, 5, 6}  # untagged, and the two names of BT.601
_USUAL_MATRICES = {1, *_JPEG_MATRICES}  # and BT.709
_JPEG_COLOURS: dict[str, Any] = {
    "dst_colorspace": Colorspace.ITU601,
    "dst_color_range": ColorRange.JPEG,
    "interpolation": _BILINEAR,
}
_VIDEO_COLOURS = _JPEG_COLOURS | {
    "dst_color_range": ColorRange.MPEG,  # some decoders take any video for this limited range
    "interpolation": _BILINEAR | Interpolation.FULL_CHR_H_INT,  # or a change of matrix darkens
}
_BLACK = {ColorRange.JPEG: (0, 128, 128), ColorRange.MPEG: (16, 128, 128)}
# By format, how many pixels down and across share their colour.
_CHROMA_SIDES = {"yuv420p": 2, "yuvj420p": 2, "yuv444p": 1, "yuvj444p": 1}
_DEEP_GREY = re.compile(r"gray(9|1\d)[lb]e")
_DEEP_YUV = re.compile(r"yuv4\d\dp(9|1\d)[lb]e")


def video_format(size: Size) -> str:
    """Returns the H.264 pixel format for a frame size: 4:2:0, or 4:4:4 if a side is odd."""
    return "yuv444p" if size[0] % 2 or size[1] % 2 else "yuv420p"


class FrameEncoder:
    """Turns, crops, scales and pads decoded video frames, for JPEG or for H.264."""

    def __init__(self, size: Size | None, quality: int) -> None:
        self._size = size
        self._quality = quality
        # Each is set up anew whenever it is asked for another conversion, which is slow.
        self._scaler, self._widener, self._halver = (VideoReformatter() for _ in range(3))
        self._padded_for: tuple[Size, ColorRange] | None = None
        self._canvases: list[NDArray[np.uint8]] = []

    @staticmethod
    def turn_of(frame: av.VideoFrame) -> Turn:
        """Returns the rotation or flip that a player would give a video frame to show it."""
        matrix = frame.side_data.get(Type.DISPLAYMATRIX)
        return Turn.of_matrix(*struct.unpack_from("2i4x2i", bytes(matrix))) if matrix else Turn()

    @staticmethod
    def size_of(frame: av.VideoFrame, turn: Turn) -> Size:
        """Returns a video frame's height and width after it is turned."""
        return (frame.width, frame.height) if turn.transpose else (frame.height, frame.width)

    def encode(self, frame: av.VideoFrame, turn: Turn, crop: Crop | None) -> Compressed:
        """Encodes a video frame as JPEG. `crop` is a part of the frame after it is turned."""
        planes = self._planes(frame, turn, crop, _JPEG_COLOURS)
        jpeg = simplejpeg.encode_jpeg_yuv_planes(*planes, quality=self._quality)
        is_halved = planes[0].shape != planes[1].shape
        height, width = planes[0].shape
        return Compressed(jpeg, height, width, subsampling=420 if is_halved else 444)

    def for_video(self, frame: av.VideoFrame, turn: Turn, crop: Crop | None) -> av.VideoFrame:
        """Returns a video frame rotated, cropped, scaled and padded for the H.264 encoder."""
        planes = self._planes(frame, turn, crop, _VIDEO_COLOURS)
        height, width = planes[0].shape
        is_halved = planes[0].shape != planes[1].shape
        joined = av.VideoFrame(width, height, "yuv420p" if is_halved else "yuv444p")
        joined.colorspace, joined.color_range = Colorspace.ITU601, ColorRange.MPEG
        for plane, pixels in zip(joined.planes, planes, strict=True):
            _pixels(plane)[:] = pixels
        return self._in_video_format(joined)

    def rgb_for_video(self, rgb: NDArray[np.uint8]) -> av.VideoFrame:
        """Converts RGB pixels [H, W, 3] to a YUV video frame for the H.264 encoder."""
        return self._in_video_format(av.VideoFrame.from_numpy_buffer(rgb, "rgb24"))

    def _in_video_format(self, frame: av.VideoFrame) -> av.VideoFrame:
        options = {"format": video_format((frame.height, frame.width)), "interpolation": _AREA}
        return self._convert(frame, self._halver, **_VIDEO_COLOURS | options)

    def _planes(
        self, frame: av.VideoFrame, turn: Turn, crop: Crop | None, colours: dict[str, Any]
    ) -> list[NDArray[Any]]:
        """Returns a video frame's Y, U and V, turned, cropped, scaled and padded."""
        source = self.size_of(frame, turn)
        check_size(*source)
        if crop:
            frame, source = self._crop(frame, turn.undo(crop, source)), crop[2:]
        size = self._size or source
        top, left, height, width = fit(source, size)
        # Scaling down leaves colour detail in every pixel, which halved chroma would blur.
        halved = size == source and "420" in frame.format.name and not (height % 2 or width % 2)
        if halved and colours is _JPEG_COLOURS and _differs_from_jpeg_in_range_only(frame):
            planes = _in_full_range(frame)
        else:
            scaled = self._convert(
                frame,
                width=height if turn.transpose else width,
                height=width if turn.transpose else height,
                format="yuv420p" if halved else "yuv444p",
                **colours,
            )
            planes = [_pixels(plane) for plane in scaled.planes]
        if any(turn):
            planes = [np.ascontiguousarray(turn.apply(plane)) for plane in planes]
        if (height, width) != size:
            levels = colours["dst_color_range"]
            if (source, levels) != self._padded_for:
                self._padded_for = source, levels
                self._canvases = [np.full(size, level, np.uint8) for level in _BLACK[levels]]
            for canvas, plane in zip(self._canvases, planes, strict=True):
                canvas[top : top + height, left : left + width] = plane
            planes = self._canvases
        return planes

    def digest(self, frame: av.VideoFrame, turn: Turn) -> bytes:
        """Hashes a video frame's pixels and colour tags. Raises BadEpisode if it is unusable."""
        check_size(frame.height, frame.width)
        tags = frame.format.name, frame.colorspace, frame.color_range, frame.width, *turn
        # A conversion finds unusable colours, and gives rare layouts plain planes.
        if frame.format.name not in _CHROMA_SIDES or frame.colorspace not in _USUAL_MATRICES:
            frame = self._widened(frame)
        digest = xxh3_64(repr(tags).encode())
        for plane in frame.planes:
            digest.update(np.ascontiguousarray(_pixels(plane)).data)
        return digest.digest()

    def rgb(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        return np.asarray(self._convert(frame, format="rgb24").to_ndarray())

    @staticmethod
    def depth_values(frame: av.VideoFrame, are_codes: bool) -> NDArray[np.uint16]:
        """Returns the raw values [H, W] of a depth video's frame, without colour conversion.

        Only LeRobot's 12-bit depth codes may come as YUV, in the Y plane.
        """
        name, plane = frame.format.name, frame.planes[0]
        if not (_DEEP_GREY.fullmatch(name) or (are_codes and _DEEP_YUV.fullmatch(name))):
            raise BadEpisode(
                f"is {name}, where depth has one channel of more than 8 bits. A picture of depth "
                "can go into `cameras`"
            )
        return _pixels(plane, ">u2" if name.endswith("be") else "<u2").astype(np.uint16)

    def _crop(self, frame: av.VideoFrame, crop: Crop) -> av.VideoFrame:
        side = _CHROMA_SIDES.get(frame.format.name)
        if side is None or any(edge % side for edge in crop):  # it would cut through shared colour
            frame, side = self._widened(frame), 1
        part = av.VideoFrame(crop[3], crop[2], frame.format.name)
        part.colorspace, part.color_range = frame.colorspace, frame.color_range
        halved = crop[0] // side, crop[1] // side, crop[2] // side, crop[3] // side
        for whole, plane, box in zip(
            frame.planes, part.planes, (crop, halved, halved), strict=True
        ):
            _pixels(plane)[:] = cropped(_pixels(whole), box)
        return part

    def _widened(self, frame: av.VideoFrame) -> av.VideoFrame:
        return self._convert(frame, self._widener, format="yuv444p", **_JPEG_COLOURS)

    def _convert(
        self, frame: av.VideoFrame, scaler: VideoReformatter | None = None, **options: Any
    ) -> av.VideoFrame:
        if _DEEP_GREY.fullmatch(frame.format.name):
            raise BadEpisode("holds depth, which JPEG cannot: choose the others with `cameras`")
        try:
            return (scaler or self._scaler).reformat(frame, threads=1, **options)
        except MemoryError:
            raise
        except av.FFmpegError:
            matrix = _MATRICES.get(frame.colorspace, f"colour matrix {frame.colorspace}")
            raise BadEpisode(
                f"has a colour space that FFmpeg cannot convert ({frame.format.name}, tagged "
                f"{matrix}): correct the video's tag, or encode it again as BT.709"
            ) from None


def _differs_from_jpeg_in_range_only(frame: av.VideoFrame) -> bool:
    """Tells whether a video frame has a JPEG's layout and colours, but levels from 16 to 235."""
    is_limited = frame.color_range != ColorRange.JPEG
    return frame.format.name == "yuv420p" and frame.colorspace in _JPEG_MATRICES and is_limited


def _in_full_range(frame: av.VideoFrame) -> list[NDArray[Any]]:
    """Returns a video frame's Y, U and V with their levels stretched to 0 to 255.

    The result is that of FFmpeg's scaler, in under half its time.
    """
    planes = zip(map(_pixels, frame.planes), _full_range_tables(), strict=True)
    return [
        np.ndarray(plane.shape, np.uint8, plane.tobytes().translate(table))
        for plane, table in planes
    ]


@cache
def _full_range_tables() -> list[bytes]:
    """Returns, for Y, U and V, the JPEG level that FFmpeg's scaler makes of each video level."""
    ramp = av.VideoFrame(512, 2, "yuv420p")
    ramp.colorspace, ramp.color_range = Colorspace.ITU601, ColorRange.MPEG
    for plane in ramp.planes:
        _pixels(plane)[:] = np.arange(plane.width) % 256
    stretched = VideoReformatter().reformat(ramp, threads=1, **_JPEG_COLOURS)
    return [_pixels(plane)[0, :256].tobytes() for plane in stretched.planes]


def _pixels(plane: VideoPlane, dtype: str = "u1") -> NDArray[Any]:
    """Returns one plane of a video frame as an array [H, W], without copying it."""
    strides = plane.line_size, np.dtype(dtype).itemsize
    return np.ndarray((plane.height, plane.width), dtype, memoryview(plane), 0, strides)
