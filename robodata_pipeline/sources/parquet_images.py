"""Reads a camera's frames from a column of a parquet file, encoded or as pixels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from robodata_pipeline.core.cameras import Frame, Videos
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.sources.arrow import blobs, each_array, open_parquet
from robodata_pipeline.sources.image_arrays import Levels, PixelRange, as_frames, span_of
from robodata_pipeline.sources.tracks import InOneFile

_IMAGE_BATCH_BYTES = 4 << 20


@dataclass(frozen=True)
class ImageColumn(InOneFile):
    """Reads a camera's encoded images from a parquet column of bytes or of {bytes, path}."""

    column: str

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        for batch in _batches(root / self.file, self.column):
            for image in blobs(batch):
                yield math.nan, image


@dataclass(frozen=True)
class ArrayColumn(InOneFile):
    """Reads a camera's frames from a parquet column that holds images as lists of numbers."""

    column: str
    shape: tuple[int, ...]  # of rows that are stored flat
    levels: Levels | None = None  # the camera's, where the pixels are not uint8

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        return ((math.nan, frame) for frame in as_frames(lambda: self._stored(root), self.levels))

    def span(self, root: Path, frames: int) -> PixelRange | None:
        """Returns the range of the pixel values in a camera's first frames.

        It takes the first ones because skipping ahead is as slow as reading them all.
        """
        some = [frame for frame in islice(self._stored(root), frames) if frame is not None]
        return span_of(some) if some else None

    def _stored(self, root: Path) -> Iterator[Any]:
        for batch in _batches(root / self.file, self.column):
            for row in each_array(batch):
                is_flat = row is not None and row.shape == (math.prod(self.shape),)
                yield row.reshape(self.shape) if row is not None and is_flat else row


@dataclass(frozen=True)
class RawColumn(ArrayColumn):
    """Reads a camera's frames from a parquet column of raw pixels, as NumPy's `tobytes` gives."""

    dtype: str = "uint8"

    def _stored(self, root: Path) -> Iterator[Any]:
        for batch in _batches(root / self.file, self.column):
            yield from (raw_pixels(row, self.shape, self.dtype) for row in blobs(batch))


def raw_pixels(content: memoryview | None, shape: tuple[int, ...], dtype: str) -> Any:
    """Returns bytes as an array of this shape, or None unless they have just that size."""
    if content is None or len(content) != math.prod(shape) * np.dtype(dtype).itemsize:
        return None
    return np.frombuffer(content, dtype).reshape(shape)


def _batches(path: Path, column: str) -> Iterator[pa.Array]:
    with open_parquet(path, streaming=True) as parquet:
        if (count := parquet.schema_arrow.names.count(column)) != 1:
            raise BadEpisode(f"has {'two columns named' if count else 'no column'} '{column}'")
        rows = _rows_in_a_batch(parquet.metadata, column)
        for batch in parquet.iter_batches(rows, columns=[column], use_threads=False):
            yield batch.column(0)


def _rows_in_a_batch(metadata: Any, column: str) -> int:
    """Estimates from the first row group how many of a column's images make one batch."""
    # Plain pixels compress so well that their bytes say too little, so values count too.
    if not metadata.num_row_groups:
        return 1
    group = metadata.row_group(0)
    chunks = (group.column(index) for index in range(group.num_columns))
    size = sum(
        max(chunk.total_uncompressed_size, 8 * chunk.num_values)
        for chunk in chunks
        if f"{chunk.path_in_schema}.".startswith(f"{column}.")
    )
    return int(np.clip(_IMAGE_BATCH_BYTES * group.num_rows // max(size, 1), 1, 256))
