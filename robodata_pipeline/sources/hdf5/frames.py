"""Reads a camera's frames from an HDF5 array, whether they are pixels or encoded images."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from robodata_pipeline.core.cameras import Frame, UpsideDown, Videos
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.sources.cameras import is_encoded_image
from robodata_pipeline.sources.hdf5.files import (
    Stretch,
    check_rows,
    dataset,
    each_row,
    group_at,
    holds_numbers,
    open_hdf5,
    rows_in,
    shape_of,
)
from robodata_pipeline.sources.image_arrays import Levels, PixelRange, as_frames, sampled_span
from robodata_pipeline.sources.tracks import InOneFile


@dataclass(frozen=True)
class ImageRows(InOneFile):
    """Reads a camera's frames from an HDF5 dataset of pixels, or of possibly padded image files."""

    group: str
    key: str
    upside_down: bool = False
    levels: Levels | None = None
    stretch: Stretch | None = None  # the rows to read, where episodes lie end to end

    def span(self, root: Path, frames: int) -> PixelRange | None:
        with open_hdf5(root / self.file) as file:
            found = dataset(group_at(file, self.group), self.key)
            if not _holds_arrays(found) or found.dtype.base == np.uint8:
                return None
            check_rows(found)
            return sampled_span(found, frames)

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        with open_hdf5(root / self.file) as file:
            found = dataset(group_at(file, self.group), self.key, is_whole=bool(self.stretch))
            rows = rows_in(found, self.key, self.stretch)
            frames: Iterator[Frame]
            if _holds_arrays(found):
                frames = as_frames(lambda: each_row(found, rows), self.levels)
            elif _holds_bytes(found):
                frames = map(_encoded, each_row(found, rows))
            else:
                raise BadEpisode(f"holds no images in '{self.key}'")
            for frame in frames:
                turned = self.upside_down and frame is not None
                yield math.nan, UpsideDown(frame) if turned else frame


def _holds_arrays(found: Any) -> bool:
    return bool(found.ndim) and len(shape_of(found)) > 2 and holds_numbers(found)


def _holds_bytes(found: Any) -> bool:
    is_padded = (found.ndim, found.dtype) == (2, np.uint8)
    return is_padded or (found.ndim == 1 and found.dtype.kind in "OSV" and not found.dtype.names)


def _encoded(row: Any) -> bytes | None:
    content = row if isinstance(row, bytes) else np.asarray(row).tobytes()
    # Other formats can end in zeros of their own, and ignore what follows their end.
    return (
        content if content.startswith((b"RIFF", b"II", b"MM", b"BM")) else content.rstrip(b"\0")
    ) or None


def first_encoded(found: Any) -> bytes | None:
    """Returns an image from an HDF5 dataset of encoded ones, or None if it holds something else."""
    if _holds_bytes(found) and found.size:
        for at in (0, len(found) // 2, len(found) - 1):
            if (row := _encoded(found[at])) and is_encoded_image(row):
                return row
    return None
