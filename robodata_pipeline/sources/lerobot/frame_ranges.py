"""Finds which frame of a shared video a time falls on, and which ranges overlap or leave gaps."""

from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from robodata_pipeline.media.video import VideoFacts


class FrameRange(NamedTuple):
    """The frames of one video from `first` up to `stop`. Bad metadata may put them outside it."""

    file: str
    first: int
    stop: int

    @property
    def length(self) -> int:
        return self.stop - self.first

    def __str__(self) -> str:
        return f"frames {self.first:,} to {self.stop - 1:,} of {self.file}"


Ranges = dict[int, FrameRange]  # by episode


def frame_at(video: "VideoFacts", seconds: float) -> int:
    """Returns the number of a video's frame at this time, extrapolating beyond the video's ends.

    In 60 frames at 10 fps, 1 s is frame 10, 7 s is frame 70, and -1 s is frame -10.
    """
    if seconds < 0:
        return round(max(seconds / video.period, -1e15))
    if seconds > video.end:
        return len(video.times) + round(min((seconds - video.end) / video.period, 1e15))
    return int(np.searchsorted(video.times, seconds - video.period / 2))


def without_conflicts(ranges: Ranges, frame_counts: Mapping[str, int]) -> Ranges:
    """Drops the episodes' frame ranges that lie outside their video, then those that overlap.

    Of 0-10, 10-30, 25-40 and 50-70 in 60 frames, only 0-10 is left.
    """
    inside = {
        number: frames
        for number, frames in ranges.items()
        if 0 <= frames.first < frames.stop <= frame_counts.get(frames.file, 0)
    }
    overlapping = set()
    furthest: dict[str, int] = {}  # for each video, the episode that reaches furthest so far
    for number, frames in sorted(inside.items(), key=lambda item: item[1]):
        earlier = furthest.get(frames.file)
        reached = 0 if earlier is None else inside[earlier].stop
        if frames.first < reached:
            overlapping |= {earlier, number}
        if frames.stop > reached:
            furthest[frames.file] = number
    return {number: frames for number, frames in inside.items() if number not in overlapping}


def gaps_between(ranges: Collection[FrameRange], frame_counts: Mapping[str, int]) -> list[int]:
    """Returns the length of each run of video frames that no episode's range covers.

    0-10 and 15-50 in 60 frames leave [5, 10].
    """
    starts = [FrameRange(file, 0, 0) for file in frame_counts]
    ends = [FrameRange(file, count, count) for file, count in frame_counts.items()]
    return [
        after.first - before.stop
        for before, after in pairwise(sorted([*ranges, *starts, *ends]))
        if before.file == after.file and after.first > before.stop
    ]
