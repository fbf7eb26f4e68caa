"""Measures how a camera's frames look in the source, before any scaling, crop or encoding.

It runs while the frames are read anyway, and must cost little beside that. So every frame gets
only a cheap figure for its detail, which for a JPEG is its size. Darkness and blur lower
that figure, and frames that agree in it share one close look at the pixels.
"""

import math
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from robodata_pipeline.core.cameras import Frame, UpsideDown
from robodata_pipeline.core.errors import BadEpisode

BLACK_UP_TO = 16  # the level of the brightest block
UNDECODABLE = -1  # in place of that level

_BLOCK = 8  # pixels a side, whose mean is free of most noise
_SAME_WITHIN = 4  # levels of a block; video coding alone makes equal frames differ a little
_REPEATS_WITHIN = 0.5  # levels; a real sensor's noise changes some block by more
_DETAIL_STEP = math.log(1.12)  # frames within one such step share a close look
_FRAMES_FOR_A_LOOK = 300
_ROWS_SAMPLED = 8
_SHARPNESS_SIDE = 200  # larger frames are scaled down to between this and twice this
_CODING_NOISE = 2.5  # the detail that rounding and compression give a smooth image
_LEAST_SHARPNESS = 0.02
_LUMA_FIRST = re.compile(r"yuvj?4\d\dp|nv12|nv21|gray")  # pixel formats, of 8 bits
_BLOCK_WEIGHTS = np.full(_BLOCK, 2 / _BLOCK**2, np.float32)
_ENCODED = bytes, memoryview

Grey = NDArray[np.uint8]


class Look(NamedTuple):
    """The measures of one camera frame that reveal black, blurred or frozen video."""

    picture: int = 0  # frames that show the same thing have the same number; 0 for no image
    change: int = 0  # the levels by which a new picture differs from the last, in any block
    brightest: int = 0  # the level of its brightest block
    sharpness: float = 0  # fine detail as a share of coarse detail; 0 where it has neither
    repeats: bool = False  # whether it equals the frame before more closely than noise allows


LOOK = np.dtype([*zip(Look._fields, ("<u8", "u1", "<i2", "<f4", "?"), strict=True)])


class LookMeter:
    """Measures the brightness, sharpness and change of one camera's frames, given in order."""

    def __init__(self) -> None:
        self._last = Look()
        # The block means of the video frame that began the last picture, and of the last frame.
        self._first_blocks = self._last_blocks = np.zeros(0, np.float32)
        self._close_looks: dict[float, tuple[int, float]] = {}  # by kind of detail
        self._uses: dict[float, int] = {}

    def measure(self, frame: Frame) -> Look:
        frame = frame.frame if isinstance(frame, UpsideDown) else frame
        # A still that repeats does so exactly. A video's frames only come close.
        change, repeats = 255, True
        if isinstance(frame, _ENCODED):
            pixels, picture = None, xxh3_64_intdigest(frame)
        elif isinstance(frame, np.ndarray):
            pixels, picture = frame[..., 1], xxh3_64_intdigest(np.ascontiguousarray(frame).data)
        else:
            pixels = _luma(frame)
            picture, change, repeats = self._compare_blocks(pixels)
        if picture == self._last.picture:
            return self._last._replace(repeats=repeats)
        kind = _step_of(len(frame)) if pixels is None else _kind_of_detail(pixels)
        self._last = Look(picture, change, *self._shared_look(frame, kind))
        return self._last

    def _compare_blocks(self, luma: Grey) -> tuple[int, int, bool]:
        """Compares a frame's brightness with that of earlier frames, to detect frozen video.

        Returns a hash that near-identical frames in a row share, how much the frame changed, and
        whether it repeats the previous one. Change is measured from the first of those
        near-identical frames, so that slow motion adds up.
        """
        before, blocks, change = self._last_blocks, _block_means(luma), 255
        self._last_blocks = blocks
        if 0 < len(blocks) == len(before):
            change = int(np.abs(blocks - self._first_blocks).max())
        if change < _SAME_WITHIN:
            return self._last.picture, 0, bool(np.abs(blocks - before).max() < _REPEATS_WITHIN)
        self._first_blocks = blocks
        return xxh3_64_intdigest((blocks if len(blocks) else luma).tobytes()), change, False

    def _shared_look(self, frame: Frame, kind: float) -> tuple[int, float]:
        """Returns a frame's peak brightness and sharpness, often reused from a similar frame.

        Frames count as similar if they have the same `kind`, a rough measure of their amount of
        detail.
        """
        uses = self._uses[kind] = self._uses.get(kind, 0) + 1
        if kind in self._close_looks and uses % _FRAMES_FOR_A_LOOK:
            return self._close_looks[kind]
        brightest, sharpness = _close_look(frame)
        if brightest > BLACK_UP_TO:  # one black frame earns a flag, so none is guessed
            self._close_looks[kind] = brightest, sharpness
        return brightest, sharpness


