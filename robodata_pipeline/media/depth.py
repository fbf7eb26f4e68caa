"""Converts depth maps to what the shards hold: uint16 [H, W] millimetres, with 0 for a hole."""

import io
import zlib
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robodata_pipeline.core.cameras import DepthCodes
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.media.geometry import Size, check_size, fit
from robodata_pipeline.media.pixels import Encoded, as_stored

Depth = NDArray[np.uint16]

FARTHEST = 65_535
_CODES = 4096
# No camera sees a whole scene this close. Metres that are taken for millimetres look so.
_TOO_NEAR = 10
_NEAR_TO_FAR = np.array(
    [(255, 240, 120), (245, 130, 45), (195, 55, 110), (95, 50, 175), (35, 75, 135)]
)


def one_channel(frame: Encoded | NDArray[Any]) -> NDArray[Any]:
    """Returns the values [H, W] of a depth array or image, in whatever unit they are stored."""
    values = frame if isinstance(frame, np.ndarray) else as_stored(frame)
    sides = [side for side in values.shape if side != 1] if values.ndim > 2 else values.shape
    if len(sides) != 2 or values.dtype.kind not in "fiu" or values.itemsize == 1:
        raise BadEpisode(
            f"is {values.dtype}{list(values.shape)}, where depth has one channel of more than "
            "8 bits. A picture of depth can go into `cameras`"
        )
    check_size(*sides)
    return values.reshape(sides)


def to_millimetres(values: NDArray[Any], unit: float) -> Depth:
    """Converts depth values to uint16 millimetres. What 16 bits cannot hold becomes 0, no depth.

    `unit` is the metres that a value of 1 stands for.
    """
    if values.dtype == np.uint16 and unit == 0.001:
        return values
    with np.errstate(over="ignore"):
        exact = np.multiply(values, unit * 1000, dtype=np.float64)
    is_measured = np.isfinite(exact) & (exact > 0)
    fits = is_measured & (exact < FARTHEST + 0.5)
    depth = np.rint(np.where(fits, exact, 0)).astype(np.uint16)
    if is_measured.any() and depth.max() < (_TOO_NEAR if values.dtype.kind == "f" else 1):
        measured = exact[is_measured]
        raise BadEpisode(
            f"has distances from {measured.min():.4g} to {measured.max():.4g} mm, with none from "
            f"{_TOO_NEAR} to {FARTHEST:,}. Check `depth_unit`"
        )
    return depth


def from_codes(codes: NDArray[Any], meaning: DepthCodes) -> Depth:
    """Converts the 12-bit codes of a LeRobot depth video to millimetres."""
    if codes.max() >= _CODES:
        raise BadEpisode("has more than the 12 bits that its dataset declares for depth")
    return _distances(meaning).take(codes)


@lru_cache
def _distances(meaning: DepthCodes) -> Depth:
    """Returns the millimetres that each of a depth video's 4,096 codes stands for."""
    near, far, shift, is_log = meaning
    spaced = np.geomspace if is_log else np.linspace
    metres = spaced(near + shift, far + shift, _CODES) - shift
    metres[0] = 0  # holes are stored as the nearest distance
    return to_millimetres(metres, 1)


def fit_depth(depth: Depth, size: Size | None) -> Depth:
    """Scales a depth map to fit `size`, and pads it with zeros on both sides.

    Each pixel takes its nearest neighbour's value: a mean would put points between an object and
    the wall behind it.
    """
    if size is None or size == depth.shape:
        return np.ascontiguousarray(depth)
    top, left, height, width = fit((depth.shape[0], depth.shape[1]), size)
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(depth.shape, (height, width), strict=True)
    )
    canvas = np.zeros(size, np.uint16)
    canvas[top : top + height, left : left + width] = depth[rows][:, columns]
    return canvas


def depth_png(depth: Depth) -> bytes:
    """Encodes a depth map as a 16-bit PNG."""
    png = io.BytesIO()
    # On a sensor's noise, run lengths are six times as fast as the default, for 3% more bytes.
    Image.fromarray(depth).save(png, "PNG", compress_level=1, compress_type=zlib.Z_RLE)
    return png.getvalue()


def read_depth(png: Encoded) -> Depth:
    """Decodes a sample's depth PNG to millimetres. Raises BadEpisode if it is damaged."""
    return one_channel(png).astype(np.uint16)


def in_colour(depth: Depth, limits: tuple[float, float] | None = None) -> NDArray[np.uint8]:
    """Paints a depth map as RGB [H, W, 3]: yellow is near, blue is far, and holes are black.

    `limits` are the millimetres of those two colours. By default they suit this frame.
    """
    is_measured = depth > 0
    near, far = limits or (np.percentile(depth[is_measured], (1, 99)) if depth.any() else (0, 1))
    shades = np.clip((depth - float(near)) * (255 / max(far - near, 1)), 0, 255).astype(np.uint8)
    stops = np.linspace(0, 255, len(_NEAR_TO_FAR))
    palette = np.stack(
        [np.interp(np.arange(256), stops, channel) for channel in _NEAR_TO_FAR.T], axis=1
    )
    return np.asarray(palette.astype(np.uint8)[shades] * is_measured[..., None])
