"""DROID's cameras. Frames pair with rows by number: its videos state a wrong frame rate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.source import Alignment, Floats, Frame, FrameStream, Steps, Videos
from robodata_pipeline.sources.tracks import InOneFile


@dataclass(frozen=True)
class Video(InOneFile):
    """One frame for each row, skipped rows included. The last may be missing."""

    stereo: bool  # left and right side by side, of which the left is taken

    @property
    def streams(self) -> tuple[FrameStream, ...]:
        return (self,)

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        for time, frame in videos.frames(root / self.file, 0.0, None):
            if self.stereo:
                yield time, frame.to_ndarray(format="rgb24", threads=1)[:, : frame.width // 2]
            else:
                yield time, frame

    def align(self, steps: Steps, times: Sequence[Floats]) -> Alignment:
        frames, rows = len(times[0]), steps.recorded + steps.skipped
        seen = steps.row[steps.row < frames]
        if frames not in (rows, rows - 1) or not len(seen):
            raise BadEpisode(f"{self.file} has {frames:,} frames for {rows:,} rows")
        return Alignment.in_one_stream(seen)
