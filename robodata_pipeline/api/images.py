"""Gives one camera's images in one episode, for `episode.images(name)`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.errors import BadEpisode, RobodataError, counted
from robodata_pipeline.ingest.direct import EpisodeFrames

Image = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Images(Sequence[Image | None]):
    """A camera's image at each step of an episode, decoded when it is asked for.

    Colour is RGB uint8 [H, W, 3], and depth is uint16 [H, W] millimetres. A step has None where
    the format lets a camera be absent. `np.array(images)` decodes them all.
    """

    _frames: EpisodeFrames
    _camera: int
    _steps: Ints  # the recorded step whose frame each shows
    _subject: str  # the dataset and the episode, for messages

    def __len__(self) -> int:
        return len(self._steps)

    @overload
    def __getitem__(self, steps: int) -> Image | None: ...
    @overload
    def __getitem__(self, steps: slice | Sequence[int] | NDArray[Any]) -> "Images": ...
    def __getitem__(self, steps: Any) -> "Image | Images | None":
        """Returns one step's decoded image, or None if the step has none.

        A slice, a list or a mask gives a sequence of those images, not yet decoded.
        """
        if isinstance(steps, tuple):
            raise TypeError("images take one index. Write images[step][y, x], or np.array(images)")
        chosen = self._steps[steps]
        return replace(self, _steps=chosen) if chosen.ndim else self._decode(int(chosen))

    def __iter__(self) -> Iterator[Image | None]:
        return map(self._decode, self._steps.tolist())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Image:
        stacked = np.zeros(0, dtype or np.uint8)
        for position in np.argsort(self._steps, kind="stable").tolist():  # so that none is sought
            image = self._decode(int(self._steps[position]))
            if image is not None and not len(stacked):
                stacked = np.empty((len(self), *image.shape), dtype or image.dtype)
            if image is None or image.shape != stacked.shape[1:]:
                found = "no image" if image is None else "an image of another size"
                raise RobodataError(
                    f"{self._subject}: '{self._key}' has {found} at step {position}, so its images "
                    "make no array. Iterate over them instead."
                )
            stacked[position] = image
        return stacked

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'image')} of '{self._key}' in {self._subject}>"

    @property
    def _key(self) -> str:
        return self._frames.source.cameras[self._camera].key

    def _decode(self, step: int) -> Image | None:
        try:
            return self._frames.pixels(self._camera, step)
        except BadEpisode as fault:
            raise bad_episode(self._subject, fault) from None


def bad_episode(subject: str, fault: BadEpisode) -> BadEpisode:
    """Returns the error for a bad episode, with its name and the remedy."""
    return BadEpisode(
        f"{subject} is bad: {fault}. Mend or fetch its files, or leave it out with "
        "`episodes={'exclude': [...]}`."
    )
