"""Decodes stretches of video, in order."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer

from robodata_pipeline.core import limits
from robodata_pipeline.core.arrays import Floats
from robodata_pipeline.core.damage import why_unreadable
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.storage.lazy_path import remote_file

# FFmpeg also opens playlists, which could lead it to other files or to the network.
_CONTAINER_OPTIONS = {"format_whitelist": "mov,matroska,avi", "protocol_whitelist": "file"}
# Before version 19, PyAV refuses a video whose title is not UTF-8 unless it is told not to.
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
)
# By default a decoder paints over damage and carries on.
DECODER_OPTIONS = {"err_detect": "explode", "max_pixels": str(limits.IMAGE_SIDE**2)}

# How many frames a stretch may claim past the video's end: its bounds are sums of durations.
_MOST_OVERHANG = 1.5
_ENTRIES_CHECKED = 100


class VideoFacts(NamedTuple):
    """What is known of a video without decoding it: above all, the time of each frame."""

    times: Floats  # of each frame, in order
    period: float
    is_depth: bool  # one channel of more than 8 bits
    can_seek: bool = True  # false in AVI with B-frames, which gives frames one another's times

    @property
    def end(self) -> float:
        """Returns the time in seconds at which a video's last frame stops being shown."""
        return float(self.times[-1]) + self.period if len(self.times) else 0.0

    def times_in(self, start: float, end: float | None) -> Floats:
        """Returns the timestamps of a video's frames from `start` up to `end`."""
        _check_reaches(self.end, self.period, end)
        bounds = np.array([start, math.inf if end is None else end]) - self.period / 2
        first, stop = np.searchsorted(self.times, bounds)
        return self.times[first:stop]


def _check_reaches(video_end: float, period: float, end: float | None) -> None:
    """Raises BadEpisode if a video ends well before the time range that is to be read from it."""
    if end is not None and end > video_end + _MOST_OVERHANG * period:
        raise BadEpisode(f"ends before the episode does, at {end:.3f} s")


def open_container(path: Path) -> InputContainer:
    """Opens a video with FFmpeg, which may read only that file, as MP4, Matroska or AVI."""
    file = remote_file(path) or str(path)
    opened: InputContainer = av.open(file, "r", container_options=_CONTAINER_OPTIONS, **_ANY_TAGS)
    return opened


def probe(path: Path, exact: bool = False) -> VideoFacts:
    """Reads a video's metadata, such as the time of each frame, without decoding it.

    Unless `exact`, times within a quarter of a frame of a constant rate are taken as constant.
    """
    with _blaming(path), closing(_OpenVideo(path)) as video:
        return video.facts(exact)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Turns FFmpeg's errors into BadEpisode, unless the disk, the network or the memory failed."""
    try:
        yield
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise MemoryError from None
        if isinstance(error, OSError):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise BadEpisode(why_unreadable(path, f"video ({error.strerror})")) from None


class VideoDecoder:
    """Decodes time ranges of videos, keeping its position so that consecutive ones need no seek."""

    def __init__(self) -> None:
        self._video: _OpenVideo | None = None

    def frames(
        self, path: Path, start: float, end: float | None
    ) -> Iterator[tuple[float, av.VideoFrame]]:
        """Yields a video's frames from `start` to `end`, each with its seconds after `start`."""
        try:
            with _blaming(path):
                yield from self._frames(path, start, end)
        except BaseException:
            self.close()
            raise

    def _frames(
        self, path: Path, start: float, end: float | None
    ) -> Iterator[tuple[float, av.VideoFrame]]:
        video = self._video if self._video and self._video.path == path else self._open(path)
        last = -math.inf
        try:
            video.move_to(start)
            for last, frame in video.stretch(start, end):
                yield last, frame
        except av.InvalidDataError:
            if not video.has_sought:
                raise
            # After a seek, an open GOP refers to frames that were passed over. That is no damage.
            yield from (shown for shown in self._open(path).stretch(start, end) if shown[0] > last)

    def _open(self, path: Path) -> "_OpenVideo":
        self.close()
        self._video = _OpenVideo(path)
        return self._video

    def close(self) -> None:
        if self._video:
            self._video.close()
        self._video = None


