"""Reads a few frames across each episode from the source, for the review page's gallery."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import lru_cache

import numpy as np

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.source import SourceIndex
from robodata_pipeline.ingest.cursors import FrameReader
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.review.server.recording import PlayableEpisode
from robodata_pipeline.review.strips import jpeg_url, thumbnail

_FRAMES, _SIDE = 5, 256  # of a strip; the side in pixels suits a dense screen too
_STRIPS_KEPT = 200


class Gallery:
    """Makes each episode's strip of small frames, from its first step to its last.

    `read` gives an episode by its number. All frames are read in `thread`, one task for each, so
    that an episode that is playing need not wait for a whole strip.
    """

    def __init__(
        self,
        source: SourceIndex,
        size: Size | None,
        read: Callable[[int], PlayableEpisode],
        thread: Executor,
    ) -> None:
        self.cameras = [camera.key for camera in source.cameras if not camera.is_depth]
        self._size, self._read, self._thread = size, read, thread
        self.strip = lru_cache(_STRIPS_KEPT)(self._strip)

    def _strip(self, number: int, camera: str) -> dict[str, object]:
        """Returns an episode's length, and evenly spaced frames of a camera as JPEG data URLs."""
        recording = self._read(number)
        frames = next((found for found in recording.cameras if found.camera.key == camera), None)
        if frames is None:
            raise RobodataError(f"It has no frames of {camera} that can be read.")
        reader = FrameReader(recording.root, self._size, goes_back=False)
        steps = np.linspace(0, len(recording.episode) - 1, _FRAMES).round().astype(int).tolist()
        with recording.reading_source():
            images = [
                self._thread.submit(thumbnail, reader, frames, step, _SIDE).result()
                for step in steps
            ]
        return {"frames": [jpeg_url(image) for image in images], "steps": len(recording.episode)}
