"""Converts images that are stored as arrays, in any usual type, range and axis order, to RGB."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.errors import BadEpisode

Frames = Iterable[NDArray[Any] | None]
Levels = tuple[int, int]  # the values of black and of white
AS_STORED: Levels = (0, 0)  # for depth, which has neither

_CHANNELS = (1, 3, 4)
# Anything smaller is more likely a matrix, or a list of points.
_SHORTEST_SIDE, _SHORTEST_COLOUR_SIDE = 16, 8

# The values of black and of white, and what the brightest value must reach for that to be
# believed. Between them lie standardised images and 12-bit ones, whose white cannot be known.
_FLOAT_RANGES = {(0, 1): -1, (-1, 1): -1, (0, 255): 8}
_INTEGER_RANGES = {(0, 255): 0, (0, 65535): 4096}
_OVERSHOOT = 0.1  # of white: resizing with a sharp filter leaves some
_ZERO_MEAN = 1e-4  # of a frame's range: no scene comes so close by chance


class PixelRange(NamedTuple):
    """The range of the pixel values in some frames, which shows what stands for black and white."""

    low: float
    high: float
    is_float: bool
    is_centred: bool  # whether each frame has had its own mean taken off

    @property
    def ranges(self) -> dict[Levels, int]:
        return _FLOAT_RANGES if self.is_float else _INTEGER_RANGES

    @property
    def is_blank(self) -> bool:
        return self.low == self.high == 0

    def fits(self, levels: Levels) -> bool:
        """Tells whether a measured pixel range fits a black-to-white scale, such as 0 to 255.

        It is false if a narrower common scale fits too: pixels from 0 to 1 do not fit 0 to 255.
        """
        black, white = levels
        slack = _OVERSHOOT * white * self.is_float
        narrower = (
            other
            for other in self.ranges
            if other != levels and black <= other[0] < other[1] <= white
        )
        return black - slack <= self.low <= self.high <= white + slack and not any(
            low <= self.low and self.high <= high for low, high in narrower
        )


def is_image(shape: Sequence[int], dtype: str) -> bool:
    """Tells whether an array of this shape and type is an image of some kind, usable or not."""
    if len(shape) == 3 and shape[2] == 3 and dtype == "uint8":
        return min(shape) > 0
    in_colour = len(shape) == 3 and (shape[0] in (3, 4) or shape[2] in (3, 4))
    shortest = _SHORTEST_COLOUR_SIDE if in_colour else _SHORTEST_SIDE
    return sum(side >= shortest for side in shape) >= 2 and min(shape) > 0


def channels_last(frame: NDArray[Any]) -> NDArray[Any]:
    """Returns a frame as [H, W, 1 or 3]. A fourth channel is alpha or depth, and is dropped."""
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


def as_frames(read: Callable[[], Frames], usual: Levels | None) -> Iterator[NDArray[Any] | None]:
    """Yields a camera's arrays as frames: depth as it is stored, and the rest as RGB uint8.

    Frames of another type are read twice: first to find the values of black and white, then to
    scale them. `usual` has those values for this camera in the whole dataset, if they are known.
    """
    levels = None
    for stored in read():
        if stored is None or usual == AS_STORED:
            yield stored
            continue
        frame = channels_last(stored)
        if frame.dtype != np.uint8:
            black, white = levels = levels or _levels_of(span_of(read()), usual)
            scaled = (frame.astype(np.float32) - black) * (255 / (white - black))
            frame = np.rint(scaled).clip(0, 255).astype(np.uint8)
        yield frame if frame.shape[2] == 3 else frame.repeat(3, axis=2)


def _levels_of(span: PixelRange, usual: Levels | None) -> Levels:
    if usual is None or span.is_blank:  # zeros stand in for a camera that is not there
        return black_and_white([span])
    if not span.fits(usual):
        raise BadEpisode(
            f"has pixels from {span.low:.4g} to {span.high:.4g}, where this camera's run from "
            f"{usual[0]} to {usual[1]} in the other episodes"
        )
    return usual


def span_of(frames: Frames) -> PixelRange:
    low, high, is_float, is_centred = np.inf, -np.inf, False, True
    for frame in (channels_last(frame) for frame in frames if frame is not None):
        least, most = float(frame.min()), float(frame.max())
        low, high, is_float = (
            np.minimum(low, least),
            np.maximum(high, most),
            frame.dtype.kind in "fb",
        )
        is_centred = is_centred and bool(
            abs(frame.mean(dtype=np.float64)) <= _ZERO_MEAN * (most - least)
        )
    return PixelRange(float(low), float(high), is_float, is_centred and low < 0)


def sampled_span(frames: Any, count: int) -> PixelRange | None:
    """Returns the range of the pixels in up to `count` frames, from the first to the last."""
    if not len(frames):
        return None
    chosen = np.linspace(0, len(frames) - 1, min(count, len(frames)), dtype=int)
    return span_of(frames[at] for at in chosen.tolist())


def black_and_white(spans: Sequence[PixelRange]) -> Levels:
    """Infers which pixel values stand for black and white in a camera, such as 0 and 255.

    It picks the pair that fits the most episodes' measured ranges, or raises BadEpisode.
    """
    spans = [span for span in spans if not span.is_blank] or spans
    ranges = {levels: bright for span in spans for levels, bright in span.ranges.items()}
    fitting = {levels: [span for span in spans if span.fits(levels)] for levels in ranges}
    best = max(fitting, key=lambda levels: len(fitting[levels]))
    if any(span.high >= ranges[best] for span in fitting[best]):
        return best
    low, high = min(span.low for span in spans), max(span.high for span in spans)
    raise BadEpisode(
        f"has pixels from {low:.4g} to {high:.4g}, which is none of the ranges 0 to 1, -1 to 1, "
        "0 to 255 and 0 to 65535"
    )