class _OpenVideo:
    """An open video file, with the position that decoding has reached in it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.has_sought = False
        self.container: InputContainer = open_container(path)
        streams = self.container.streams.video
        rate = (streams[0].guessed_rate or streams[0].average_rate) if streams else None
        if not rate or not streams[0].codec_context or not streams[0].time_base:
            self.container.close()
            raise BadEpisode("holds no video that can be decoded")
        self._stream = streams[0]
        self._stream.codec_context.thread_count = 1  # the parallelism is across workers
        self._stream.codec_context.options = dict(DECODER_OPTIONS)
        pixels = self._stream.codec_context.format
        self.is_depth = bool(
            pixels and len(pixels.components) == 1 and pixels.components[0].bits > 8
        )
        self._period = float(1 / rate)
        self._tick = float(streams[0].time_base)
        self._origin = self._stream.start_time or 0
        self._ahead = self._decode()
        self._next: tuple[float, av.VideoFrame] | None = None
        self._passed = -self._period  # the time of the last frame handed on or passed over

    def close(self) -> None:
        self.container.close()

    def facts(self, exact: bool) -> VideoFacts:
        stream = self._stream
        slack = self._tick / 2 if exact else self._period / 4
        seconds = (stream.duration or 0) * self._tick
        steady = abs(stream.frames * self._period - seconds) < slack
        if steady and 0 < stream.frames == len(stream.index_entries) and self._is_even(slack):
            times = np.arange(stream.frames, dtype=np.float64) * self._period
            if exact:  # to the last bit, as decoding gives them
                times = np.rint(times / self._tick) * self._tick
        else:
            packets = (packet for packet in self.container.demux(stream) if not packet.is_discard)
            ticks = np.sort([packet.pts for packet in packets if packet.pts is not None])
            times = (ticks - self._origin) * self._tick
        is_shuffled = self.container.format.name == "avi" and stream.codec_context.has_b_frames
        return VideoFacts(times, self._period, self.is_depth, not is_shuffled)

    def _is_even(self, slack: float) -> bool:
        """Tells from some entries of a video's index whether its frame rate is constant."""
        entries = self._stream.index_entries
        positions = np.unique(np.linspace(0, len(entries) - 1, _ENTRIES_CHECKED, dtype=int))
        times = np.array([entries[at].timestamp for at in positions.tolist()]) * self._tick
        return bool(np.ptp(times - positions * self._period) < slack)

    def stretch(self, start: float, end: float | None) -> Iterator[tuple[float, av.VideoFrame]]:
        """Decodes a video onwards, and yields the frames from `start` to `end` with their times."""
        first = start - self._period / 2
        stop = float("inf") if end is None else end - self._period / 2
        while upcoming := self._peek():
            time, frame = upcoming
            if time >= stop:
                return
            self._next, self._passed = None, time
            if time >= first:
                yield time - start, frame
        _check_reaches(self._passed + self._period, self._period, end)

    def move_to(self, start: float) -> None:
        """Seeks to the keyframe before `start`, unless decoding onwards gets there as soon."""
        time = start - self._period / 2
        next_frame_until = self._passed + 1.5 * self._period
        if self._passed < time and self._keyframe_before(time) < next_frame_until:
            return
        self.has_sought = True
        # Containers index by decoding time, so a seek can land past frames that are shown earlier.
        for margin in (0, 1, 10, time):
            target = max(time - margin, 0)
            self.container.seek(self._timestamp(target), stream=self._stream)
            self._ahead, self._next = self._decode(), None
            landed = self._peek()
            if target == 0 or (landed and landed[0] < time + self._period):
                break
        self._passed = landed[0] - self._period if landed else -self._period

    def _peek(self) -> tuple[float, av.VideoFrame] | None:
        self._next = self._next or next(self._ahead, None)
        return self._next

    def _keyframe_before(self, time: float) -> float:
        entries = self._stream.index_entries
        position = entries.search_timestamp(self._timestamp(time))
        return (entries[position].timestamp - self._origin) * self._tick if position >= 0 else 0.0

    def _timestamp(self, time: float) -> int:
        return self._origin + round((time + self._period / 2) / self._tick)

    def _decode(self) -> Iterator[tuple[float, av.VideoFrame]]:
        for packet in self.container.demux(self._stream):
            if packet.is_corrupt:
                raise BadEpisode("is truncated")
            for frame in packet.decode():
                if frame.is_corrupt or frame.pts is None:
                    raise BadEpisode("holds a damaged frame")
                yield (frame.pts - self._origin) * self._tick, frame
