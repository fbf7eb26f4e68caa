"""Defines the three rules that pair frames with steps: by row, by time, and by a given index."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
from xxhash import xxh3_128_hexdigest

from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.cameras import Alignment, Frame, FrameStream, Videos
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.steps import Steps

_CLOCK_SLACK = 0.001


@dataclass(frozen=True)
class InOneFile:
    """A base class for readers of rows or frames that read a single file.

    The cache key is the subclass's name and its fields other than `file`.
    """

    file: str

    @property
    def files(self) -> tuple[str, ...]:
        return (self.file,)

    @property
    def cache_key(self) -> tuple[object, ...]:
        return type(self).__name__, *astuple(self)[1:]


@dataclass(frozen=True, slots=True)
class Clip:
    """The time range of a video that shows one episode."""

    file: str
    start: float = 0.0
    end: float | None = None

    @property
    def files(self) -> tuple[str, ...]:
        return (self.file,)

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "clip", self.start, self.end

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        last = -math.inf
        for time, frame in videos.frames(root / self.file, self.start, self.end):
            if time < last and self.end is not None:
                raise BadEpisode(
                    "gives its frames' times out of order, as AVI does with B-frames, so no "
                    "episode can be cut out of it. Encode it again as MP4"
                )
            yield (last := time), frame


@dataclass(frozen=True, slots=True)
class ByTime:
    """Pairs each step with the video frame nearest in time, or one to one if the counts agree."""

    clip: FrameStream  # of one video file
    listed_steps: int | None

    @property
    def streams(self) -> tuple[FrameStream, ...]:
        return (self.clip,)

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "timed", self.listed_steps

    def align(self, steps: Steps, times: Sequence[Floats]) -> Alignment:
        (frames,) = times
        # Equal counts outrank the clock: recorders' timestamps drift by whole frames.
        if len(frames) == steps.recorded:
            return Alignment.in_one_stream(np.arange(len(steps)))
        mismatch = f"{self.clip.files[0]} has {len(frames):,} frames for {steps.recorded:,} rows"
        if self.listed_steps not in (None, steps.recorded):
            raise BadEpisode(f"{mismatch}, and the listing gives it {self.listed_steps:,} steps")
        if np.isnan(steps.time).any() or np.any(np.diff(steps.time) <= 0):
            raise BadEpisode(f"{mismatch}, and its table has no rising timestamps to pair them by")
        if len(frames) < 2 or np.any(np.diff(frames) <= 0):
            raise BadEpisode(mismatch)
        nearest = np.searchsorted((frames[1:] + frames[:-1]) / 2, steps.time)
        apart = np.abs(frames[nearest] - steps.time) > np.median(np.diff(frames)) / 2 + _CLOCK_SLACK
        if apart.any():
            step = apart.argmax()
            raise BadEpisode(f"{mismatch}, and none near step {step} at {steps.time[step]:.3f} s")
        more = "more" if len(frames) > steps.recorded else "fewer"
        note = f"a video has {more} frames than the table has rows, so they are paired by time"
        return Alignment.in_one_stream(nearest, note)


@dataclass(frozen=True, slots=True)
class ByRow:
    """A rule that matches camera frames to an episode's steps: frame N goes with row N."""

    streams: tuple[FrameStream, ...]
    label: str = ""  # names the frames in a message
    # By how many the frames may outnumber the episode's rows, skipped ones included. -1 lets the
    # last be missing, which trims its step. None is for streams that other episodes share.
    surplus: tuple[int, ...] | None = (0,)
    first: int = 0  # the frame of row 0
    lengths: tuple[int, ...] = ()  # of the streams, where they are known without reading them

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "by row", self.label, self.surplus, self.first

    def align(self, steps: Steps, times: Sequence[Floats]) -> Alignment:
        lengths = self.lengths or tuple(map(len, times))
        frames, rows = sum(lengths), steps.recorded + steps.skipped
        wanted = self.first + steps.row
        if self.surplus is None:
            if wanted.max(initial=-1) >= frames:
                raise BadEpisode(f"{self.label} has {frames:,} frames, and none for its last rows")
        elif frames - rows not in self.surplus or not (wanted < frames).any():
            found = f"{frames:,} frames for {rows:,} {'rows' if steps.skipped else 'steps'}"
            if 0 not in self.surplus:
                more = "more" if self.surplus[0] > 0 else "fewer"
                found += f", where the other episodes have one {more}"
            raise BadEpisode(f"{self.label} has {found}")
        return _in_streams(wanted[wanted < frames], lengths)


