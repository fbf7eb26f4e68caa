"""Tells which columns of a LeRobot dataset's tables hold images, and in what form."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robodata_pipeline.core.batching import evenly_spread
from robodata_pipeline.core.cameras import FrameStream
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.sources.arrow import StoredColumn
from robodata_pipeline.sources.cameras import Unfit, is_encoded_image, judge_array, judge_encoded
from robodata_pipeline.sources.image_arrays import is_image
from robodata_pipeline.sources.lerobot.info import INFO, DeclaredFeature
from robodata_pipeline.sources.lerobot.numbering import TABLES_SAMPLED
from robodata_pipeline.sources.parquet import first_columns
from robodata_pipeline.sources.parquet_images import ArrayColumn, ImageColumn, RawColumn, raw_pixels
from robodata_pipeline.sources.unread_images import is_flat_image
from robodata_pipeline.storage.fingerprints import signature_of

_NAMED_LIKE_IMAGES = re.compile(r"(?<![a-z])(images?|imgs?|rgb|pixels)(?![a-z])", re.IGNORECASE)
_FEWEST_PIXEL_VALUES = 8 * 8 * 3
_PIXEL_TYPES = ("uint8", "uint16", "float16", "float32", "float64")
_PATHS_ONLY = Unfit("has the paths of its images in the tables, not the images themselves")


class ColumnImages(NamedTuple):
    """A way to read the images in a LeRobot parquet column, or why they are unusable."""

    unfit: Unfit | None
    stream: Callable[..., FrameStream] | None = None  # of a table; None if they cannot be read
    has_range: bool = False  # whether black and white must be told from the values


def later_columns(
    root: Path, tables: Collection[str], known: Mapping[str, StoredColumn]
) -> dict[str, StoredColumn]:
    """Finds the columns that a LeRobot dataset's first parquet files lack or leave empty.

    Opening every file is slow, so it opens only a sample. That includes the largest file, which is
    the likeliest to hold images.
    """

    def size(table: str) -> int:
        return (signature_of(root, table) or [0])[0]

    found: dict[str, StoredColumn] = {}
    sample = evenly_spread(list(tables), TABLES_SAMPLED)
    for table in dict.fromkeys([max(tables, key=size), *sample[1:]]):
        with suppress(RobodataError):  # its episodes will be bad
            for key, column in first_columns(root, [table], with_bytes=True).items():
                earlier = found.get(key) or known.get(key)
                if not earlier or (earlier.first is None and column.first is not None):
                    found[key] = column
    return found


def images_in(key: str, column: StoredColumn, feature: DeclaredFeature) -> ColumnImages | None:
    """Returns how a parquet column holds images, or None if it does not look like images."""
    declared = tuple(side or 0 for side in feature.shape or ())
    if column.first is not None and (readable := _readable(key, column, feature, declared)):
        return readable
    if feature.is_camera and column.kind == "bytes" and column.first:
        return ColumnImages(judge_encoded(column.first), partial(ImageColumn, column=key))
    is_declared = feature.is_camera or is_image(declared, feature.dtype or "")
    has_numbers = column.kind == "numbers" and column.first is not None
    is_flat = has_numbers and is_flat_image(key, column.first.shape, column.dtype)
    if not (is_declared or is_flat or _NAMED_LIKE_IMAGES.search(key)):
        return None
    if column.first is None:
        if "path" in column.dtype or (is_declared and "string" in column.dtype):
            return ColumnImages(_PATHS_ONLY)
        if column.kind == "numbers" and not is_declared:
            return None
        what = "empty values" if column.kind in ("numbers", "bytes") else column.dtype
        return ColumnImages(Unfit(f"holds {what}, not images"))
    size = len(column.first) if column.kind == "bytes" else column.first.size
    if size < _FEWEST_PIXEL_VALUES and not is_declared:
        return None
    return ColumnImages(
        Unfit(
            f"holds {size:,} {column.kind} a row that are no JPEG, PNG, WebP or TIFF, and {INFO} "
            "gives no image's shape that fits them"
        )
    )


def _readable(
    key: str, column: StoredColumn, feature: DeclaredFeature, declared: tuple[int, ...]
) -> ColumnImages | None:
    """Returns how to read a column's images, as arrays, files or raw pixels. None if none fits."""
    content = column.first
    if column.kind == "numbers":
        shape = declared if content.shape == (math.prod(declared),) else content.shape
        if is_image(shape, column.dtype):
            unfit = judge_array(key, content.reshape(shape))
            return ColumnImages(
                unfit, partial(ArrayColumn, column=key, shape=shape), column.dtype != "uint8"
            )
        if content.ndim != 1 or content.dtype.kind not in "iu":
            return None
        content = content.astype(np.uint8).data  # perhaps a file, as a list of its bytes
    if is_encoded_image(content):
        return ColumnImages(judge_encoded(content), partial(ImageColumn, column=key))
    dtype = feature.dtype if feature.dtype in _PIXEL_TYPES else "uint8"
    if is_image(declared, dtype) and (pixels := raw_pixels(content, declared, dtype)) is not None:
        stream = partial(RawColumn, column=key, shape=declared, dtype=dtype)
        return ColumnImages(judge_array(key, pixels), stream, dtype != "uint8")
    return None
