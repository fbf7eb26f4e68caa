"""Reads the frame of any step from the source, whose frame streams only run from start to end."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Floats
from robodata_pipeline.core.cameras import Alignment, Camera, Frame, FrameStream, UpsideDown
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.steps import path_of
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.media.geometry import Size

if TYPE_CHECKING:
    from robodata_pipeline.media.skimming import VideoSkimmer
    from robodata_pipeline.media.video import VideoFacts

_OPEN_STREAMS = 8
_BYTES_HELD = 128 << 20  # of each open stream's still images, so that going back costs nothing
_BYTES_HELD_FORWARDS = 16 << 20  # steps that are read in order may still show frames out of order
_VIDEOS_REMEMBERED = 64


class CameraFrames(NamedTuple):
    """One camera's videos or image sequences in an episode, and the frame that each step shows."""

    camera: Camera
    streams: tuple[FrameStream, ...]
    alignment: Alignment

    def stream_at(self, step: int) -> FrameStream:
        return self.streams[int(self.alignment.streams[step])]


class StreamCursor:
    """Reads any frame of one video or image sequence by its number.

    It seeks in a video, and reads an image sequence in order up to the frame.
    """

    def __init__(
        self, root: Path, stream: FrameStream, probe: Callable[[Path], "VideoFacts"], room: int
    ) -> None:
        self._videos = _Videos(probe)
        self._open = partial(stream.frames, root, self._videos)
        self._ahead: Iterator[tuple[float, Frame]] | None = None
        self._position = 0  # of the frame that `_ahead` gives next
        self._last: Frame = None  # the one before it, which several steps may show
        self._times: list[float] = []  # of all frames that were passed so far
        self._held: dict[int, Frame] = {}
        self._room = room  # how many more bytes of frames it may hold

    def is_video(self) -> bool:
        if not self._times:
            self._advance()
            self._rewind()  # so that a look at the first frame keeps no file open
        return self._videos.skimmer is not None

    @cached_property
    def times(self) -> Floats:
        """Holds the timestamp of every frame of a video or image sequence, without decoding."""
        if self.is_video():  # it has nothing to hold, so it needs no bookkeeping
            self._times = [time for time, _ in self._open()]
        else:
            while self._advance():
                pass
        return np.array(self._times, np.float64)

    def frame(self, position: int) -> Frame:
        """Returns the frame with this index in a video or image sequence, as it is stored."""
        if position in self._held:
            return self._held[position]
        if not self._times and self._advance() and self._videos.skimmer:
            self._rewind()  # that only showed it to be a video, and gave a blank
        if self._videos.skimmer:
            self._videos.skimmer.wanted = float(self.times[position])
        if position < self._position - 1:
            self._rewind()
        while self._position <= position:
            if not self._advance():
                raise BadEpisode(f"has no frame {position:,}")
        return self._last

    def _rewind(self) -> None:
        self._ahead, self._position = None, 0

    def _advance(self) -> tuple[float, Frame] | None:
        try:
            self._ahead = self._ahead or self._open()
            timed = next(self._ahead, None)
        except BaseException:  # also Ctrl-C. A generator that has raised would seem to have ended
            self._rewind()
            raise
        if timed:
            if self._position == len(self._times):
                self._times.append(timed[0])
                self._hold(timed[1])
            self._position, self._last = self._position + 1, timed[1]
        return timed

    def _hold(self, frame: Frame) -> None:
        still = frame.frame if isinstance(frame, UpsideDown) else frame
        if isinstance(still, bytes | memoryview | np.ndarray) and not self._videos.skimmer:
            self._room -= len(still) if isinstance(still, bytes) else still.nbytes
            if self._room >= 0:
                self._held[self._position] = frame


class _Videos:
    """A video decoder that loads FFmpeg only when the first video is read."""

    def __init__(self, probe: Callable[[Path], "VideoFacts"]) -> None:
        self._probe = probe
        self.skimmer: VideoSkimmer | None = None

    def frames(self, path: Path, start: float, end: float | None) -> Iterator[tuple[float, Frame]]:
        from robodata_pipeline.media.skimming import VideoSkimmer

        self.skimmer = self.skimmer or VideoSkimmer(self._probe)
        return self.skimmer.frames(path, start, end)


class FrameReader:
    """Reads a source's camera frames in any order, from any thread or process.

    The videos read most recently stay open, so that reading their next frame is fast.
    A caller that only moves forwards saves memory with `goes_back=False`.
    """

    def __init__(
        self, root: Path, size: Size | None, quality: int = 100, goes_back: bool = True
    ) -> None:
        self._root, self._size, self._quality = root, size, quality
        self._goes_back = goes_back
        self._by_thread: dict[int, threading.local] = {}
        self._probe = lru_cache(_VIDEOS_REMEMBERED)(_probe)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._root, self._size, self._quality, self._goes_back)

    def is_video(self, stream: FrameStream) -> bool:
        with _naming(stream):
            return bool(self._own().cursor(stream).is_video())

    def times(self, stream: FrameStream) -> Floats:
        with _naming(stream):
            return np.asarray(self._own().cursor(stream).times)

    def pixels(self, frames: CameraFrames, step: int) -> NDArray[Any] | None:
        """Returns a step's pixels, turned, cropped and scaled, or None if it has no image."""
        with self._reading(frames, step) as frame:
            # A copy, since the caller may draw on it, and the cursor may give the frame again.
            return None if frame is None else self._own().codecs.pixels(frame, frames.camera).copy()

    def jpeg(self, frames: CameraFrames, step: int) -> bytes:
        """Returns a step's colour image as a JPEG sample would hold it, or b"" if it has none."""
        with self._reading(frames, step) as frame:
            if frame is None:
                return b""
            return bytes(self._own().codecs.encode(frame, frames.camera).content)

    @contextmanager
    def _reading(self, frames: CameraFrames, step: int) -> Iterator[Frame]:
        """Yields a step's frame as it is stored, and names its file in any BadEpisode."""
        stream = frames.stream_at(step)
        with _naming(stream):
            yield self._own().cursor(stream).frame(int(frames.alignment.positions[step]))

    def _own(self) -> threading.local:
        """Returns this thread's own video decoders and its positions in recently read videos.

        A forked process gets its own too, since it must not share open files with its parent.
        """
        own = self._by_thread.setdefault(os.getpid(), threading.local())
        if not hasattr(own, "codecs"):
            room = _BYTES_HELD if self._goes_back else _BYTES_HELD_FORWARDS
            cursor = partial(StreamCursor, self._root, probe=self._probe, room=room)
            own.cursor = lru_cache(_OPEN_STREAMS)(cursor)
            own.codecs = Codecs(self._size, self._quality)
        return own


@contextmanager
def _naming(stream: FrameStream) -> Iterator[None]:
    """Prefixes a BadEpisode raised in the `with` body with the path of the frames being read.

    The path is found only then, since that is slow for a folder of many images.
    """
    try:
        yield
    except BadEpisode as fault:
        raise BadEpisode(f"{path_of(stream)} {fault}") from None


def _probe(path: Path) -> "VideoFacts":
    from robodata_pipeline.media.video import probe

    return probe(path, exact=True)
