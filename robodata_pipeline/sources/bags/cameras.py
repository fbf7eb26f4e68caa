"""Follows one camera's topic, and hands on a frame for each of its messages."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

from robodata_pipeline.core.cameras import Frame
from robodata_pipeline.core.damage import raise_if_passing
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.sources.bags import images

if TYPE_CHECKING:
    from av import VideoCodecContext


class CameraTopic:
    """Turns the ROS messages of one camera's topic into frames, decoding video where needed.

    Its BadEpisode messages are phrases for the caller to prefix with the topic's name.
    """

    def __init__(self, depth_label: str, wants_frames: bool) -> None:
        """Sets up the conversion of one ROS camera topic's messages to frames.

        `depth_label` is "" for a colour camera. For a depth camera it is the pixel encoding that
        tells the unit, such as "16UC1".
        """
        self._depth_label, self._wants_frames = depth_label, wants_frames
        self._decoder: VideoCodecContext | None = None
        self._received = self._given = 0
        # The first message with an image. A video may start between two key frames.
        self.first: int | None = None

    def add(self, message: Any) -> Iterator[Frame | BadEpisode]:
        """Takes a camera topic's next message, and yields any frames that can now be decoded.

        A damaged image is yielded as a BadEpisode, not raised, since no step may need that frame.
        """
        self._received += 1
        if self.first is not None and not self._wants_frames:
            return
        if (label := images.label_of(message)) in images.VIDEO_CODECS:
            if content := images.content_of(message):
                yield from self._decode(label, content)
            return
        self.first = 0
        if self._wants_frames:
            yield self._still(message, label)

    def finish(self) -> Iterator[Frame]:
        """Yields the last frames buffered in a video decoder, then None for each lost frame."""
        if self._decoder:
            if self._wants_frames or self.first is None:
                yield from self._decode("", None)
            if self.first is None:
                raise BadEpisode("has no key frame, so none of its video can be decoded")
            if self._wants_frames:
                yield from [None] * (self._received - self._given)

    def _still(self, message: Any, label: str) -> Frame | BadEpisode:
        if not label:
            raise BadEpisode("holds no images")
        if images.depth_unit(label) != images.depth_unit(self._depth_label):
            raise BadEpisode(f"is {label}, unlike in the other recordings")
        try:
            return images.frame_of(message, as_depth=bool(self._depth_label))
        except BadEpisode as fault:
            return fault

    def _decode(self, label: str, content: memoryview | None) -> Iterator[Frame]:
        import av

        from robodata_pipeline.media.video import DECODER_OPTIONS

        if not self._decoder:
            decoder = av.CodecContext.create(images.VIDEO_CODECS[label], "r")
            self._decoder = cast("VideoCodecContext", decoder)
            self._decoder.thread_count, self._decoder.options = 1, dict(DECODER_OPTIONS)
        packet = None
        if content:
            packet = av.Packet(len(content))  # of FFmpeg's own, with the padding that it needs
            packet.update(bytes(content))
            packet.pts = self._received - 1
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError as error:
            raise_if_passing(error if isinstance(error, MemoryError) else Exception())
            if self.first is None:
                return
            why = error.strerror
            raise BadEpisode(f"has damaged video in message {self._received:,} ({why})") from None
        for frame in frames:
            if self.first is None and not frame.key_frame:
                continue
            if frame.is_corrupt or frame.pts is None:
                raise BadEpisode(f"has damaged video in message {self._received:,}")
            if frame.pts < self._given:
                raise BadEpisode("is video with B-frames, whose messages are not in time order")
            self.first = frame.pts if self.first is None else self.first
            if self._wants_frames:
                yield from (*[None] * (frame.pts - self._given), frame)
            self._given = frame.pts + 1
