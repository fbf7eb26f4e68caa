"""Reads the frames that the review page plays from the source, and encodes them as JPEG."""

import tempfile
import weakref
from collections.abc import Callable
from concurrent.futures import Executor
from functools import lru_cache
from typing import Any

import numpy as np
import simplejpeg

from robodata_pipeline.config.cameras import ImageSettings
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.ingest.cursors import CameraFrames, FrameReader
from robodata_pipeline.media.depth import in_colour
from robodata_pipeline.media.pixels import jpeg_size
from robodata_pipeline.review.server.recording import PlayableEpisode

_EPISODES_OPEN = 2  # so that two tabs do not close each other's
_STEPS_AT_ONCE = 8  # that are read ahead before a waiting request has its turn
_FRAMES_FOR_LIMITS, _STEPS_FOR_LIMITS = 5, 300
_LONGEST_SIDE = 1280  # pixels; a browser cannot keep up with larger frames


class Playback:
    """Serves the camera frames of the episodes that are open on the review page.

    All reading happens in one thread, since open files and users' readers are not thread-safe.
    """

    def __init__(self, image: ImageSettings, thread: Executor) -> None:
        self._image, self.thread = image, thread
        self._cameras = lru_cache(_EPISODES_OPEN)(self._open)
        self._watched: list[_CameraJpegs] = []

    def captions(self, recording: PlayableEpisode) -> list[str]:
        """Returns a caption for each of an episode's cameras, for the review page.

        A depth camera's caption also says which distances its colours stand for.
        """
        if not any(frames.camera.is_depth for frames in recording.cameras):
            return [frames.camera.key for frames in recording.cameras]
        with recording.reading_source():
            cameras = self.thread.submit(self._cameras, recording).result()
        return [camera.caption for camera in cameras]

    def frames(self, recording: PlayableEpisode, wanted: range) -> bytes:
        """Returns an episode's JPEGs for these steps as one byte string, for the review page.

        First comes the uint32 size of each image, by step and then by camera, and then the images.
        """
        steps = range(len(recording.episode))[wanted.start : wanted.stop : wanted.step]
        with recording.reading_source():
            cameras = self.thread.submit(self._cameras, recording).result()
            while self.thread.submit(_spool, cameras, max(steps, default=-1) + 1).result():
                pass
            jpegs = (camera.jpeg(step) for step in steps for camera in cameras)
            images = self.thread.submit(lambda: [*jpegs]).result()
        if cameras is not self._watched:
            self._watched = cameras
            self.thread.submit(self._read_ahead, cameras, len(recording.episode))
        # A browser would turn a JPEG as its EXIF tag says, and training does not.
        images = [image.replace(b"Exif\0\0", bytes(6), 1) for image in images]
        return b"".join([np.array([*map(len, images)], "<u4").tobytes(), *images])

    def _open(self, recording: PlayableEpisode) -> list["_CameraJpegs"]:
        return [_CameraJpegs(recording, frames, self._image) for frames in recording.cameras]

    def _read_ahead(self, cameras: list["_CameraJpegs"], steps: int) -> None:
        """Encodes an episode's frames as JPEGs in the background, before the review page asks.

        It stops at the episode's end, or when the user opens another episode.
        """
        if cameras is self._watched and _spool(cameras, steps):
            self.thread.submit(self._read_ahead, cameras, steps)


def _spool(cameras: list["_CameraJpegs"], stop: int) -> bool:
    """Encodes each camera's next few frames as JPEGs into its temporary file, up to step `stop`.

    Returns whether any frames were left to encode.
    """
    return sum(camera.spool(stop) for camera in cameras) > 0


class _CameraJpegs:
    """Provides one camera's frames of an episode as JPEGs, for playback on the review page.

    They ignore `image.size`, since a person cannot judge a grasp at a policy's 224 pixels.

    A video is decoded at the step that is asked for. Other sources can only be read from the start,
    so their JPEGs are kept in a temporary file, which vanishes even if the server is killed.
    """

    def __init__(
        self, recording: PlayableEpisode, frames: CameraFrames, image: ImageSettings
    ) -> None:
        self._recording = recording
        self._reader = FrameReader(recording.root, None, image.quality, goes_back=False)
        self._frames, self._is_video = frames, self._reader.is_video(frames.stream_at(0))
        self._file, self._ends = tempfile.TemporaryFile(), [0]  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._limits = self._depth_limits() if frames.camera.is_depth else None
        size = None if frames.camera.is_depth else jpeg_size(self._encode(0))
        if size and (excess := max(size) / _LONGEST_SIDE) > 1:
            smaller = round(size[0] / excess), round(size[1] / excess)
            self._reader = FrameReader(recording.root, smaller, image.quality, goes_back=False)
        self.caption = frames.camera.key
        if self._limits:
            near, far = self._limits
            self.caption += f": yellow {near / 1000:.2f} m, blue {far / 1000:.2f} m"

    def spool(self, stop: int) -> int:
        """Encodes a camera's next few frames as JPEGs into its temporary file, up to step `stop`.

        Returns how many it added.
        """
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
        if not self._frames.camera.is_depth:
            return self._unless_damaged(self._reader.jpeg, step) or b""
        if (depth := self._unless_damaged(self._reader.pixels, step)) is None:
            return b""
        return bytes(simplejpeg.encode_jpeg(in_colour(depth, self._limits), quality=90))

    def _depth_limits(self) -> tuple[float, float] | None:
        """Returns the near and far millimetres of a depth camera's colour scale, if it sees any.

        One scale serves all frames, so that the colours do not flicker. It is taken from the start
        of the episode, since reaching the end of a long bag would keep the page waiting.
        """
        last = min(len(self._recording.episode), _STEPS_FOR_LIMITS) - 1
        steps = np.linspace(0, last, _FRAMES_FOR_LIMITS, dtype=int).tolist()
        maps = (self._unless_damaged(self._reader.pixels, step) for step in steps)
        measured = [depth[depth > 0] for depth in maps if depth is not None and depth.any()]
        return tuple(np.percentile(np.concatenate(measured), (1, 99))) if measured else None

    def _unless_damaged(self, read: Callable[[CameraFrames, int], Any], step: int) -> Any:
        """Reads a step's image, or gives None if it is damaged, as it may be in a bad episode."""
        try:
            return read(self._frames, step)
        except BadEpisode:
            with self._recording.reading_source():  # a changed file is no damaged frame
                return None
