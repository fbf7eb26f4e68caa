"""One camera's pixels at each step, straight from the source."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.errors import BadEpisode, naming
from robodata_pipeline.core.source import Camera, Footage, Pairing, Picture, place_of
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.media.geometry import Size

Pixels = NDArray[np.uint8]


def pixels_by_step(
    root: Path, camera: Camera, footage: Footage, pairing: Pairing, size: Size | None
) -> Iterator[Pixels | None]:
    """Reads each reel once, and holds only the pictures that come before their turn."""
    places = list(zip(pairing.reels.tolist(), pairing.positions.tolist(), strict=True))
    last_use = {place: step for step, place in enumerate(places)}
    held: dict[tuple[int, int], Picture] = {}
    reel_names = [place_of(reel) for reel in footage.reels]
    with Codecs(size) as codecs:
        reels = [enumerate(reel.pictures(root, codecs)) for reel in footage.reels]
        for step, place in enumerate(places):
            with naming(reel_names[place[0]]):
                while place not in held:
                    if (read := next(reels[place[0]], None)) is None:
                        raise BadEpisode(f"has no picture for step {step}")
                    position, (_, picture) = read
                    if (place[0], position) in last_use:
                        held[place[0], position] = picture
                picture = held.pop(place) if last_use[place] == step else held[place]
                yield None if picture is None else codecs.pixels(picture, camera)
