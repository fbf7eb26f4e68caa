"""What a worker needs to read reels. Each library loads when a picture first calls for it."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.episode import Picture
from robodata_pipeline.geometry import Jpeg, Size

if TYPE_CHECKING:
    from robodata_pipeline.images.frames import FrameEncoder
    from robodata_pipeline.images.stills import StillEncoder
    from robodata_pipeline.images.video import VideoDecoder


_STILL = bytes, memoryview, np.ndarray


class Codecs(ExitStack):
    def __init__(self, size: Size | None, quality: int = 100) -> None:
        super().__init__()
        self._size, self._quality = size, quality

    def frames(
        self, path: Path, start: float, end: float | None
    ) -> Iterator[tuple[float, Picture]]:
        return self._videos.frames(path, start, end)

    def jpeg(self, picture: Picture) -> Jpeg:
        return (self._stills if isinstance(picture, _STILL) else self._frames).encode(picture)

    def pixels(self, picture: Picture) -> NDArray[np.uint8]:
        """RGB [H, W, 3], by the plain route and without the loss of JPEG."""
        from robodata_pipeline.pixels import to_pixels

        still = picture if isinstance(picture, _STILL) else self._frames.rgb(picture)
        return to_pixels(still, self._size)

    @cached_property
    def _videos(self) -> "VideoDecoder":
        from robodata_pipeline.images.video import VideoDecoder

        decoder = VideoDecoder()
        self.callback(decoder.close)
        return decoder

    @cached_property
    def _frames(self) -> "FrameEncoder":
        from robodata_pipeline.images.frames import FrameEncoder

        return FrameEncoder(self._size, self._quality)

    @cached_property
    def _stills(self) -> "StillEncoder":
        from robodata_pipeline.images.stills import StillEncoder

        return StillEncoder(self._size, self._quality)
