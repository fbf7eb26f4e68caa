"""Decodes the H.264 frames of video shards, each group once for all the samples that show it."""

import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.format.stretches import GROUP_FRAMES
from robodata_pipeline.loader.order import SPACING
from robodata_pipeline.media.geometry import Size

# An avcC record with 4-byte lengths and no parameter sets, since every key frame brings its own.
_EXTRADATA = bytes([1, 100, 0, 40, 0xFF, 0xE0, 0])
# From PyAV 17, a conversion starts threads of its own unless told not to. lerobot requires 15.
_ON_THIS_THREAD: dict[str, Any] = {"threads": 1} if int(av.__version__.split(".")[0]) >= 17 else {}
_LOCKS = 256  # shared among the groups, and enough that two threads seldom want the same
# Decoded frames wait for a sample that is due this soon. For a later one they are decoded again.
_LONGEST_WAIT = 2 * SPACING
_MOST_SHOWN_MEANWHILE = 8_192  # steps, which shortens the wait where each sample shows many


class _Codec:
    """An H.264 decoder and a converter to RGB, which one thread uses at a time."""

    def __init__(self) -> None:
        self.decoder = av.CodecContext.create("h264", "r")
        self.decoder.extradata, self.decoder.thread_count = _EXTRADATA, 1
        self.converter = VideoReformatter()


# The codecs that no thread is using, by image size. Making one, or changing its size, takes as long
# as decoding several frames.
_idle_codecs: dict[Size | None, deque[_Codec]] = defaultdict(deque)


def camera_frames(
    packets: NDArray[Any],
    rows: Ints,
    within: Ints,
    has_image: NDArray[np.bool_],
    turns: Ints,
    sizes: Sequence[Size | None],
) -> list["CameraFrames"]:
    """Plans the decoding of each camera's H.264 frames, so that training samples share the work.

    `packets` holds the compressed frames, [steps, cameras]. `rows` [N, K] gives the K steps that
    each of N samples shows, `within` each such step's distance from its key frame, and `turns` each
    sample's position in the order of reading.
    """
    key_rows, shown = (rows - within).ravel(), rows.shape[1]
    order = np.argsort(key_rows, kind="stable")
    wait = min(_LONGEST_WAIT, _MOST_SHOWN_MEANWHILE // shown)
    is_new = np.diff(key_rows[order], prepend=-1) != 0
    is_new[1:] |= np.diff(turns[order // shown]) > wait
    groups = np.empty_like(key_rows)
    groups[order] = np.cumsum(is_new) - 1
    numbers = groups.reshape(rows.shape) * GROUP_FRAMES + within
    return [
        CameraFrames(
            size, packets[:, camera], key_rows[order][is_new], numbers, has_image[..., camera]
        )
        for camera, size in enumerate(sizes)
    ]


class CameraFrames:
    """Decodes groups of a camera's frames when first needed, and keeps each until its last use.

    A frame's number is its group's number times GROUP_FRAMES, plus its position in the group.
    """

    def __init__(
        self,
        size: Size | None,
        packets: NDArray[Any],
        key_rows: Ints,
        numbers: Ints,
        is_used: NDArray[np.bool_],
    ) -> None:
        """Prepares to decode a camera's H.264 packets, counting how often each frame is needed.

        A decoded frame is freed after its last use. `key_rows` gives the index in `packets` of each
        key frame, and `numbers` the frames that training samples show.
        """
        self._codecs, self._packets, self._numbers = _idle_codecs[size], packets, numbers
        self._key_rows = key_rows.tolist()
        self._uses = np.bincount(numbers[is_used], minlength=len(key_rows) * GROUP_FRAMES).tolist()
        self._waiting: dict[int, av.VideoFrame] = {}
        self._locks = [threading.Lock() for _ in key_rows[:_LOCKS]]

    def frames_of(self, samples: slice) -> list["VideoFrame"]:
        """Lists the video frames that a slice of the training samples show, not yet decoded."""
        return [VideoFrame(self, number) for number in self._numbers[samples].ravel().tolist()]

    def pixels(self, number: int, uses: int) -> NDArray[np.uint8]:
        """Returns a video frame as RGB [H, W, 3], decoding it if need be.

        `uses` is how many of the frame's planned uses this call serves. After the last, it is
        freed.
        """
        group = number // GROUP_FRAMES
        with self._locks[group % _LOCKS]:
            try:
                codec = self._codecs.pop()
            except IndexError:
                codec = _Codec()
            if number not in self._waiting:
                self._decode(group, codec.decoder)
            self._uses[number] -= uses
            frame = self._waiting[number] if self._uses[number] else self._waiting.pop(number)
            # Within the lock, since a conversion changes the frame's tags while it runs.
            plane = codec.converter.reformat(frame, format="rgb24", **_ON_THIS_THREAD).planes[0]
            self._codecs.append(codec)  # not after an error, which may have left a frame in it
        shape, strides = (plane.height, plane.width, 3), (plane.line_size, 3, 1)
        return np.ndarray(shape, np.uint8, plane, strides=strides)  # type: ignore[arg-type]

    def _decode(self, group: int, decoder: av.VideoCodecContext) -> None:
        """Decodes a group of video frames, and keeps in `_waiting` those that samples show.

        It starts at the group's key frame and stops after the last frame that is needed.
        """
        first, row = group * GROUP_FRAMES, self._key_rows[group]
        uses = self._uses[first : first + GROUP_FRAMES]
        while not uses[-1]:
            uses.pop()
        for at, count in enumerate(uses):
            # A copy, since FFmpeg reads past a packet's end and only its own have room for that.
            packet = av.Packet(len(content := self._packets[row + at]))
            packet.update(content)
            # Without B-frames, each packet gives its own frame at once. Else this is a ValueError.
            (frame,) = decoder.decode(packet)
            if count:
                self._waiting[first + at] = frame


class VideoFrame(NamedTuple):
    """A reference to an H.264 frame that one training sample needs, decoded on demand."""

    camera: CameraFrames
    number: int

    def size(self) -> Size:
        """Returns a video frame's height and width, for which it has to be decoded."""
        height, width, _ = self.camera.pixels(self.number, uses=0).shape
        return height, width

    def pixels(self) -> NDArray[np.uint8]:
        """Returns a video frame as RGB [H, W, 3]. It can be called only once."""
        return self.camera.pixels(self.number, uses=1)
