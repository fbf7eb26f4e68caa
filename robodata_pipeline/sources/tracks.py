"""The rules that pair frames with steps."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.source import Alignment, Floats, Frame, FrameStream, Ints, Steps, Videos

_CLOCK_SLACK = 0.001


@dataclass(frozen=True)
class InOneFile:
    """For tables and frame streams whose other fields say all about how one file is read."""

    file: str

    @property
    def files(self) -> tuple[str, ...]:
        return (self.file,)

    @property
    def cache_key(self) -> tuple[object, ...]:
        return type(self).__name__, *astuple(self)[1:]


@dataclass(frozen=True, slots=True)
class Clip:
    """One episode's stretch of a video."""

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
class Timed:
    """A clip whose frames pair with rows in order if they are as many, and else by time."""

    clip: Clip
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
        mismatch = f"{self.clip.file} has {len(frames):,} frames for {steps.recorded:,} rows"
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
    """A frame stream with one frame for each row of the episode's table."""

    stream: FrameStream

    @property
    def streams(self) -> tuple[FrameStream, ...]:
        return (self.stream,)

    @property
    def cache_key(self) -> tuple[object, ...]:
        return ("by row",)

    def align(self, steps: Steps, times: Sequence[Floats]) -> Alignment:
        return Alignment.in_one_stream(steps.row)


@dataclass(frozen=True, slots=True)
class InOrder:
    """A frame stream that must have exactly one frame for each step."""

    stream: FrameStream
    label: str

    @property
    def streams(self) -> tuple[FrameStream, ...]:
        return (self.stream,)

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "in order", self.label

    def align(self, steps: Steps, times: Sequence[Floats]) -> Alignment:
        frames, recorded = len(times[0]), steps.recorded
        if frames != recorded:
            raise BadEpisode(f"{self.label} has {frames:,} frames for {recorded:,} steps")
        return Alignment.in_one_stream(np.arange(len(steps)))


@dataclass(frozen=True, slots=True)
class Frames:
    """A folder with one image for each kept step."""

    folder: str
    files: tuple[str, ...]  # in the order of their numbers
    numbers: tuple[int, ...]

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "frames", self.numbers[0], self.numbers[-1]

    @property
    def streams(self) -> tuple[FrameStream, ...]:
        return (self,)

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        return ((math.nan, (root / file).read_bytes()) for file in self.files)

    def align(self, steps: Steps, times: Sequence[Floats]) -> Alignment:
        alignment = InOrder(self, self.folder).align(steps, times)
        if not np.array_equal(self.numbers[: len(steps)], steps.row):  # named after their rows
            check_frame_numbers(np.array(self.numbers), min(self.numbers[0], 1), self.folder)
        return alignment


def check_frame_numbers(numbers: Ints, first: int, what: str) -> None:
    """`numbers` are sorted, and should count up from `first`."""
    wrong = numbers != np.arange(first, first + len(numbers))
    if wrong.any():
        at = wrong.argmax()
        if at and numbers[at] == numbers[at - 1]:
            raise BadEpisode(f"{what} repeats frame {numbers[at]}")
        raise BadEpisode(f"{what} has a gap: frame {numbers[at]} stands where {first + at} should")