def _luma(frame: Frame) -> Grey:
    """Gives the brightness of a video frame's pixels, without a copy in the usual formats."""
    if not _LUMA_FIRST.fullmatch(frame.format.name):
        frame = frame.reformat(format="gray", threads=1)
    plane = frame.planes[0]
    return np.ndarray((plane.height, plane.width), np.uint8, plane, 0, (plane.line_size, 1))


def _block_means(luma: Grey) -> NDArray[np.float32]:
    """Returns the mean brightness of each 8 by 8 block of an image, using every second row."""
    down, across = (side // _BLOCK for side in luma.shape)
    rows = luma[: down * _BLOCK : 2, : across * _BLOCK].reshape(down, _BLOCK // 2, across * _BLOCK)
    sums = rows.sum(axis=1, dtype=np.uint16).astype(np.float32)
    return np.asarray(sums.reshape(-1, _BLOCK) @ _BLOCK_WEIGHTS)


def _step_of(detail: float) -> float:
    """Returns the bin of an image's amount of detail, on a scale whose bins grow by 12% each."""
    return math.log(detail + 0.1) // _DETAIL_STEP


def _kind_of_detail(pixels: Grey) -> float:
    """Returns a cheap label that similar frames share, so that they can share costly measurements.

    The label reflects how much detail a few rows of pixels have, and whether they are dark.
    """
    stride = max(len(pixels) // _ROWS_SAMPLED, 1)
    rows = pixels[stride // 2 :: stride].astype(np.float32).ravel()
    changes = rows[2:] - rows[:-2]
    step = _step_of(math.sqrt(changes.dot(changes) / len(rows)))
    return step if rows.max() > 3 * BLACK_UP_TO else step + 0.5


def _close_look(frame: Frame) -> tuple[int, float]:
    """Decodes a camera frame, and measures its brightest patch's level and its sharpness."""
    from PIL import Image

    from robodata_pipeline.media.pixels import decode_jpeg, jpeg_size, to_pixels

    is_encoded = isinstance(frame, _ENCODED)
    if is_encoded and (size := jpeg_size(frame)):
        factor = _shrink_factor(size)
        try:
            grey = Image.fromarray(decode_jpeg(frame, size, "GRAY", factor)[..., 0])
        except BadEpisode:  # it was copied on trust
            return UNDECODABLE, 0
    else:
        if is_encoded or isinstance(frame, np.ndarray):
            whole = Image.fromarray(to_pixels(frame, None)).convert("L")
        else:
            whole = Image.fromarray(frame.to_ndarray(format="gray", threads=1))
        factor = _shrink_factor(whole.size)
        grey = whole.reduce(factor)
    blocks = np.asarray(grey.reduce(_BLOCK // factor))
    return int(blocks.max()), _sharpness(np.asarray(grey))


def _shrink_factor(size: tuple[int, int]) -> int:
    return next((factor for factor in (8, 4, 2) if min(size) >= factor * _SHARPNESS_SIDE), 1)


def _sharpness(grey: Grey) -> float:
    """Measures an image's sharpness as the ratio of its fine detail to its coarse detail.

    Being a ratio, it depends little on contrast.
    """
    height, width = grey.shape
    # The middle, because a source may have padded its frames, and padding has a sharp edge.
    middle = grey[height // 4 : -height // 4, width // 4 : -width // 4].astype(np.float32)

    def detail(apart: int) -> float:
        """Measures an image's detail at a scale of `apart` pixels.

        That is the mean square of the second differences of pixels at that distance.
        """
        bends = [
            lines[:, 2 * apart :] - 2 * lines[:, apart:-apart] + lines[:, : -2 * apart]
            for lines in (middle[::3], middle.T[::3])
        ]
        squares = sum(float(np.vdot(bend, bend)) for bend in bends)
        return squares / max(sum(bend.size for bend in bends), 1) - _CODING_NOISE

    coarse = detail(6)
    return math.sqrt(max(detail(1) / coarse, _LEAST_SHARPNESS**2)) if coarse > _CODING_NOISE else 0
