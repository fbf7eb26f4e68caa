"""Walks through a video by its index, and decodes only the frames that are asked for."""

from collections.abc import Callable, Iterator
from pathlib import Path

import av

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.media.video import VideoDecoder, VideoFacts


class VideoSkimmer:
    """A video decoder that decodes only the frame at the time `wanted`, and blanks the others.

    With `wanted` as None, it gives all frames' times without decoding. A video that does not allow
    seeking is decoded in full.
    """

    def __init__(self, probe: Callable[[Path], VideoFacts]) -> None:
        self.wanted: float | None = None  # in seconds after the start of the stretch
        self._probe = probe
        self._decoder = VideoDecoder()
        self._blank = av.VideoFrame(2, 2, "rgb24")

    def frames(
        self, path: Path, start: float, end: float | None
    ) -> Iterator[tuple[float, av.VideoFrame]]:
        video = self._probe(path)
        if not video.can_seek:
            yield from self._decoder.frames(path, start, end)
            return
        for time in video.times_in(start, end).tolist():
            is_wanted = time - start == self.wanted
            yield time - start, self._decode(path, time, video.period) if is_wanted else self._blank

    def _decode(self, path: Path, time: float, period: float) -> av.VideoFrame:
        # At an uneven rate, several frames can lie within one period.
        if near := list(self._decoder.frames(path, time, time + period)):
            return min(near, key=lambda timed: abs(timed[0]))[1]
        raise BadEpisode(f"lists a frame at {time:.3f} s that cannot be decoded")
