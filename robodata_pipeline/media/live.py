"""Does to a live camera's frames what packing and loading did to the recorded ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.media.depth import Depth, fit_depth, one_channel, to_millimetres
from robodata_pipeline.media.geometry import Crop, Size, cropped, scaled_crop
from robodata_pipeline.media.pixels import to_pixels
from robodata_pipeline.media.stills import to_jpeg
from robodata_pipeline.media.turns import TURNS


@dataclass(frozen=True)
class LiveCamera:
    """Prepares one camera's live frames so that a policy sees them as it did in training."""

    key: str
    orientation: str
    crop: Crop | None
    frame_size: Size | None  # of the frames that the crop is meant for
    subsampling: int | None  # None where the recorder's own JPEGs were packed
    packed_size: Size | None
    loaded_size: Size | None  # where the loader fits the packed frames into another

    def image(self, rgb: ArrayLike, quality: int) -> NDArray[np.uint8]:
        """Returns a live camera's RGB frame as a policy would have seen it in training.

        It is rotated, cropped, scaled and passed through JPEG just as the recorded frames were. The
        frame and the result are both uint8 [H, W, 3].
        """
        pixels = np.asarray(rgb)
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
            raise ValueError(
                f"a frame should be RGB uint8[height, width, 3], not "
                f"{pixels.dtype}{list(pixels.shape)}"
            )
        pixels = to_pixels(self._kept_part(pixels), self.packed_size)
        # Through JPEG as well: a policy has never seen a frame without its marks.
        packed = to_jpeg(pixels, quality, self.subsampling).content if self.subsampling else pixels
        return np.array(to_pixels(packed, self.loaded_size))

    def depth(self, millimetres: ArrayLike) -> Depth:
        """Returns a live depth map rotated, cropped and scaled like those of the training data.

        Both it and the result are [height, width], in millimetres.
        """
        values = np.asarray(millimetres)
        try:
            depth = to_millimetres(self._kept_part(one_channel(values)), unit=0.001)
        except BadEpisode:
            raise ValueError(
                "depth should be [height, width] in millimetres, but this "
                f"{values.dtype}{list(values.shape)} is of another shape, type or unit"
            ) from None
        return np.array(fit_depth(fit_depth(depth, self.packed_size), self.loaded_size))

    def _kept_part(self, frame: NDArray[Any]) -> NDArray[Any]:
        frame = TURNS[self.orientation].apply(frame)
        if not self.crop or not self.frame_size:
            return frame
        height, width = frame.shape[:2]
        if not (crop := scaled_crop(self.crop, self.frame_size, (height, width))):
            raise ValueError(
                f"'{self.key}' was cropped from frames of {self.frame_size[1]}x"
                f"{self.frame_size[0]}, and this one is {width}x{height}. Give the camera's whole "
                "frame, in that shape"
            )
        return cropped(frame, crop)
