"""Finds the black, blurred and frozen stretches of one camera in one episode.

Decoding every JPEG would add a tenth to a build. But their sizes are known: a black or blurred
frame is small, and a frozen one is as large as the one before. So sizes say where to look, and
only those frames are decoded. A sound episode takes ten to thirty.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.ranges import Ranges
from robodata_pipeline.core.source import Ints
from robodata_pipeline.review.measures.stretches import Mask, Stretch, runs, steps_in
from robodata_pipeline.review.rows import FlagKind

SHORTEST_SECONDS, FEWEST_FRAMES = 0.5, 5  # of a blurred or frozen stretch
BLACK_UP_TO = 16  # the brightest level
FROZEN_WITHIN = 3  # levels; video coding alone makes equal frames differ a little
LEAP_FROM = 12
SAME_SIZE_WITHIN = 1 / 2000
SMALL_BELOW = 0.85  # of the size of a detailed frame
BLURRED_BELOW = 0.5  # of its sharpness
_CODING_NOISE = 2  # the detail that JPEG itself gives a smooth image
_LEAST_SHARPNESS = 0.02
_SHARPNESS_SIDE = 200  # larger frames are scaled down to about this


class _Undecodable(Exception):
    def __init__(self, frame: int) -> None:
        self.frame = frame


def camera_stretches(
    episode: Episode,
    idle: Mask,
    camera: int,
    addresses: NDArray[Any],
    load: Callable[[NDArray[Any]], list[bytes]],
) -> tuple[float, list[Stretch]]:
    """The sharpness of a detailed frame, or 0 if none tells; and the faulty stretches.

    `addresses` has each step's FRAME_ADDRESS, and `load` gives the JPEGs at some of them.
    """
    (steps,) = np.nonzero(addresses["size"])
    if not len(steps):
        return 0, []
    shortest = max(FEWEST_FRAMES, min(steps_in(SHORTEST_SECONDS, episode.fps), len(steps)))
    frames = _Frames(addresses[steps], load, shortest)

    def stretch(kind: FlagKind, start: int, stop: int) -> Stretch:
        return Stretch.of(episode, kind, steps[start], steps[stop - 1] + 1, stop - start, camera)

    try:
        black = frames.black()
        found = [stretch("black", *run) for run in runs(black)]
        if black.all():
            return 0, found
        sharpness, blurred = frames.blurred(black)
        found += [stretch("blurred", *run) for run in blurred]
        moving = ~idle[steps]
        for start, stop in frames.frozen(black, moving):
            # While the robot rests, a simulated or a noiseless scene rightly stands still.
            if 2 * np.count_nonzero(moving[start:stop]) >= shortest or stop - start == len(steps):
                found.append(stretch("frozen", start, stop))
        return sharpness, found
    except _Undecodable as fault:
        return 0, [stretch("undecodable", fault.frame, fault.frame + 1)]


class _Frames:
    def __init__(
        self, addresses: NDArray[Any], load: Callable[[NDArray[Any]], list[bytes]], shortest: int
    ) -> None:
        self._addresses, self._load, self._shortest = addresses, load, shortest
        self._sizes = addresses["size"].astype(np.int64)
        self._by_size = np.argsort(self._sizes, kind="stable").tolist()
        self._checks = addresses["check"].tolist()
        self._thumbnails: dict[int, NDArray[np.int16]] = {}

    def black(self) -> Mask:
        def is_lit(frame: int) -> bool:
            return bool(self._thumbnail(frame).max() > BLACK_UP_TO)

        black = np.zeros(len(self._sizes), bool)
        if not is_lit(self._by_size[0]):
            black[self._by_size[: bisect_left(self._by_size, True, key=is_lit)]] = True
        return black

    def blurred(self, black: Mask) -> tuple[float, Ranges]:
        """Against one of the episode's largest frames, whose sharpness comes first."""
        lit = self._by_size[np.count_nonzero(black) :]
        detailed, sizes = lit[len(lit) * 9 // 10], self._sizes
        sharp = self._sharpness(detailed)
        small = (sizes < SMALL_BELOW * sizes[detailed]) & ~black
        blurred = np.zeros_like(small)
        for start, stop in self._long(runs(small)):
            for frame in range(start + self._shortest // 2, stop, self._shortest):
                if not blurred[frame] and 0 < self._sharpness(frame) < BLURRED_BELOW * sharp:
                    as_small = sizes[start:stop] < sizes[frame] / SMALL_BELOW
                    first, last = _run_around(as_small, frame - start)
                    blurred[start + first : start + last] = True
        return sharp, self._long(runs(blurred))

    def frozen(self, black: Mask, moving: Mask) -> Iterator[tuple[int, int]]:
        count, stride = len(self._sizes), self._shortest // 2
        if count < self._shortest:
            return
        steady = np.abs(np.diff(self._sizes)) <= 2 + SAME_SIZE_WITHIN * self._sizes[1:]
        # Every stretch that is long enough holds two neighbours of this grid.
        grid: Ints = np.arange(0, count, stride)

        def between(mask: Mask) -> Ints:
            return np.diff(np.concatenate([[0], np.cumsum(mask)])[grid])

        suspects = grid[:-1][(2 * between(steady) > stride) & (between(moving) > 0)].tolist()
        if self._alike(self._by_size[0], self._by_size[-1]):  # too noisy for sizes to tell
            suspects.insert(0, 0)
        done = 0
        for frame in suspects:
            if frame >= done and not black[frame] and self._alike(frame, frame + stride):
                start = self._last_alike(frame, done, -stride)
                done = self._last_alike(frame, count - 1, stride) + 1
                if done - start >= self._shortest and self._is_freeze(start, done):
                    yield start, done

    def _is_freeze(self, start: int, stop: int) -> bool:
        """A quiet scene varies a little and wakes gently. A freeze repeats, or ends in a leap."""
        if stop == len(self._checks) or 2 * len(set(self._checks[start:stop])) <= stop - start:
            return True
        return not self._alike(stop - 1, stop, LEAP_FROM)

    def _last_alike(self, frame: int, end: int, stride: int) -> int:
        """The furthest frame towards `end` that still shows what `frame` does."""
        last = frame
        for step in (stride, 1 if stride > 0 else -1):
            while (end - last - step) * step >= 0 and self._alike(frame, last + step):
                last += step
        return last

    def _alike(self, one: int, other: int, within: int = FROZEN_WITHIN) -> bool:
        if self._checks[one] == self._checks[other]:
            return True
        first, second = self._thumbnail(one), self._thumbnail(other)
        return first.shape == second.shape and np.abs(first - second).max() <= within

    def _long(self, found: Ranges) -> Ranges:
        return [run for run in found if run[1] - run[0] >= self._shortest]

    def _thumbnail(self, frame: int) -> NDArray[np.int16]:
        """At an eighth of the size, which costs least and averages noise away."""
        if (check := self._checks[frame]) not in self._thumbnails:
            self._thumbnails[check] = self._decode(frame, 1).astype(np.int16)
        return self._thumbnails[check]

    def _sharpness(self, frame: int) -> float:
        """Fine detail as a share of coarse detail, so that contrast and content count little."""
        image = self._decode(frame, _SHARPNESS_SIDE)
        height, width = image.shape
        # The middle, because padding has a sharp edge.
        middle = image[height // 4 : -height // 4, width // 4 : -width // 4].astype(np.float32)

        def detail(apart: int) -> float:
            """The mean square of the second difference, across and down."""
            bends = [
                lines[:, 2 * apart :] - 2 * lines[:, apart:-apart] + lines[:, : -2 * apart]
                for lines in (middle[::3], middle.T[::3])
            ]
            squares = sum(float(np.vdot(bend, bend)) for bend in bends)
            return squares / max(sum(bend.size for bend in bends), 1) - _CODING_NOISE

        coarse = detail(6)
        return (
            math.sqrt(max(detail(1) / coarse, _LEAST_SHARPNESS**2)) if coarse > _CODING_NOISE else 0
        )

    def _decode(self, frame: int, side: int) -> NDArray[np.uint8]:
        (jpeg,) = self._load(self._addresses[frame : frame + 1])
        try:
            gray = simplejpeg.decode_jpeg(
                jpeg, "GRAY", min_height=side, min_width=side, strict=False
            )
        except ValueError:
            raise _Undecodable(frame) from None
        return np.asarray(gray[..., 0])


def _run_around(mask: Mask, at: int) -> list[int]:
    return next(run for run in runs(mask) if run[0] <= at < run[1])
