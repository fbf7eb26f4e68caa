"""Reads rows of a gzip dataset chunk by chunk, over twice as fast as the HDF5 library does.

That library inflates with zlib, and copies value by value where a chunk holds one colour channel,
as h5py's own choice of chunks does.
"""

import math
from itertools import product
from typing import Any

import deflate
import numpy as np
from h5py import h5t, h5z
from numpy.typing import NDArray

_GZIP, _SHUFFLED_GZIP = [h5z.FILTER_DEFLATE], [h5z.FILTER_SHUFFLE, h5z.FILTER_DEFLATE]
# Smaller chunks are not worth a call from Python each, and larger ones are the library's to refuse.
_CHUNK_BYTES = range(4 << 10, 256 << 20)


def read_rows(found: Any, first: int, stop: int) -> Any:
    """Reads rows `first` to `stop` of an HDF5 dataset, faster than h5py does if it is gzipped."""
    properties, stop = found.id.get_create_plist(), min(stop, len(found))
    filters = [properties.get_filter(at)[0] for at in range(properties.get_nfilters())]
    if not (
        filters in (_GZIP, _SHUFFLED_GZIP)
        and found.size
        and found.dtype.kind in "fiu"
        and found.id.get_type() == h5t.py_create(found.dtype)  # no bits to convert
        and math.prod(found.chunks) * found.dtype.itemsize in _CHUNK_BYTES
    ):
        return found[first:stop]
    shape, dtype, sides = found.shape, found.dtype, found.chunks
    rows = np.empty((stop - first, *shape[1:]), dtype)
    starts = [range(0, whole, side) for whole, side in zip(shape, sides, strict=True)]
    starts[0] = range(first - first % sides[0], stop, sides[0])
    for corner in product(*starts):
        chunk = _inflate(found.id, corner, sides, dtype, is_shuffled=filters == _SHUFFLED_GZIP)
        if chunk is None:
            return found[first:stop]
        chunk = chunk[max(first - corner[0], 0) :]
        at = max(corner[0] - first, 0), *corner[1:]
        place = rows[tuple(slice(a, a + side) for a, side in zip(at, chunk.shape, strict=True))]
        place[...] = chunk[tuple(map(slice, place.shape))]  # chunks at the edges are padded
    return rows


def _inflate(
    stored: Any,
    corner: tuple[int, ...],
    sides: tuple[int, ...],
    dtype: np.dtype[Any],
    is_shuffled: bool,
) -> NDArray[Any] | None:
    """Decompresses one gzip chunk of an HDF5 dataset. None if it skipped a filter or is damaged."""
    skipped_filters, content = stored.read_direct_chunk(corner)
    size = math.prod(sides) * dtype.itemsize
    try:
        values = np.frombuffer(deflate.zlib_decompress(content, size), np.uint8)
    except deflate.DeflateError:
        return None
    if skipped_filters or len(values) != size:
        return None
    if is_shuffled and dtype.itemsize > 1:  # all first bytes, then all second ones
        values = np.stack(list(values.reshape(dtype.itemsize, -1)), axis=1)
    return values.view(dtype).reshape(sides)
