"""Checks crops and depth against the first frames, so that a mistake costs no hours of decoding."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.cameras import Camera, FrameStream
from robodata_pipeline.core.errors import BadEpisode, RobodataError
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.media.geometry import Size, scaled_crop
from robodata_pipeline.storage.fingerprints import signature_of

# Enough that one odd episode is bad by itself, and does not speak for the rest.
_FRAMES_LOOKED_AT = 3


def check_first_frames(
    context: Context | None, source: SourceIndex, episodes: Sequence[EpisodeRef]
) -> SourceIndex:
    """Checks each camera's crop and depth unit against the first frames of a few episodes.

    Returns the source with `frame_size` filled in for each cropped camera. With a `context`, those
    sizes are cached for the next build.
    """
    cameras: list[Camera] = []
    for at, camera in enumerate(source.cameras):
        tracks = (episode.tracks[at] for episode in episodes if episode.is_usable)
        streams = (stream for track in tracks if track for stream in track.streams[:1])
        if camera.is_depth and not (camera.depth_unit or camera.depth_codes):
            frames = _first_frames(source.root, camera, streams)
            raise _ask_for_unit(camera, [*islice(frames, _FRAMES_LOOKED_AT)])
        if camera.crop and (size := _usual_size(context, source.root, camera, streams)):
            leader = next((other for other in cameras if other.key == camera.crop_of), None)
            camera = _for_size(camera, size, leader)
        cameras.append(camera)
    return replace(source, cameras=tuple(cameras))


def _usual_size(
    context: Context | None, root: Path, camera: Camera, streams: Iterable[FrameStream]
) -> Size | None:
    """Returns the commonest frame size among a camera's first few videos or image sequences.

    Sizes are cached, so that a build with nothing to do opens no video.
    """
    kept_as = f"frame-sizes-{key_of(camera.key)}"
    cached = (context and context.cache.get(kept_as)) or {}
    sizes: dict[str, list[int]] = {}
    for stream in streams:
        signatures = [(file, signature_of(root, file)) for file in stream.files]
        key = key_of(stream.cache_key, signatures, camera.orientation, camera.is_depth)
        found = (list(frame.shape[:2]) for frame in _first_frames(root, camera, [stream]))
        if size := cached.get(key) or next(found, None):
            sizes[key] = size
        if len(sizes) == _FRAMES_LOOKED_AT:
            break
    if context and sizes != cached and not context.dry_run:
        context.cache.put(kept_as, sizes)
    return mode((height, width) for height, width in sizes.values()) if sizes else None


def _first_frames(
    root: Path, camera: Camera, streams: Iterable[FrameStream]
) -> Iterator[NDArray[Any]]:
    """Yields the first frame of each readable video or image sequence, turned but not cropped."""
    with Codecs(None) as codecs:
        for stream in streams:
            with suppress(BadEpisode, FileNotFoundError):  # the build will say why
                frames = (frame for _, frame in stream.frames(root, codecs) if frame is not None)
                yield from (codecs.whole(frame, camera) for frame in islice(frames, 1))


def _for_size(camera: Camera, size: Size, leader: Camera | None) -> Camera:
    """Returns the camera with its crop scaled to this frame size. Raises if it does not fit."""
    assert camera.crop
    height, width = size
    if not (crop := scaled_crop(camera.crop, (leader and leader.frame_size) or size, size)):
        raise RobodataError(
            f"'{camera.key}' is {width}x{height}, and of another shape than '{camera.crop_of}', "
            "whose crop it would take. Give it a `crop` of its own under `image.cameras`."
        )
    if crop[0] + crop[2] > height or crop[1] + crop[3] > width:
        raise RobodataError(
            f"the crop {list(crop)} reaches outside '{camera.key}', which is {height} pixels high "
            f"and {width} wide. A crop is [top, left, height, width], after `orientation`."
        )
    return replace(camera, crop=crop, frame_size=size)


def _ask_for_unit(camera: Camera, frames: Sequence[NDArray[Any]]) -> RobodataError:
    values = np.concatenate([[], *(frame[np.isfinite(frame) & (frame > 0)] for frame in frames)])
    typical = f" A typical value in it is {np.median(values):.4g}." if len(values) else ""
    return RobodataError(
        f"the source does not say in what unit '{camera.key}' is.{typical} Set `depth_unit` to mm, "
        "cm or m, or to the metres that a value of 1 stands for (or --depth-unit mm)."
    )
