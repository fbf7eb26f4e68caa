"""Wraps the readers of one source's episodes, so that they work from the root of a collection."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from robodata_pipeline.core.cameras import (
    Camera,
    CameraTrack,
    Frame,
    FrameSink,
    FrameStream,
    Videos,
)
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.records import Slotted
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.sources.description import Rows
from robodata_pipeline.sources.tracks import ByIndex, ByRow, ByTime, Clip


@dataclass(frozen=True, slots=True)
class _InFolder(Slotted):
    """A base for wrappers that point a reader of rows or frames at a subfolder."""

    folder: str  # like "alice/2027-01-02/", or "" for the root itself
    reader: Any

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(self.folder + file for file in self.reader.files)

    @property
    def cache_key(self) -> tuple[object, ...]:
        return tuple(self.reader.cache_key)


class RowsInFolder(_InFolder):
    """Wraps a reader of episodes' rows, so that it reads from a subfolder of the dataset."""

    __slots__ = ()

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Rows | BadEpisode]:
        yield from self.reader.read(root / self.folder, parts)

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        yield from self.reader.identify(root / self.folder, parts)

    def rows(self, root: Path) -> Iterator[Mapping[str, NDArray[Any]]]:
        yield from self.reader.rows(root / self.folder)

    def read_with_frames(self, root: Path, sinks: Mapping["FramesInFolder", FrameSink]) -> Any:
        own = {stream.reader: partial(stream.pass_on, sink) for stream, sink in sinks.items()}
        return self.reader.read_with_frames(root / self.folder, own)


@dataclass(frozen=True)
class FramesInFolder(_InFolder):
    """Wraps a reader of a camera's frames, so that it reads from a subfolder of the dataset."""

    # Turns the frames or swaps their colours, where this source's differ from the others'.
    correction: Camera | None = None

    @cached_property
    def files(self) -> tuple[str, ...]:  # there may be one for each frame
        return super().files

    @property
    def cache_key(self) -> tuple[object, ...]:
        return *self.reader.cache_key, *(self.correction.cache_key if self.correction else ())

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        codecs = Codecs(None)
        for time, frame in self.reader.frames(root / self.folder, videos):
            yield time, self._corrected(frame, codecs)

    def pass_on(self, sink: FrameSink, time: float, frame: Frame) -> None:
        """Passes a frame from a ROS bag to `sink`, after any rotation or red-blue swap it needs."""
        try:
            frame = self._corrected(frame, Codecs(None)) if self.correction else frame
        except BadEpisode as fault:
            frame = fault
        sink(time, frame)

    def _corrected(self, frame: Frame, codecs: Codecs) -> Frame:
        if not self.correction or frame is None or isinstance(frame, BadEpisode):
            return frame
        return codecs.whole(frame, self.correction).copy()


def track_in_folder(track: CameraTrack, folder: str, correction: Camera | None) -> CameraTrack:
    """Returns a copy of a camera's frame locations with `folder` before each file path.

    The paths are then relative to the root of a dataset that has several sources, each in a folder.
    """

    def moved(stream: FrameStream) -> Any:
        if isinstance(stream, Clip) and not correction:  # so that an export can still copy it
            return Clip(folder + stream.file, stream.start, stream.end)
        return FramesInFolder(folder, stream, correction)

    if isinstance(track, ByTime):
        return ByTime(moved(track.clip), track.listed_steps)
    assert isinstance(track, ByRow | ByIndex)
    return replace(track, streams=tuple(map(moved, track.streams)))
