"""Parquet columns as NumPy arrays, with no Python object per value."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from robodata_pipeline.episode import Ints
from robodata_pipeline.errors import BadEpisode
from robodata_pipeline.sources.metadata import why_unreadable


@contextmanager
def open_parquet(path: Path, *, streaming: bool = False) -> Iterator[Any]:
    """Turns damage, met on opening or on reading, into a BadEpisode that follows a file name."""
    try:
        with (
            pa.OSFile(str(path)) as handle,
            pq.ParquetFile(
                handle,
                buffer_size=1 << 20 if streaming else 0,
                pre_buffer=False,
                page_checksum_verification=True,
            ) as file,
        ):
            yield file
    except FileNotFoundError:
        raise BadEpisode("is missing") from None
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise  # no fault of the file's
        raise BadEpisode(why_unreadable(path, "parquet")) from None


def _is_list(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


def _is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    )


def numeric_columns(parquet: Any) -> dict[str, str]:
    """Each column of numbers or of lists of them, with its type and its first row's shape."""
    found = {}
    for column in parquet.schema_arrow:
        kind = getattr(column.type, "storage_type", column.type)
        while _is_list(kind):
            kind = kind.value_type
        if _is_number(kind):
            found[column.name] = str(kind)
    rows = parquet.iter_batches(1, columns=list(found), use_threads=False)
    first: dict[str, Any] = next((batch.to_pylist()[0] for batch in rows), {})
    return {name: f"{kind}{_shape(first.get(name)) or [1]}" for name, kind in found.items()}


def _shape(value: object) -> list[int]:
    return [len(value), *_shape(value[0] if value else None)] if isinstance(value, list) else []


def _whole(column: pa.ChunkedArray) -> pa.Array:
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def _offsets(array: pa.Array, is_large: bool) -> Ints:
    """Where each value of a list or binary array starts, and where the last ends."""
    kind, size = (np.int64, 8) if is_large else (np.int32, 4)
    return np.frombuffer(array.buffers()[1] or bytes(8), kind, len(array) + 1, array.offset * size)


def _numbers(array: pa.Array) -> NDArray[Any]:
    """Nulls become NaN."""
    if array.null_count or pa.types.is_boolean(array.type) or not len(array):
        return np.asarray(array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    return np.from_dlpack(array)  # `to_numpy` would import pandas


def scalars(column: pa.ChunkedArray, name: str) -> NDArray[Any]:
    """One number a row. Some writers wrap each in a list."""
    array = _whole(column)
    if _is_number(array.type):
        return _numbers(array)
    vectors = Vectors.of(column, name)
    if np.any(np.diff(vectors.bounds) != 1):
        raise BadEpisode(f"should have one number a row in its column '{name}'")
    return vectors.values[vectors.bounds[0] : vectors.bounds[-1]]


def integers(column: pa.ChunkedArray, name: str) -> Ints:
    values = scalars(column, name)
    if values.dtype.kind == "f" and not np.all(np.isfinite(values) & (values == np.round(values))):
        raise BadEpisode(f"should have whole numbers in its column '{name}'")
    return values.astype(np.int64, copy=False)


@dataclass(frozen=True)
class Vectors:
    """A column of numbers or of lists, nested to any depth, flattened row by row."""

    name: str
    values: NDArray[Any]
    bounds: Ints  # row i is values[bounds[i] : bounds[i + 1]]

    @classmethod
    def of(cls, column: pa.ChunkedArray, name: str) -> "Vectors":
        array = _whole(column)
        bounds = None
        while _is_list(kind := array.type):
            if pa.types.is_fixed_size_list(kind):
                offsets = (array.offset + np.arange(len(array) + 1)) * kind.list_size
            else:
                offsets = _offsets(array, pa.types.is_large_list(kind))
            bounds, array = offsets if bounds is None else offsets[bounds], array.values
        if not _is_number(array.type):
            raise BadEpisode(f"holds {array.type}, not numbers, in its column '{name}'")
        return cls(name, _numbers(array), np.arange(len(array) + 1) if bounds is None else bounds)

    def take(self, rows: Ints | slice) -> NDArray[Any]:
        starts = self.bounds[:-1][rows]
        widths = self.bounds[1:][rows] - starts
        width = int(widths[0])
        if np.count_nonzero(widths - width):
            raise BadEpisode(
                f"its '{self.name}' has from {widths.min()} to {widths.max()} values a row"
            )
        if isinstance(rows, slice):
            return self.values[starts[0] : starts[-1] + width].reshape(len(starts), width)
        return np.asarray(self.values[starts[:, None] + np.arange(width)])


def blobs(array: pa.Array) -> Iterator[memoryview | None]:
    """The values of a binary array, without copying them. Null and empty both give None."""
    if pa.types.is_null(array.type):
        yield from [None] * len(array)
        return
    if not (pa.types.is_binary(array.type) or pa.types.is_large_binary(array.type)):
        try:
            array = array.cast(pa.large_binary())
        except pa.ArrowNotImplementedError:
            raise BadEpisode(f"holds {array.type} where images should be") from None
    bounds = _offsets(array, pa.types.is_large_binary(array.type)).tolist()
    view = memoryview(array.buffers()[2] or b"").cast("B")
    for start, end in itertools.pairwise(bounds):
        yield view[start:end] if end > start else None
