"""Turns the bytes of an uncompressed image into pixels, by the name that ROS gives its encoding."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.media.geometry import check_size

_BAYER_ORDERS = "rggb", "bggr", "gbrg", "grbg"

# The channels that hold red, green and blue, and how many there are. OpenCV's 8UC3 is BGR.
_PLAIN: dict[str, tuple[Any, int]] = {
    "rgb8": (slice(3), 3),
    "rgba8": (slice(3), 4),
    **dict.fromkeys(("bgr8", "8uc3"), (slice(2, None, -1), 3)),
    **dict.fromkeys(("bgra8", "8uc4"), (slice(2, None, -1), 4)),
    **dict.fromkeys(("mono8", "8uc1"), ([0, 0, 0], 1)),
}
# FFmpeg's name for each encoding, in which {} stands for the byte order. Then, for each plane, the
# bytes that one of its rows has for each pixel of the image's width.
_CONVERTED: dict[str, tuple[str, tuple[float, ...]]] = {
    **dict.fromkeys(("yuv422", "uyvy"), ("uyvy422", (2,))),
    **dict.fromkeys(("yuv422_yuy2", "yuyv", "yuy2"), ("yuyv422", (2,))),
    **dict.fromkeys(("yuv420p", "i420"), ("yuv420p", (1, 0.5, 0.5))),
    **{name: (name, (1, 1)) for name in ("nv12", "nv21", "nv16")},
    "nv24": ("nv24", (1, 2)),
    "mono16": ("gray16{}", (2,)),
    "rgb16": ("rgb48{}", (6,)),
    "rgba16": ("rgba64{}", (8,)),
    **dict.fromkeys(("bgr16", "16uc3"), ("bgr48{}", (6,))),
    **dict.fromkeys(("bgra16", "16uc4"), ("bgra64{}", (8,))),
    **{f"bayer_{order}8": (f"bayer_{order}8", (1,)) for order in _BAYER_ORDERS},
    **{f"bayer_{order}16": (f"bayer_{order}16{{}}", (2,)) for order in _BAYER_ORDERS},
}
COLOUR_ENCODINGS = frozenset({*_PLAIN, *_CONVERTED})
# Each one's type, and the metres in a unit: REP 118 fixes those of the first two.
DEPTH_ENCODINGS = {"16uc1": ("u2", 0.001), "32fc1": ("f4", 1.0), "mono16": ("u2", None)}


class RawImage(NamedTuple):
    """An uncompressed ROS image (sensor_msgs/Image), which can be converted to RGB or depth.

    Its BadEpisode messages are phrases for the caller to prefix with the image's name.
    """

    encoding: str  # in lower case
    height: int
    width: int
    step: int  # the bytes of a row with its padding; 0 if there is none
    is_bigendian: bool
    content: bytes | memoryview

    def depth(self) -> NDArray[Any]:
        """Returns a raw ROS depth image as [height, width] values in their stored unit."""
        dtype = np.dtype((">" if self.is_bigendian else "<") + DEPTH_ENCODINGS[self.encoding][0])
        rows = np.ascontiguousarray(self._rows(dtype.itemsize))
        return rows.view(dtype).astype(dtype.newbyteorder("="), copy=False)

    def rgb(self) -> NDArray[Any]:
        """Converts a raw ROS image to RGB, uint8 [height, width, 3]."""
        if self.encoding not in COLOUR_ENCODINGS:
            raise unread_encoding(self.encoding)
        if self.encoding not in _PLAIN:
            return self._converted()
        colours, channels = _PLAIN[self.encoding]
        return self._rows(channels).reshape(self.height, self.width, channels)[..., colours]

    def _rows(self, pixel_bytes: int) -> NDArray[np.uint8]:
        check_size(self.height, self.width)
        row_bytes = self.width * pixel_bytes
        return self._plane(0, self.height, row_bytes, self.step or row_bytes)

    def _plane(self, start: int, rows: int, row_bytes: int, step: int) -> NDArray[np.uint8]:
        """Returns one plane of a raw image as [rows, row_bytes], without the rows' padding."""
        if step < row_bytes or len(self.content) < start + rows * step:
            size = f"{self.width}x{self.height}"
            raise BadEpisode(f"has too few bytes for {size} pixels of {self.encoding}")
        padded = np.frombuffer(self.content, np.uint8, rows * step, start).reshape(rows, step)
        return padded[:, :row_bytes]

    def _converted(self) -> NDArray[Any]:
        import av

        check_size(self.height, self.width)
        name, plane_bytes = _CONVERTED[self.encoding]
        frame = av.VideoFrame(
            self.width, self.height, name.format("be" if self.is_bigendian else "le")
        )
        # Where neighbours share their colour, pixels come in pairs or in squares of four.
        is_mosaic, layout = self.encoding.startswith("bayer"), frame.format
        if (self.width % 2 and (is_mosaic or layout.chroma_width(2) == 1)) or (
            self.height % 2 and (is_mosaic or layout.chroma_height(2) == 1)
        ):
            raise BadEpisode(f"has an odd size, which {self.encoding} cannot have")
        row_bytes = [int(self.width * share) for share in plane_bytes]
        planes = list(zip(frame.planes, row_bytes, strict=True))
        # Some drivers give an image of several planes the step of its whole size over its height.
        is_padded = len(self.content) > sum(plane.height * size for plane, size in planes)
        first_step = self.step if self.step and is_padded else row_bytes[0]
        start = 0
        for plane, size in planes:
            step = first_step * size // row_bytes[0]
            target = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)
            target[:, :size] = self._plane(start, plane.height, size, step)
            start += plane.height * step
        return frame.reformat(format="rgb24", threads=1).to_ndarray()


def unread_encoding(encoding: str) -> BadEpisode:
    return BadEpisode(f"has pixels in the encoding '{encoding}', which is not read")
