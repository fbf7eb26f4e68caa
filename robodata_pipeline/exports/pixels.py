"""Reads one camera's pixels at each step of an episode from the source, for an export."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.cameras import Alignment, Camera, CameraTrack, Frame, FrameStream
from robodata_pipeline.core.errors import naming
from robodata_pipeline.core.steps import path_of
from robodata_pipeline.ingest.frames_by_step import frames_by_step
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.media.geometry import Size

Pixels = NDArray[np.uint8]


def pixels_by_step(
    root: Path, camera: Camera, track: CameraTrack, alignment: Alignment, size: Size | None
) -> Iterator[Pixels | None]:
    """Yields a camera's image at each step of an episode, decoding each video or sequence once."""
    with Codecs(size) as codecs:
        for file, frame in stored_frames(root, track.streams, alignment, codecs):
            with naming(file):
                yield None if frame is None else codecs.pixels(frame, camera)


def stored_frames(
    root: Path, streams: Sequence[FrameStream], alignment: Alignment, codecs: Codecs
) -> Iterator[tuple[str, Frame]]:
    """Yields a camera's frame at each step of an episode as it is stored, with its file's name."""
    names = [path_of(stream) for stream in streams]
    frames = frames_by_step(streams, alignment, lambda stream: stream.frames(root, codecs))
    for stream, frame in zip(alignment.streams.tolist(), frames, strict=True):
        yield names[stream], frame
