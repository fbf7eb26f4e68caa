"""Compares where the listing and the files each put episodes in a camera's shared videos.

The listing gives each episode a file and two times. Counting lays the episodes end to end in order,
and applies only if their rows fill the videos exactly. stretches.py decides between the two.

The examples are of three episodes with 10, 20 and 30 rows, at 10 fps.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from robodata_pipeline.core.errors import some_of
from robodata_pipeline.sources.lerobot.frame_ranges import FrameRange, Ranges, frame_at
from robodata_pipeline.sources.tracks import Clip

if TYPE_CHECKING:
    from robodata_pipeline.media.video import VideoFacts


class Evidence:
    """What is known about where each episode lies in the multi-episode videos of LeRobot v3.

    For one camera, it compares the times in the episode metadata, each episode's number of rows,
    and the videos' frames.
    """

    def __init__(
        self,
        files: Mapping[str, tuple[int, int] | None],
        rows: dict[int, int],
        claims: Mapping[int, Clip],
        fps: float | None,
        declared_episodes: int,
        probe: Callable[[str], "VideoFacts | None"],
    ) -> None:
        self.files = files  # in order, each with the chunk and the number that its name gives
        self.rows = rows  # of every episode that may be in them, in order; 0 where unknown
        self.claims = claims  # where the listing puts episodes, in order
        self.fps = fps
        self.probe = cache(probe)  # gives None for a video that cannot be read
        self._probe_and_forget = probe
        self._episode_count = max(declared_episodes, max(rows, default=-1) + 1)

    def all_agree(self) -> bool:
        """Tells whether LeRobot's metadata, row counts and videos agree on where episodes lie.

        For example, episodes of 10, 20 and 30 rows are listed at 0-1, 1-3 and 3-6 s of a 60-frame
        video at 10 fps. This usual case is checked without keeping millions of frame times in
        memory.
        """
        if not self.fps or not self.claims or self.claims.keys() != self.rows.keys():
            return False
        slack = 0.5 / self.fps
        borders: dict[str, list[int]] = {}  # for each video, the frames between its episodes
        for number, claim in self.claims.items():
            if claim.file in borders and claim.file != next(reversed(borders)):
                return False
            frames = borders.setdefault(claim.file, [0])
            frames.append(frames[-1] + self.rows[number])
            start, end = frames[-2] / self.fps, frames[-1] / self.fps
            if max(abs(claim.start - start), abs((claim.end or 0) - end)) > slack:
                return False
        if list(borders) != list(self.files):
            return False
        for file, frames in borders.items():
            video = self._probe_and_forget(file)
            if not video or len(video.times) != frames[-1]:
                return False
            times = np.append(video.times, video.end)[frames]
            if np.abs(times - np.divide(frames, self.fps)).max() >= slack:
                return False
        return True

    def listed(self, numbers: Collection[int]) -> Ranges:
        """Converts episodes' start and end times in LeRobot's metadata to ranges of video frames.

        Episodes whose video is missing or unreadable are left out.
        """
        ranges = {}
        for number in numbers:
            claim = self.claims.get(number)
            if claim and claim.file in self.files and (video := self.probe(claim.file)):
                first, stop = frame_at(video, claim.start), frame_at(video, claim.end or 0)
                ranges[number] = FrameRange(claim.file, first, stop)
        return ranges

    def counted(self, files: Collection[str], numbers: Sequence[int]) -> Ranges | None:
        """Returns each episode's range of video frames, assuming one frame for each of its rows.

        Episodes of 10, 20 and 30 rows get frames 0-10, 10-30 and 30-60 of a 60-frame video. It
        returns None if frames are missing or left over, or if an episode would span two videos.
        """
        ranges, waiting = {}, iter(numbers)
        for file in files:
            if not (video := self.probe(file)):
                return None
            filled = 0
            while filled < len(video.times):
                number = next(waiting, None)
                if number is None or not self.rows[number]:
                    return None
                ranges[number] = FrameRange(file, filled, filled + self.rows[number])
                filled += self.rows[number]
            if filled > len(video.times):
                return None
        return ranges if len(ranges) == len(numbers) else None

    def counted_throughout(self) -> Ranges | None:
        """Returns every episode's range of frames in a camera's videos, assuming one for each row.

        Returns None if the counts do not match, or if a table or a video may be missing.
        """
        numbers = list(self.rows)
        # Episodes of unknown length at the very end cannot shift the others.
        while numbers and not self.rows[numbers[-1]]:
            numbers.pop()
        ranges = self.counted(self.files, numbers)
        return ranges if ranges and self._nothing_is_lost() else None

    def _nothing_is_lost(self) -> bool:
        """Tells whether none of a LeRobot dataset's parquet files or videos seems to be missing.

        It goes by the metadata, or else by gaps in the episode and file numbers. Equal totals of
        rows and frames are no proof: if the table of episodes 0 to 2 and the video of 3 to 5 were
        both lost, episode 3 would get the frames of episode 0.
        """
        claims = [self.claims.get(number) for number in self.rows]
        if all(claim and claim.file in self.files for claim in claims):
            return True
        if self.skips_episodes:
            return False
        positions = [(0, -1), *map(self.position_of, self.files)]
        return all(
            after in ((chunk, number + 1), (chunk + 1, 0))
            for (chunk, number), after in pairwise(positions)
        )

    @property
    def skips_episodes(self) -> bool:
        """Tells whether the episodes' numbers have a hole, as 0, 1, 3 do."""
        return list(self.rows) != list(range(len(self.rows)))

    def position_of(self, file: str) -> tuple[int, int]:
        """Returns the chunk and file numbers in a LeRobot video's path, or else (0, 0)."""
        return self.files[file] or (0, 0)

    def sums_miss_the_end(self, video: "VideoFacts", numbers: list[int]) -> bool:
        """Tells whether episodes' start and end times in a video were computed, and do not fit it.

        For 10, 20 and 30 rows at 10 fps, 0-1, 1-3 and 3-6 s are just the lengths added up, and
        cannot be trusted if the video has 64 or 56 frames. 0-1, 1.2-3.2 and 3.4-6.4 s must have
        been measured.
        """
        if len(numbers) < 2:
            return False
        numbers = sorted(numbers, key=lambda number: self.claims[number].start)
        claims = [self.claims[number] for number in numbers]
        times = np.array([(claim.start, claim.end or 0) for claim in claims])
        sums = np.cumsum([0, *(self.rows[number] for number in numbers)])
        end = float(times[-1, 1])
        seconds_a_row = end / max(sums[-1], 1)  # the declared rate may be wrong
        added_up = np.c_[sums[:-1], sums[1:]] * seconds_a_row
        if np.abs(times - added_up).max() >= seconds_a_row / 2:
            return False
        # A video at another rate than the table's may end up to a frame apart from it.
        if abs(video.end - end) < 0.9 * max(seconds_a_row, video.period):
            return False
        spare = len(video.times) - frame_at(video, end)
        return not self._unlisted_episodes_fill(spare, after=numbers[-1])

    def _unlisted_episodes_fill(self, spare: int, after: int) -> bool:
        """Tells whether a video's leftover frames belong to episodes that the metadata omits.

        If the listed episodes 0 to 2 take 60 of 75 frames and `total_episodes` is 4, the last 15
        are taken for episode 3's, unless its parquet table gives it another length.
        """
        for number in range(after + 1, self._episode_count):
            if spare <= 0 or number in self.claims:
                return False
            rows = self.rows.get(number)
            if not rows or rows == spare:
                return True
            spare -= rows
        return False

    def why_counting_fails(self, files: Collection[str], numbers: Collection[int]) -> str:
        """Explains why episodes cannot be located in their videos by counting one frame a row.

        The text is part of an error message.
        """
        if unreadable := [file for file in files if not self.probe(file)]:
            return f"{some_of(unreadable, 3)} is truncated or damaged"
        frames = sum(len(video.times) for file in files if (video := self.probe(file)))
        rows = sum(self.rows[number] for number in numbers)
        counts = f"there are {frames:,} frames for {rows:,} rows in {some_of(list(files), 3)}"
        if frames > rows:
            return f"{counts}: the spare {frames - rows:,} could lie before it or after it"
        if frames < rows:
            return counts
        if not all(self.files[file] for file in files):
            return f"{counts}, whose names give no order: number them like file-000.mp4"
        return f"{counts}, but a table or a video between them is missing or cut short"
