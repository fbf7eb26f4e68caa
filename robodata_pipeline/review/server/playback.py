"""Reads the frames that the review page plays from the source, and encodes them as JPEG."""

import tempfile
import weakref
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import suppress
from functools import lru_cache

import numpy as np
import simplejpeg

from robodata_pipeline.config.dataset import ImageSettings
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.ingest.cursors import CameraFrames, FrameReader
from robodata_pipeline.media.depth import in_colour
from robodata_pipeline.review.server.recording import PlayableEpisode

_EPISODES_OPEN = 2  # so that two tabs do not close each other's
_STEPS_AT_ONCE = 8  # that are read ahead before a waiting request has its turn
_FRAMES_FOR_LIMITS, _STEPS_FOR_LIMITS = 5, 300


class Playback:
    """Serves the frames of the episodes that are open on the review page.

    All reading is done by `thread`, since an open bag or a user's reader belongs to one thread.
    """

    def __init__(self, image: ImageSettings, thread: Executor) -> None:
        self._image, self._thread = image, thread
        self._cameras = lru_cache(_EPISODES_OPEN)(self._open)
        self._watched: PlayableEpisode | None = None

    def captions(self, recording: PlayableEpisode) -> list[str]:
        """Returns the label of each of an episode's cameras, with the colour scale of depth."""
        if not any(frames.camera.is_depth for frames in recording.cameras):
            return [frames.camera.key for frames in recording.cameras]
        with recording.reading_source():
            cameras = self._thread.submit(self._cameras, recording).result()
        return [camera.caption for camera in cameras]

    def frames(self, recording: PlayableEpisode, start: int, stop: int) -> bytes:
        """Returns an episode's JPEGs for these steps as one byte string, for the review page.

        First comes the uint32 size of each image, by step and then by camera, and then the images.
        """
        steps = range(len(recording.episode))[start:stop]
        with recording.reading_source():
            while self._thread.submit(self._spool, recording, steps.stop).result():
                pass
            images = self._thread.submit(self._jpegs, recording, steps).result()
        if recording is not self._watched:
            self._watched = recording
            self._thread.submit(self._read_ahead, recording)
        # A browser would turn a JPEG as its EXIF tag says, and training does not.
        images = [image.replace(b"Exif\0\0", bytes(6), 1) for image in images]
        return b"".join([np.array([*map(len, images)], "<u4").tobytes(), *images])

    def _open(self, recording: PlayableEpisode) -> list["_CameraJpegs"]:
        return [_CameraJpegs(recording, frames, self._image) for frames in recording.cameras]

    def _jpegs(self, recording: PlayableEpisode, steps: range) -> list[bytes]:
        return [camera.jpeg(step) for step in steps for camera in self._cameras(recording)]

    def _spool(self, recording: PlayableEpisode, stop: int) -> bool:
        """Spools a few more frames of each camera before step `stop`. Tells if there were any."""
        return sum(camera.spool(stop) for camera in self._cameras(recording)) > 0

    def _read_ahead(self, recording: PlayableEpisode) -> None:
        """Spools an episode's frames between requests, until it ends or another one is watched."""
        if recording is self._watched and self._spool(recording, len(recording.episode)):
            self._thread.submit(self._read_ahead, recording)


class _CameraJpegs:
    """One camera's JPEG at each step of an episode.

    A video is decoded where it is asked for. Other frames can only be read from the start, so their
    JPEGs are spooled to a temporary file. It has no name, so a killed server leaves nothing behind.
    """

    def __init__(
        self, recording: PlayableEpisode, frames: CameraFrames, image: ImageSettings
    ) -> None:
        self._reader = FrameReader(recording.root, image.size, image.quality)
        self._frames, self._is_video = frames, self._reader.is_video(frames.stream_at(0))
        self._file, self._ends = tempfile.TemporaryFile(), [0]  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.caption, self._limits = frames.camera.key, None
        if frames.camera.is_depth:
            # One scale serves all frames, so that the colours do not flicker.
            last = min(len(recording.episode), _STEPS_FOR_LIMITS) - 1
            self._limits = self._depth_limits(np.linspace(0, last, _FRAMES_FOR_LIMITS, dtype=int))
        if self._limits:
            near, far = self._limits
            self.caption += f": yellow {near / 1000:.2f} m, blue {far / 1000:.2f} m"

    def spool(self, stop: int) -> int:
        """Adds the next few JPEGs before step `stop` to the temporary file, and counts them."""
        steps = range(len(self._ends) - 1, 0 if self._is_video else stop)[:_STEPS_AT_ONCE]
        for step in steps:
            self._file.seek(self._ends[-1])
            self._ends.append(self._ends[-1] + self._file.write(self._encode(step)))
        return len(steps)

    def jpeg(self, step: int) -> bytes:
        if step + 1 >= len(self._ends):
            return self._encode(step)
        self._file.seek(self._ends[step])
        return self._file.read(self._ends[step + 1] - self._ends[step])

    def _encode(self, step: int) -> bytes:
        """Reads a step's image from the source as a JPEG, or b"" if it is absent or damaged."""
        with suppress(BadEpisode):
            if not self._frames.camera.is_depth:
                return self._reader.jpeg(self._frames, step)
            if (depth := self._reader.pixels(self._frames, step)) is not None:
                return bytes(simplejpeg.encode_jpeg(in_colour(depth, self._limits), quality=90))
        return b""

    def _depth_limits(self, steps: Iterable[int]) -> tuple[float, float] | None:
        """Returns the near and far millimetres that these steps' depth maps span, if any."""
        measured = []
        for step in steps:
            with suppress(BadEpisode):
                if (depth := self._reader.pixels(self._frames, step)) is not None and depth.any():
                    measured.append(depth[depth > 0])
        return tuple(np.percentile(np.concatenate(measured), (1, 99))) if measured else None
