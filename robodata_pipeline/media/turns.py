"""Rotates and mirrors a frame into any of its eight orientations."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from robodata_pipeline.media.geometry import Crop, Size


class Turn(NamedTuple):
    """A rotation or mirroring of an image, as three steps that are applied in their order."""

    transpose: bool = False
    flip: bool = False  # top to bottom
    mirror: bool = False  # left to right

    @classmethod
    def of_matrix(cls, a: int, b: int, c: int, d: int) -> "Turn":
        """Converts a video's display matrix, (x, y) to (ax+cy, bx+dy), to a rotation or flip."""
        return cls(True, b < 0, c < 0) if abs(b) > abs(a) else cls(False, d < 0, a < 0)

    def apply(self, pixels: NDArray[Any]) -> NDArray[Any]:
        pixels = pixels.swapaxes(0, 1) if self.transpose else pixels
        return pixels[:: -1 if self.flip else 1, :: -1 if self.mirror else 1]

    def undo(self, crop: Crop, turned: Size) -> Crop:
        """Maps a crop of a rotated or flipped frame back to the frame as it is stored."""
        top, left, height, width = crop
        top = turned[0] - top - height if self.flip else top
        left = turned[1] - left - width if self.mirror else left
        return (left, top, width, height) if self.transpose else (top, left, height, width)


# By the setting `orientation`. Rotations are clockwise.
TURNS = {
    "stored": Turn(),
    "flip": Turn(flip=True),
    "mirror": Turn(mirror=True),
    "rotate_90": Turn(transpose=True, mirror=True),
    "rotate_180": Turn(flip=True, mirror=True),
    "rotate_270": Turn(transpose=True, flip=True),
}
