"""Decodes and encodes frames for a worker. Each library loads when a frame first calls for it."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from robodata_pipeline.core.cameras import Camera, Frame, UpsideDown
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.media.geometry import Compressed, Size, cropped
from robodata_pipeline.media.turns import TURNS, Turn

if TYPE_CHECKING:
    import av

    from robodata_pipeline.media.frames import FrameEncoder
    from robodata_pipeline.media.stills import StillEncoder
    from robodata_pipeline.media.video import VideoDecoder


_STILL = bytes, memoryview, np.ndarray
_PLAIN = Camera("")


class Codecs(ExitStack):
    """Decodes videos and images, and rotates, crops, scales and encodes a camera's frames.

    `size` is the output size, or None for no scaling. Use it in a `with`, which closes its videos.
    """

    def __init__(self, size: Size | None, quality: int = 100) -> None:
        super().__init__()
        self._size, self._quality = size, quality

    def frames(self, path: Path, start: float, end: float | None) -> Iterator[tuple[float, Frame]]:
        """Yields the frames of a stretch of video, each with its seconds after `start`."""
        return self._videos.frames(path, start, end)

    def encode(self, frame: Frame, camera: Camera = _PLAIN) -> Compressed:
        """Encodes a frame as the shards hold it: colour as a JPEG, and depth as a PNG."""
        if camera.is_depth:
            from robodata_pipeline.media.depth import depth_png

            depth = self.pixels(frame, camera)
            return Compressed(depth_png(depth), *depth.shape)
        frame = _unpacked(frame)
        stored, turn = self._ready_to_scale(frame, camera)
        if isinstance(stored, _STILL):
            return self._stills.encode(stored, camera.trusted)._replace(source=frame)
        return self._frames.encode(stored, turn, camera.crop)._replace(source=frame)

    def inspect(self, frame: Frame, camera: Camera, decodes: bool = True) -> Compressed:
        """Checks a camera frame without encoding it, and returns its hash and its output size.

        Raises BadEpisode if it is unusable. `decodes=False` skips the test decoding of a JPEG, for
        a caller that will decode it anyway.
        """
        from robodata_pipeline.media.pixels import jpeg_size, to_pixels
        from robodata_pipeline.media.stills import check_jpeg

        if camera.is_depth:
            depth = self.pixels(frame, camera)
            return Compressed(xxh3_64_digest(depth.data), *depth.shape)._replace(source=frame)
        frame = _unpacked(frame)
        stored, turn = self._with_turn(frame, camera)
        if not isinstance(stored, _STILL):
            size = self._frames.size_of(stored, turn)
            digest = self._frames.digest(stored, turn)
        elif not isinstance(stored, np.ndarray) and (found := jpeg_size(stored)):
            if decodes:
                check_jpeg(stored, found, camera.trusted)
            size = (found[1], found[0]) if turn.transpose else found
            digest = xxh3_64_digest(bytes(turn) + stored)
        else:
            pixels = np.ascontiguousarray(turn.apply(to_pixels(stored, None)))
            size, digest = pixels.shape[:2], xxh3_64_digest(pixels.data, len(pixels))
        _check_croppable(size, camera)
        kept = camera.crop[2:] if camera.crop else size
        return Compressed(digest, *(self._size or kept), source=frame)

    def video_frame(self, frame: Frame, camera: Camera = _PLAIN) -> "av.VideoFrame":
        """Returns a colour frame rotated, cropped and scaled, ready to be encoded as H.264."""
        from robodata_pipeline.media.pixels import to_pixels

        stored, turn = self._ready_to_scale(frame, camera)
        if isinstance(stored, _STILL):
            return self._frames.rgb_for_video(to_pixels(stored, self._size))
        return self._frames.for_video(stored, turn, camera.crop)

    def _ready_to_scale(self, frame: Frame, camera: Camera) -> tuple[Frame, Turn]:
        """Prepares a camera frame for scaling, and returns it with any rotation yet to be applied.

        A still image is rotated and cropped here. For a video frame, that is usually left to the
        scaler.
        """
        stored, turn = self._with_turn(frame, camera)
        is_still = isinstance(stored, _STILL)
        if camera.swap_red_blue or (is_still and (any(turn) or camera.crop)):
            return self._cropped(frame, camera), Turn()
        if not is_still:
            _check_croppable(self._frames.size_of(stored, turn), camera)
        return stored, turn

    def pixels(self, frame: Frame, camera: Camera = _PLAIN) -> NDArray[Any]:
        """Returns a camera frame's pixels rotated, cropped and scaled, without JPEG's loss.

        Colour is RGB uint8 [H, W, 3], and depth is uint16 [H, W] millimetres.
        """
        from robodata_pipeline.media import depth
        from robodata_pipeline.media.pixels import to_pixels

        if camera.is_depth:
            values = self._cropped(frame, camera)
            if camera.depth_codes:
                return depth.fit_depth(depth.from_codes(values, camera.depth_codes), self._size)
            assert camera.depth_unit, "a build asks for it"
            return depth.fit_depth(depth.to_millimetres(values, camera.depth_unit), self._size)
        is_plain = isinstance(frame, _STILL) and camera.is_as_stored
        return to_pixels(frame if is_plain else self._cropped(frame, camera), self._size)

    def whole(self, frame: Frame, camera: Camera) -> NDArray[Any]:
        """Returns a camera frame rotated, but not cropped or scaled: RGB, or depth as stored."""
        from robodata_pipeline.media.depth import one_channel
        from robodata_pipeline.media.pixels import to_pixels

        frame, turn = self._with_turn(frame, camera)
        if camera.is_depth:
            if not isinstance(frame, _STILL):
                frame = self._frames.depth_values(frame, bool(camera.depth_codes))
            return turn.apply(one_channel(frame))
        rgb = to_pixels(frame, None) if isinstance(frame, _STILL) else self._frames.rgb(frame)
        return turn.apply(rgb)[..., :: -1 if camera.swap_red_blue else 1]

    def _cropped(self, frame: Frame, camera: Camera) -> NDArray[Any]:
        whole = self.whole(frame, camera)
        _check_croppable(whole.shape[:2], camera)
        return cropped(whole, camera.crop)

    def _with_turn(self, frame: Frame, camera: Camera) -> tuple[Frame, Turn]:
        """Returns a camera frame as stored, and the rotation or flip that it should be given."""
        if isinstance(frame, UpsideDown):
            frame, upright = frame.frame, TURNS["flip"]
        else:
            upright = Turn() if isinstance(frame, _STILL) else self._frames.turn_of(frame)
        return frame, TURNS.get(camera.orientation, upright)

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


def _unpacked(frame: Frame) -> Frame:
    """Decodes a still image unless it is a JPEG, and returns any other frame as it is.

    Decoding it once here saves doing so both to encode it and to measure it.
    """
    if isinstance(frame, UpsideDown):
        return UpsideDown(_unpacked(frame.frame))
    if isinstance(frame, bytes | memoryview) and frame[:2] != b"\xff\xd8":
        from robodata_pipeline.media.pixels import to_pixels

        return to_pixels(frame, None)
    return frame


def _check_croppable(size: Size, camera: Camera) -> None:
    """Raises BadEpisode if a frame has another size than the camera's `crop` is meant for."""
    if camera.crop and size != camera.frame_size:
        usual = "{1}x{0}".format(*camera.frame_size) if camera.frame_size else "another size"
        raise BadEpisode(f"is {size[1]}x{size[0]}, where the camera's `crop` is meant for {usual}")
