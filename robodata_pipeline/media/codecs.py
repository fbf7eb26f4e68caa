"""What a worker needs to read frame streams. Each library loads when a frame first calls for it."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.source import Camera, Frame, UpsideDown
from robodata_pipeline.media.geometry import Jpeg, Size
from robodata_pipeline.media.turns import TURNS, Turn

if TYPE_CHECKING:
    from robodata_pipeline.media.frames import FrameEncoder
    from robodata_pipeline.media.stills import StillEncoder
    from robodata_pipeline.media.video import VideoDecoder


_STILL = bytes, memoryview, np.ndarray
_PLAIN = Camera("")


class Codecs(ExitStack):
    def __init__(self, size: Size | None, quality: int = 100) -> None:
        super().__init__()
        self._size, self._quality = size, quality

    def frames(self, path: Path, start: float, end: float | None) -> Iterator[tuple[float, Frame]]:
        return self._videos.frames(path, start, end)

    def jpeg(self, frame: Frame, camera: Camera = _PLAIN) -> Jpeg:
        frame, turn = self._with_turn(frame, camera)
        is_still = isinstance(frame, _STILL)
        if camera.swap_red_blue or (is_still and any(turn)):
            return self._stills.encode(self._corrected(frame, turn, camera))
        if is_still:
            return self._stills.encode(frame, camera.trusted)
        return self._frames.encode(frame, turn)

    def pixels(self, frame: Frame, camera: Camera = _PLAIN) -> NDArray[np.uint8]:
        """RGB [H, W, 3], by the plain route and without the loss of JPEG."""
        from robodata_pipeline.media.pixels import to_pixels

        frame, turn = self._with_turn(frame, camera)
        if camera.swap_red_blue or any(turn) or not isinstance(frame, _STILL):
            frame = self._corrected(frame, turn, camera)
        return to_pixels(frame, self._size)

    def _with_turn(self, frame: Frame, camera: Camera) -> tuple[Frame, Turn]:
        """The stored frame, and how to turn it."""
        if isinstance(frame, UpsideDown):
            frame, upright = frame.frame, TURNS["flip"]
        else:
            upright = Turn() if isinstance(frame, _STILL) else self._frames.turn_of(frame)
        return frame, TURNS.get(camera.orientation, upright)

    def _corrected(self, frame: Frame, turn: Turn, camera: Camera) -> NDArray[np.uint8]:
        from robodata_pipeline.media.pixels import to_pixels

        rgb = to_pixels(frame, None) if isinstance(frame, _STILL) else self._frames.rgb(frame)
        return turn.apply(rgb)[..., :: -1 if camera.swap_red_blue else 1]

    @cached_property
    def _videos(self) -> "VideoDecoder":
        from robodata_pipeline.media.video import VideoDecoder

        decoder = VideoDecoder()
        self.callback(decoder.close)
        return decoder

    @cached_property
    def _frames(self) -> "FrameEncoder":
        from robodata_pipeline.media.frames import FrameEncoder

        return FrameEncoder(self._size, self._quality)

    @cached_property
    def _stills(self) -> "StillEncoder":
        from robodata_pipeline.media.stills import StillEncoder

        return StillEncoder(self._size, self._quality)