@dataclass(frozen=True, slots=True)
class ByIndex:
    """Pairs a camera's numbered frames with an episode's steps, in the order of their numbers.

    The numbers must be the steps' row numbers, or else count up from 0 or 1 without a gap. If
    `column` is set, the pairing was made while reading the steps, and is taken from `Steps.frames`.
    """

    streams: tuple[FrameStream, ...]
    label: str  # names the frames in a message
    numbers: Sequence[int] | Ints = ()  # of each frame, with the streams laid end to end
    # Where episodes share the streams: for each stream, the positions of this episode's frames.
    positions: Sequence[Ints] = ()
    column: int | None = None  # of `Steps.frames`

    @property
    def cache_key(self) -> tuple[object, ...]:
        if self.column is not None:
            return "by index", self.column
        arrays = (np.asarray(array, np.int64) for array in (self.numbers, *self.positions))
        return "by index", self.label, [xxh3_128_hexdigest(array.tobytes()) for array in arrays]

    def align(self, steps: Steps, times: Sequence[Floats]) -> Alignment:
        if self.column is not None:
            return Alignment.in_one_stream(steps.frames[:, self.column])
        order = np.argsort(self.numbers, kind="stable")
        numbers, frames = np.asarray(self.numbers)[order], len(order)
        lacks_only_trimmed = frames == len(steps) and numbers[0] == 0 and not steps.skipped
        if frames != steps.recorded and not lacks_only_trimmed:
            raise BadEpisode(f"{self.label} has {frames:,} frames for {steps.recorded:,} steps")
        if not np.array_equal(numbers[: len(steps)], steps.row):
            check_frame_numbers(numbers, min(int(numbers[0]), 1), self.label)
        shown = order[: len(steps)]
        if not self.positions:
            return _in_streams(shown, [*map(len, times)])
        streams = np.repeat(np.arange(len(self.positions)), [*map(len, self.positions)])
        return Alignment(streams[shown], np.concatenate(self.positions)[shown])


def _in_streams(frames: Ints, lengths: Sequence[int]) -> Alignment:
    """Converts frame numbers that count through several files into a file and a position in it."""
    starts = np.cumsum([0, *lengths[:-1]])
    streams = np.searchsorted(starts, frames, side="right") - 1
    return Alignment(streams, frames - starts[streams])


@dataclass(frozen=True, slots=True)
class Frames:
    """Reads a camera's frames from the numbered image files in one folder."""

    folder: str
    files: tuple[str, ...]  # in the order of their numbers
    numbers: tuple[int, ...]

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "frames", self.numbers[0], self.numbers[-1]

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        return ((math.nan, (root / file).read_bytes()) for file in self.files)

    def track(self) -> ByIndex:
        """Returns a rule that gives each step of an episode one of a folder's numbered images."""
        return ByIndex((self,), self.folder, self.numbers)


def check_frame_numbers(numbers: Ints, first: int, what: str) -> None:
    """Raises BadEpisode unless a camera's sorted frame `numbers` count up from `first`."""
    wrong = numbers != np.arange(first, first + len(numbers))
    if wrong.any():
        at = wrong.argmax()
        if at and numbers[at] == numbers[at - 1]:
            raise BadEpisode(f"{what} repeats frame {numbers[at]}")
        raise BadEpisode(f"{what} has a gap: frame {numbers[at]} stands where {first + at} should")
