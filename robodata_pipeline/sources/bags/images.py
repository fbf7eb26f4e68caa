"""Image messages as frames: raw pixels, encoded stills, and depth."""

import base64
import io
import struct
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.damage import raise_if_passing
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.source import Frame
from robodata_pipeline.media.geometry import check_size

Kind = Literal["colour", "video", "depth"]

VIDEO_CODECS = {"h264": "h264", "h265": "hevc", "hevc": "hevc", "vp9": "vp9", "av1": "libdav1d"}

# The channels that hold red, green and blue, and how many there are. OpenCV's 8UC3 is BGR.
_PLAIN: dict[str, tuple[Any, int]] = {
    "rgb8": (slice(3), 3),
    "rgba8": (slice(3), 4),
    **dict.fromkeys(("bgr8", "8uc3"), (slice(2, None, -1), 3)),
    **dict.fromkeys(("bgra8", "8uc4"), (slice(2, None, -1), 4)),
    **dict.fromkeys(("mono8", "8uc1"), ([0, 0, 0], 1)),
}
# FFmpeg's name for each layout, and the bytes that a pixel has in a row.
_CONVERTED = {
    **dict.fromkeys(("yuv422", "uyvy"), ("uyvy422", 2)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), ("yuyv422", 2)),
    **{f"bayer_{order}8": (f"bayer_{order}8", 1) for order in ("rggb", "bggr", "gbrg", "grbg")},
}
# Each one's type, and the metres in a unit: REP 118 fixes those of the first two.
_DEPTH = {"16uc1": ("u2", 0.001), "32fc1": ("f4", 1.0), "mono16": ("u2", None)}
_DEPTH_HEADER = struct.Struct("<4xff")


def kind_of(message: Any) -> Kind | None:
    """None if it is no image. Raises BadEpisode if it is one that cannot be read."""
    if not hasattr(message, "data") or not (label := label_of(message)):
        return None
    if label in VIDEO_CODECS:
        return "video"
    if label in _DEPTH:
        return "depth"
    if _is_raw(message) and label not in _PLAIN and label not in _CONVERTED:
        raise BadEpisode(f"has pixels in the encoding '{message.encoding}', which is not read")
    return "colour"


def label_of(message: Any) -> str:
    """What its pixels are, like "rgb8" or "h264". `format` reads like "rgb8; jpeg compressed"."""
    text = message.encoding if _is_raw(message) else getattr(message, "format", None)
    if not isinstance(text, str):
        return ""
    return text.partition(";")[0].strip().lower().replace("h.26", "h26") or "jpeg"


def depth_unit(label: str) -> float | None:
    return _DEPTH[label][1] if label in _DEPTH else None


def content_of(message: Any) -> memoryview:
    data = message.data
    if isinstance(data, str):  # JSON
        return memoryview(base64.b64decode(data))
    return memoryview(bytes(data) if isinstance(data, list) else data).cast("B")


def frame_of(message: Any) -> Frame:
    """Of a message that is no video. Depth comes in its stored unit."""
    label, content = label_of(message), content_of(message)
    if not _is_raw(message):
        if "compresseddepth" in message.format.lower():
            return _compressed_depth(content, label, "rvl" in message.format.lower())
        return content
    kind_of(message)
    if label in _DEPTH:
        dtype = np.dtype("<>"[bool(getattr(message, "is_bigendian", 0))] + _DEPTH[label][0])
        rows = np.ascontiguousarray(_rows(message, content, dtype.itemsize))
        return rows.view(dtype).astype(dtype.newbyteorder("="), copy=False)
    if label in _PLAIN:
        colours, channels = _PLAIN[label]
        pixels = _rows(message, content, channels).reshape(message.height, message.width, channels)
        return pixels[..., colours]
    layout, size = _CONVERTED[label]
    return _as_rgb(_rows(message, content, size), message.width, layout)


def _is_raw(message: Any) -> bool:
    return hasattr(message, "step") and hasattr(message, "encoding")


def _rows(message: Any, content: memoryview, pixel_bytes: int) -> NDArray[np.uint8]:
    """[height, bytes], without the padding that may follow each row."""
    height, width = message.height, message.width
    check_size(height, width)
    step = message.step or width * pixel_bytes
    if step < width * pixel_bytes or len(content) < height * step:
        raise BadEpisode(f"has too few bytes for {width}x{height} pixels of {message.encoding}")
    rows = np.frombuffer(content, np.uint8, height * step).reshape(height, step)
    return rows[:, : width * pixel_bytes]


def _as_rgb(rows: NDArray[np.uint8], width: int, layout: str) -> NDArray[Any]:
    import av

    if width % 2 or (layout.startswith("bayer") and len(rows) % 2):
        raise BadEpisode(f"has an odd size, which {layout} cannot have")
    frame = av.VideoFrame(width, len(rows), layout)
    plane = np.frombuffer(memoryview(frame.planes[0]), np.uint8).reshape(len(rows), -1)
    plane[:, : rows.shape[1]] = rows
    return frame.reformat(format="rgb24", threads=1).to_ndarray()


def _compressed_depth(content: memoryview, label: str, is_rvl: bool) -> NDArray[Any]:
    from PIL import Image

    try:
        # Some publishers write the PNG without the header, which only floats need.
        start = 0 if bytes(content[:4]) == b"\x89PNG" and label != "32fc1" else _DEPTH_HEADER.size
        if is_rvl:
            values = _from_rvl(content[start:])
        else:
            with Image.open(io.BytesIO(content[start:]), formats=["PNG"]) as image:
                check_size(image.height, image.width)
                values = np.asarray(image)
    except (OSError, ValueError, SyntaxError, IndexError, struct.error) as error:
        raise_if_passing(error)
        raise BadEpisode("is truncated or undecodable") from None
    if label != "32fc1":
        return values
    a, b = _DEPTH_HEADER.unpack_from(content)  # floats are stored as a / depth + b
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(values == 0, 0, a / (values.astype(np.float64) - b))


def _from_rvl(content: memoryview) -> NDArray[np.uint16]:
    """Wilson's code: a run of holes, a run of depths, and each depth's difference from the last.

    Each number is three bits a nibble, the lowest first. A nibble's fourth bit says that more come.
    """
    width, height = struct.unpack_from("<II", content)
    check_size(height, width)
    words = np.frombuffer(content, "<u4", (len(content) - 8) // 4, 8)
    nibbles = (words[:, None] >> np.arange(28, -1, -4) & 15).ravel()
    starts = np.flatnonzero(np.r_[True, nibbles[:-1] < 8])
    places = np.arange(len(nibbles)) - np.repeat(starts, np.diff(starts, append=len(nibbles)))
    numbers = np.add.reduceat((nibbles & 7) << 3 * places, starts)

    is_depth, is_difference = np.zeros(height * width, bool), np.zeros(len(numbers), bool)
    pixel = at = 0
    while pixel < len(is_depth):
        holes, depths = int(numbers[at]), int(numbers[at + 1])
        if min(holes, depths) < 0:
            raise ValueError
        is_depth[pixel + holes : pixel + holes + depths] = True
        is_difference[at + 2 : at + 2 + depths] = True
        pixel, at = pixel + holes + depths, at + 2 + depths
    zigzag = numbers[is_difference]
    depth = np.zeros(height * width, np.uint16)
    depth[is_depth] = np.cumsum(zigzag >> 1 ^ -(zigzag & 1)) & 0xFFFF
    return depth.reshape(height, width)
