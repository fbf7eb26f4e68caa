"""Moves values between a robot's own order of dimensions and the common order of a mixture."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Lineup:
    """Says where each dimension of one dataset's state or action stands in a mixture's samples."""

    def __init__(self, places: Sequence[int | None] | None, own_width: int, width: int) -> None:
        """Sets up the lining-up of a robot's `own_width` dimensions with a mixture's `width`.

        `places` has each dimension's place in the mixture, or None for one that is left out.
        Without `places`, they line up by position.
        """
        self.own_width, self.width, self.is_by_name = own_width, width, places is not None
        places = range(own_width) if places is None else places
        self._kept = np.flatnonzero([place is not None for place in places])
        self._places = np.array([place for place in places if place is not None], np.intp)
        self.mask = np.isin(np.arange(width), self._places)  # the places that the dataset fills

    def to_mixture(self, values: NDArray[Any]) -> NDArray[Any]:
        """Puts a robot's values [..., its dimensions] in a mixture's order, with 0 in the gaps."""
        placed = np.zeros((*values.shape[:-1], self.width), values.dtype)
        if self.is_by_name:
            placed[..., self._places] = values[..., self._kept]
        else:
            placed[..., : self.own_width] = values  # several times as fast
        return placed

    def to_robot(self, values: ArrayLike) -> NDArray[np.float64]:
        """Puts values [..., a mixture's dimensions] in one robot's own order.

        A dimension that the mixture leaves out is NaN, since any number would pass for a command.
        """
        array = np.asarray(values, np.float64)
        if array.shape[-1:] != (self.width,):
            raise ValueError(
                f"the mixture has {self.width} dimensions, masked ones included; "
                f"got shape {array.shape}"
            )
        own = np.full((*array.shape[:-1], self.own_width), np.nan)
        own[..., self._kept] = array[..., self._places]
        return own


class SampleLayout(NamedTuple):
    """Says where one dataset's state, action and cameras stand in the samples of a mixture."""

    state: Lineup
    action: Lineup
    cameras: Sequence[int | None]  # for each image of a sample, which of its own. None is absent
    camera_names: Sequence[str]  # of those images, where the mixture names them
