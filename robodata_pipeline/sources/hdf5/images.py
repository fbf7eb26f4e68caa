"""Tells whether one HDF5 dataset is like images, and why it makes no camera."""

from typing import Any

import numpy as np

from robodata_pipeline.sources.cameras import Unfit
from robodata_pipeline.sources.hdf5.files import holds_numbers, shape_of
from robodata_pipeline.sources.image_arrays import is_image
from robodata_pipeline.sources.unread_images import (
    FLAT,
    SINGLE,
    is_flat_image,
    judge_bytes,
    may_be_pixels,
)

_SIGNATURE_BYTES = 16


def holds_frames(found: Any) -> bool:
    """Tells whether each row of an HDF5 dataset is shaped like an image."""
    is_frame = holds_numbers(found) and is_image(shape_of(found)[1:], found.dtype.base.name)
    return bool(found.ndim and is_frame and not _is_one_image(found))


def why_unread(key: str, found: Any) -> Unfit | None:
    """Says why an HDF5 dataset's images cannot be read as a camera's frames, one in each row.

    They may be a single image, flattened, or a field of a compound type, for example. Returns None
    if the dataset does not seem to hold images.
    """
    dtype, shape = found.dtype.base, shape_of(found)
    if dtype.names:
        for name in dtype.names:
            if is_image(dtype[name].shape, dtype[name].base.name):
                return Unfit(f"has images in the field '{name}' of a compound type, not an array")
        return None
    if _is_one_image(found):
        return SINGLE
    if not found.size:
        return None
    if not holds_numbers(found):
        value = found[(0,) * found.ndim]
        if isinstance(value, np.ndarray | np.void):
            value = value.tobytes()
        return judge_bytes(key, bytes(value)) if isinstance(value, bytes) else None
    if dtype == np.uint8 and found.shape == shape and len(shape) == 1:
        return judge_bytes(key, found[:_SIGNATURE_BYTES].tobytes())
    return FLAT if is_flat_image(key, shape[1:], dtype.name) else None


def unless_by_step(key: str, found: Any) -> Unfit | None:
    """Returns the reason to reject an image-like HDF5 array that lacks a row for each step.

    The caller compares the rows with the steps. Returns None if the array is not like images.
    """
    shape, dtype = shape_of(found), found.dtype.base.name
    if holds_frames(found):
        is_like = len(shape) == 3 and shape[0] in (3, 4)  # one image, with its channels first
    else:
        is_like = (len(shape) > 2 and is_image(shape, "")) or may_be_pixels(key, found.size, dtype)
    reason = f"has the shape {list(shape)}, like images, but not a row for each step"
    return Unfit(reason) if is_like and holds_numbers(found) else None


def _is_one_image(found: Any) -> bool:
    shape = shape_of(found)
    is_colour = len(shape) == 3 and shape[2] in (3, 4)
    return bool(found.dtype.base == np.uint8 and is_colour and is_image(shape, ""))
