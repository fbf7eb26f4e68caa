"""Encodes an episode's frames into the MP4 files of video shards, which wait in the cache."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from robodata_pipeline.core.cameras import Camera
from robodata_pipeline.core.errors import BadEpisode, naming
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.versions import VIDEOS_VERSION
from robodata_pipeline.format.stretches import GROUP_FRAMES, STRETCH_STEPS
from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.ingest.info import digest_of
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.media.geometry import Compressed, Size


@dataclass(frozen=True)
class VideoSettings:
    """The camera, image size, quality and fps with which one MP4 of a shard is encoded.

    Together with the frames, they decide the file's bytes.
    """

    camera: Camera
    size: Size | None
    quality: int
    fps: float | None

    def key(self, checks: ArrayLike) -> str:
        """Returns an MP4's cache key: a hash of its encoding settings and its frames' checksums.

        A step without an image has the checksum 0.
        """
        settings = self.camera.cache_key, self.size, self.quality, self.fps and float(self.fps)
        return key_of(VIDEOS_VERSION, settings, digest_of(np.asarray(checks, np.uint64)))


class Video(NamedTuple):
    """An encoded MP4 file, with a hash of the frames and the settings that it was made from."""

    key: str
    mp4: bytes


def cache_videos(
    frames: Iterable[Compressed | None], settings: VideoSettings, codecs: Codecs, cache: Cache
) -> int:
    """Encodes one camera's frames of an episode into cached MP4 files, several if it is long.

    Returns their total size in bytes. `frames` has what `Codecs.inspect` gives for each step. Each
    MP4's cache key hashes the frames that were really read, so an MP4 with unexpected frames can
    never end up in a shard.
    """
    frames, cached = iter(frames), 0
    for first in frames:
        stretch = chain([first], islice(frames, STRETCH_STEPS - 1))
        if video := encode_stretch(stretch, settings, codecs):
            cache.save_video(*video)
            cached += len(video.mp4)
    return cached


def encode_stretch(
    frames: Iterator[Compressed | None], settings: VideoSettings, codecs: Codecs
) -> Video | None:
    """Encodes one camera's frames of consecutive steps as an MP4, unless no step has an image."""
    from robodata_pipeline.media.mp4 import H264Encoder, to_mp4

    # The size of the black frames that stand for missing images is that of the first real one.
    leading: list[Compressed | None] = []
    for first in frames:
        leading.append(first)
        if first:
            break
    else:
        return None
    size, camera, checks = (first.height, first.width), settings.camera, []

    def each_frame() -> Iterator[Compressed | None]:
        for frame in chain(leading, frames):
            if frame and (frame.height, frame.width) != size:
                raise BadEpisode(
                    f"its {camera.key} changes from {size[1]}x{size[0]} to {frame.width}x"
                    f"{frame.height}, which a video cannot. Set `image: {{size: ...}}`"
                )
            checks.append(frame.check if frame else 0)
            yield frame

    if camera.is_depth:
        from robodata_pipeline.media.depth import depth_png

        holes = np.zeros(size, np.uint16)
        pngs = [depth_png(codecs.pixels(f.source, camera) if f else holes) for f in each_frame()]
        mp4 = to_mp4(pngs, "png", size, settings.fps, group=1)
    else:
        black = codecs.video_frame(np.zeros((*size, 3), np.uint8))
        encoder = H264Encoder(size, settings.quality, GROUP_FRAMES)
        for frame in each_frame():
            with naming(f"an image of its {camera.key}"):
                encoder.add(codecs.video_frame(frame.source, camera) if frame else black)
        mp4 = to_mp4(encoder.finish(), "h264", size, settings.fps, GROUP_FRAMES)
    return Video(settings.key(checks), mp4)
