"""Turns image messages into frames: raw pixels, what image_transport compressed, and depth."""

import base64
import io
import re
import struct
import zlib
from typing import Any, Literal

import numpy as np
import zstandard
from numpy.typing import NDArray

from robodata_pipeline.core.cameras import Frame
from robodata_pipeline.core.damage import raise_if_passing
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.media.geometry import check_size
from robodata_pipeline.sources.bags.pixels import (
    COLOUR_ENCODINGS,
    DEPTH_ENCODINGS,
    RawImage,
    unread_encoding,
)
from robodata_pipeline.sources.cameras import is_encoded_image

Kind = Literal["colour", "video", "depth"]

VIDEO_CODECS = {"h264": "h264", "h265": "hevc", "hevc": "hevc", "vp9": "vp9", "av1": "libdav1d"}

_DEPTH_HEADER = struct.Struct("<4xff")
# The zstd transport's: height, width, byte order, step, and the length of the encoding's name.
_ZSTD_HEADER = struct.Struct("<II?II")
_MOST_PIXEL_BYTES = 16  # padding included


def kind_of(message: Any) -> Kind | None:
    """Returns the kind of image in a message, if any. Raises BadEpisode if it cannot be read."""
    if not hasattr(message, "data") or not (label := label_of(message)):
        return None
    if label in VIDEO_CODECS:
        return "video"
    if label in DEPTH_ENCODINGS:
        return "depth"
    if _is_raw(message) or _is_zstd(message):
        if label not in COLOUR_ENCODINGS:
            raise unread_encoding(label)
    elif not (
        re.search("(?i)jpe?g|png|tiff|webp|^$", message.format)
        or is_encoded_image(content_of(message))
    ):
        raise BadEpisode(f"is compressed as '{message.format}', which is not read")
    return "colour"


def label_of(message: Any) -> str:
    """Returns the encoding of an image message's pixels, like "rgb8" or "h264", or else ""."""
    if _is_zstd(message):
        return _zstd_image(message).encoding
    text = message.encoding if _is_raw(message) else getattr(message, "format", None)
    if not isinstance(text, str):
        return ""
    return text.partition(";")[0].strip().lower().replace("h.26", "h26") or "jpeg"


def depth_unit(label: str) -> float | None:
    return DEPTH_ENCODINGS[label][1] if label in DEPTH_ENCODINGS else None


def content_of(message: Any) -> memoryview:
    data = message.data
    if isinstance(data, str):  # JSON
        return memoryview(base64.b64decode(data))
    return memoryview(bytes(data) if isinstance(data, list) else data).cast("B")


def frame_of(message: Any, as_depth: bool) -> Frame:
    """Converts a ROS image message other than video to a frame. Depth keeps its stored unit."""
    label, content = label_of(message), content_of(message)
    if as_depth and label not in DEPTH_ENCODINGS:
        raise BadEpisode(f"is {label}, not depth")
    if _is_zstd(message):
        image = _unpacked(_zstd_image(message))
    elif _is_raw(message):
        is_bigendian = bool(getattr(message, "is_bigendian", 0))
        image = RawImage(label, message.height, message.width, message.step, is_bigendian, content)
    else:
        compression = message.format.lower().partition(";")[2]
        if not as_depth:
            return _compressed_colour(content, label, compression)
        if "compresseddepth" in compression:
            return _compressed_depth(content, label, "rvl" in compression)
        return content
    return image.depth() if as_depth else image.rgb()


def _is_raw(message: Any) -> bool:
    return hasattr(message, "step") and hasattr(message, "encoding")


def _is_zstd(message: Any) -> bool:
    return getattr(message, "format", None) == "zstd"


def _zstd_image(message: Any) -> RawImage:
    """Reads the header of a ROS image in the zstd transport, leaving its pixels compressed."""
    content = content_of(message)
    if len(content) < _ZSTD_HEADER.size:
        raise BadEpisode("has a message that is too short for the zstd transport's header")
    height, width, is_bigendian, step, length = _ZSTD_HEADER.unpack_from(content)
    rest = content[_ZSTD_HEADER.size :]
    encoding = bytes(rest[: min(length, 32)]).decode(errors="replace").lower()
    return RawImage(encoding, height, width, step, is_bigendian, rest[length:])


def _unpacked(image: RawImage) -> RawImage:
    """Decompresses an image of the zstd transport, which in spite of its name may hold gzip."""
    check_size(image.height, image.width)
    most = _MOST_PIXEL_BYTES * image.height * image.width
    try:
        if image.content[:4] == zstandard.FRAME_HEADER:
            content = zstandard.ZstdDecompressor().stream_reader(bytes(image.content)).read(most)
        else:
            content = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(image.content, most)
    except (zlib.error, zstandard.ZstdError) as error:
        raise_if_passing(error)
        raise BadEpisode(f"is truncated or undecodable ({error})") from None
    return image._replace(content=content)


def _compressed_colour(content: memoryview, encoding: str, compression: str) -> Frame:
    """Converts a ROS CompressedImage to a frame, by its format, like "rgb8; jpeg compressed".

    Most files are ordinary pictures, and stay encoded so that a JPEG can be copied.
    """
    from robodata_pipeline.media.pixels import as_stored, to_pixels

    if encoding.startswith("bayer") or encoding == "mono16":
        values = as_stored(content)
        if values.ndim == 2:  # else the publisher has made colours of it already
            values = to_pixels(content, None)[..., 0] if values.itemsize == 1 else values
            stored = f"{encoding.rstrip('168')}{8 if values.itemsize == 1 else 16}"
            data = values.astype("u1" if values.itemsize == 1 else "<u2").tobytes()
            return RawImage(stored, len(values), values.shape[1], 0, False, data).rgb()
    elif compression and encoding.startswith(("rgb", "bgr")):
        # The publisher's encoder takes whatever it gets for BGR. The subscriber holds that it got
        # RGB unless the format says "compressed bgr". TIFF gets the image in its own order.
        got_bgr = encoding.startswith("bgr") and "tiff" in compression
        if not (got_bgr or "compressed bgr" in compression):
            return to_pixels(content, None)[..., ::-1]
    return content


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
    """Decodes a depth image compressed with RVL, Wilson's run-length, variable-length code.

    The code repeats three things: a count of empty pixels, a count of valid pixels, and each valid
    pixel's difference from the one before. Numbers are stored three bits to a nibble, the lowest
    first, and a nibble's fourth bit says that another follows.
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
