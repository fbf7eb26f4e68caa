"""One camera's pixels at each step, straight from the source."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.cameras import Alignment, Camera, CameraTrack, Frame
from robodata_pipeline.core.errors import BadEpisode, naming
from robodata_pipeline.core.steps import path_of
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.media.geometry import Size

Pixels = NDArray[np.uint8]


def pixels_by_step(
    root: Path, camera: Camera, track: CameraTrack, alignment: Alignment, size: Size | None
) -> Iterator[Pixels | None]:
    """Yields a camera's image at each step of an episode, decoding each video or sequence once."""
    places = list(zip(alignment.streams.tolist(), alignment.positions.tolist(), strict=True))
    last_use = {place: step for step, place in enumerate(places)}
    held: dict[tuple[int, int], Frame] = {}
    stream_names = [path_of(stream) for stream in track.streams]
    with Codecs(size) as codecs:
        streams = [enumerate(stream.frames(root, codecs)) for stream in track.streams]
        for step, place in enumerate(places):
            with naming(stream_names[place[0]]):
                while place not in held:
                    if (read := next(streams[place[0]], None)) is None:
                        raise BadEpisode(f"has no frame for step {step}")
                    position, (_, frame) = read
                    if (place[0], position) in last_use:
                        held[place[0], position] = frame
                frame = held.pop(place) if last_use[place] == step else held[place]
                yield None if frame is None else codecs.pixels(frame, camera)
