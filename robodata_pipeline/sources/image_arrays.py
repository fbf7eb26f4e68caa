"""Images that are stored as arrays of numbers, in any usual type, range and axis order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.errors import BadEpisode

Frames = Iterable[NDArray[Any] | None]

_CHANNELS = (1, 3, 4)
# Anything smaller is more likely a matrix, or a list of points.
_SHORTEST_SIDE, _SHORTEST_COLOUR_SIDE = 16, 8

# The values of black and of white, and what the brightest value must reach for that to be
# believed. Between them lie standardised images and 12-bit ones, whose white cannot be known.
_FLOAT_RANGES = ((0, 1, 0), (-1, 1, -1), (0, 255, 8))
_INTEGER_RANGES = ((0, 255, 0), (0, 65535, 4096))
_OVERSHOOT = 0.1  # of white: resizing with a sharp filter leaves some


def is_image(shape: Sequence[int], dtype: str) -> bool:
    """Whether an array of this shape is a frame of some kind, usable or not."""
    if len(shape) == 3 and shape[2] == 3 and dtype == "uint8":
        return min(shape) > 0
    in_colour = len(shape) == 3 and (shape[0] in (3, 4) or shape[2] in (3, 4))
    shortest = _SHORTEST_COLOUR_SIDE if in_colour else _SHORTEST_SIDE
    return sum(side >= shortest for side in shape) >= 2 and min(shape) > 0


def channels_last(frame: NDArray[Any]) -> NDArray[Any]:
    """[H, W, 1 or 3]. A fourth channel is alpha or depth, and goes."""
    shape = frame.shape
    while frame.ndim > 3 and len(frame) == 1:
        frame = frame[0]
    if frame.ndim == 2:
        return frame[..., None]
    if frame.ndim == 3 and frame.shape[2] in _CHANNELS:
        return frame[..., :3]
    if frame.ndim == 3 and frame.shape[0] in _CHANNELS:
        return frame[:3].transpose(1, 2, 0)
    raise BadEpisode(f"has the shape {list(shape)}, which is no image of 1, 3 or 4 channels")


def as_rgb(read: Callable[[], Frames]) -> Iterator[NDArray[np.uint8] | None]:
    """uint8 [H, W, 3]. Other types are read twice: no single frame shows their range."""
    levels = None
    for stored in read():
        if stored is None:
            yield None
            continue
        frame = channels_last(stored)
        if frame.dtype != np.uint8:
            black, white = levels = levels or black_and_white(read())
            scaled = (frame.astype(np.float32) - black) * (255 / (white - black))
            frame = np.rint(scaled).clip(0, 255).astype(np.uint8)
        yield frame if frame.shape[2] == 3 else frame.repeat(3, axis=2)


def black_and_white(frames: Frames) -> tuple[int, int]:
    """The usual range that these frames' values lie in."""
    low, high, is_float = np.inf, -np.inf, False
    for frame in (channels_last(frame) for frame in frames if frame is not None):
        low, high = np.minimum(low, float(frame.min())), np.maximum(high, float(frame.max()))
        is_float = frame.dtype.kind in "fb"
    for black, white, brightest in _FLOAT_RANGES if is_float else _INTEGER_RANGES:
        slack = _OVERSHOOT * white * is_float
        if black - slack <= low and brightest <= high <= white + slack:
            return black, white
    raise BadEpisode(
        f"has pixels from {low:.4g} to {high:.4g}, which is none of the ranges 0 to 1, -1 to 1, "
        "0 to 255 and 0 to 65535"
    )
