"""Reads parquet columns as NumPy arrays, with no Python object per value."""

import itertools
import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.damage import raise_if_passing, why_unreadable
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.identity import is_signal
from robodata_pipeline.storage.lazy_path import remote_file

_DTYPES = {"halffloat": "float16", "float": "float32", "double": "float64"}
_NUMBER_TYPES = {pa.from_numpy_dtype(np.dtype(code)).id for code in "?bBhHiIqQefd"}
_TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


@contextmanager
def open_parquet(path: Path, *, streaming: bool = False) -> Iterator[Any]:
    """Opens a parquet file, and raises BadEpisode if opening or reading it shows damage.

    The message is a phrase like "is missing", for the caller to prefix with the file's name.
    """
    try:
        with (
            remote_file(path) or pa.OSFile(os.fsencode(path)) as handle,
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
        raise_if_passing(error, path)
        raise BadEpisode(why_unreadable(path, "parquet")) from None


def _is_list(kind: pa.DataType) -> bool:
    return type(kind) in (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def _is_number(kind: pa.DataType) -> bool:
    return kind.id in _NUMBER_TYPES


def check_has_column(present: Sequence[str], name: str) -> None:
    """Raises BadEpisode unless exactly one of a parquet file's columns has this name."""
    if name not in present:
        raise BadEpisode(f"has no column '{name}'; it has {', '.join(present)}")
    if present.count(name) > 1:
        raise BadEpisode(f"has two columns named '{name}': write it again with one")


def read_columns(parquet: Any, names: Sequence[str]) -> pa.Table:
    wanted = list(dict.fromkeys(names))
    table = parquet.read(wanted, use_threads=False)
    if table.schema.names != wanted:  # pyarrow passes over a name that it does not find
        for name in wanted:
            check_has_column(parquet.schema_arrow.names, name)
    return table


def _element_type(column: pa.Field) -> pa.DataType:
    kind = getattr(column.type, "storage_type", column.type)
    while _is_list(kind):
        kind = kind.value_type
    return kind


def signal_names(parquet: Any) -> list[str]:
    """Lists the parquet columns that hold a number or a vector in each row, by the schema alone."""
    if not parquet.metadata.num_rows:
        return []
    group, names = parquet.metadata.row_group(0), []
    chunks = map(group.column, range(group.num_columns))
    sizes = {chunk.path_in_schema.partition(".list.")[0]: chunk.num_values for chunk in chunks}
    for column in parquet.schema_arrow:
        kind, width = _element_type(column), sizes.get(column.name, 0) // max(group.num_rows, 1)
        if _is_number(kind) and is_signal(_DTYPES.get(str(kind), kind), (width,)):
            names.append(column.name)
    return names


class StoredColumn(NamedTuple):
    """What a parquet file's schema and first row show of one column."""

    kind: str  # "numbers", "text", "language", "bytes" or "other"
    dtype: str
    first: Any  # the first row's array, or the first bytes in any row; None where there is none

    @property
    def shape(self) -> tuple[int, ...]:
        return self.first.shape if isinstance(self.first, np.ndarray) else ()


def describe_columns(parquet: Any, with_bytes: bool) -> dict[str, StoredColumn]:
    """Returns what an open parquet file's schema and first row show of each column, by name.

    Bytes are looked at only on request: that reads a page of images.
    """
    kinds = {}
    for column in parquet.schema_arrow:
        kind = _element_type(column)
        if _is_number(kind):
            kinds[column.name] = "numbers", _DTYPES.get(str(kind), str(kind))
        else:
            kinds[column.name] = _kind_without_numbers(column.type), str(kind)
    wanted = [
        name
        for name, (kind, _) in kinds.items()
        if kind == "numbers" or (kind == "bytes" and with_bytes)
    ]
    batch = next(parquet.iter_batches(1, columns=wanted, use_threads=False), None)
    arrays = dict(zip(batch.schema.names, batch.columns, strict=True)) if batch else {}

    def first(name: str, kind: str) -> Any:
        if name not in arrays:
            return None
        if kind == "numbers":
            return next(each_array(arrays[name]))
        # Later rows tell a column that lacks one image from one that has none.
        return next(blobs(arrays[name])) or _first_blob(parquet, name)

    return {
        name: StoredColumn(kind, dtype, first(name, kind)) for name, (kind, dtype) in kinds.items()
    }


def _first_blob(parquet: Any, name: str) -> memoryview | None:
    batches = parquet.iter_batches(64, columns=[name], use_threads=False)
    return next((blob for batch in batches for blob in blobs(batch.column(0)) if blob), None)


def _kind_without_numbers(kind: pa.DataType) -> str:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return "text"
    if _is_list(kind):
        # Where every list of messages is empty, nothing gave the writer their type.
        inner = kind.value_type
        if pa.types.is_null(inner) or (pa.types.is_struct(inner) and "role" in inner.names):
            return "language"
    return "bytes" if _holds_bytes(kind) else "other"


def _holds_bytes(kind: pa.DataType) -> bool:
    is_struct = pa.types.is_struct(kind) and "bytes" in kind.names
    return bool(is_struct or pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def each_array(array: pa.Array) -> Iterator[NDArray[Any] | None]:
    """Yields each row of an Arrow column of nested lists as a NumPy array, or None if malformed."""
    levels, leaves = _nesting(array)
    values = _numbers(leaves) if _is_number(leaves.type) else np.zeros(0)
    for row in range(len(array)):
        start, stop, shape = row, row + 1, []
        for offsets in levels:
            outer, start, stop = stop - start, int(offsets[start]), int(offsets[stop])
            shape.append((stop - start) // max(outer, 1))
        found = values[start:stop]
        yield found.reshape(shape) if len(found) == math.prod(shape) > 0 else None


def _nesting(array: pa.Array) -> tuple[list[Ints], pa.Array]:
    """Takes a nested Arrow list array apart into its offsets and its innermost values.

    There is one array of offsets for each level of nesting, the outermost first.
    """
    array, levels = array.storage if isinstance(array, pa.ExtensionArray) else array, []
    while _is_list(kind := array.type):
        if isinstance(kind, pa.FixedSizeListType):
            levels.append((array.offset + np.arange(len(array) + 1)) * kind.list_size)
        else:
            levels.append(_offsets(array, isinstance(kind, pa.LargeListType)))
        array = array.values
    return levels, array


def _whole(column: pa.ChunkedArray) -> pa.Array:
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def _offsets(array: pa.Array, is_large: bool) -> Ints:
    """Returns where each value of a list or binary array starts, and where the last ends."""
    kind, size = (np.int64, 8) if is_large else (np.int32, 4)
    return np.frombuffer(array.buffers()[1] or bytes(8), kind, len(array) + 1, array.offset * size)


def _numbers(array: pa.Array) -> NDArray[Any]:
    """Converts an array of numbers to NumPy. Nulls become NaN."""
    if array.null_count or isinstance(array, pa.BooleanArray) or not len(array):
        return np.asarray(array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    return np.from_dlpack(array)  # `to_numpy` would import pandas


def scalars(column: pa.ChunkedArray, name: str) -> NDArray[Any]:
    """Reads a parquet column that has one number a row. Some writers wrap each in a list."""
    array = _whole(column)
    if _is_number(array.type):
        return _numbers(array)
    vectors = Vectors(column, name)
    if np.any(np.diff(vectors.bounds) != 1):
        raise BadEpisode(f"should have one number a row in its column '{name}'")
    return vectors.values[vectors.bounds[0] : vectors.bounds[-1]]


def seconds(column: pa.ChunkedArray, name: str) -> NDArray[np.float64]:
    """Converts a column of numbers or times to seconds. Any other type, such as text, gives NaN."""
    kind = column.type
    if unit := getattr(kind, "unit", None):
        ticks = column.cast(pa.int64() if kind.bit_width == 64 else pa.int32())
        return scalars(ticks, name).astype(np.float64) / _TICKS_A_SECOND[unit]
    try:
        return scalars(column, name).astype(np.float64)
    except BadEpisode:
        return np.full(len(column), np.nan)


def integers(column: pa.ChunkedArray, name: str) -> Ints:
    values = scalars(column, name)
    if values.dtype.kind == "f" and not np.all(np.isfinite(values) & (values == np.round(values))):
        raise BadEpisode(f"should have whole numbers in its column '{name}'")
    return values.astype(np.int64, copy=False)


class Vectors:
    """A parquet column of numbers or of nested lists, flattened row by row."""

    def __init__(self, column: pa.ChunkedArray, name: str) -> None:
        levels, array = _nesting(_whole(column))
        if not _is_number(array.type):
            raise BadEpisode(f"holds {array.type}, not numbers, in its column '{name}'")
        bounds = levels[0] if levels else np.arange(len(array) + 1)
        for offsets in levels[1:]:
            bounds = offsets[bounds]
        self.name, self.values = name, _numbers(array)
        self.bounds = bounds  # row i is values[bounds[i] : bounds[i + 1]]

        self._matrix = None  # all rows as [rows, width], unless their widths differ
        widths = bounds[1:] - bounds[:-1]
        if len(widths) and not np.count_nonzero(widths - widths[0]):
            self._matrix = self.values[bounds[0] : bounds[-1]].reshape(len(widths), widths[0])

    def take(self, rows: Ints | slice) -> NDArray[Any]:
        """Returns some rows of a parquet column as [rows, width]. Ragged rows raise BadEpisode."""
        if self._matrix is not None:
            return self._matrix[rows]
        starts = self.bounds[:-1][rows]
        widths = self.bounds[1:][rows] - starts
        width = int(widths[0])
        if np.count_nonzero(widths - width):
            raise BadEpisode(
                f"its '{self.name}' has from {widths.min()} to {widths.max()} values a row"
            )
        return np.asarray(self.values[starts[:, None] + np.arange(width)])


@dataclass(frozen=True)
class Texts:
    """An Arrow column whose rows are read as strings.

    LeRobot's lists of messages are given as JSON.
    """

    column: pa.ChunkedArray

    def take(self, rows: Ints | slice) -> NDArray[Any]:
        values = (
            self.column[rows] if isinstance(rows, slice) else self.column.take(rows)
        ).to_pylist()
        if _is_list(self.column.type):
            values = [json.dumps(row or [], ensure_ascii=False, default=str) for row in values]
        return np.array([text or "" for text in values], object)


def values_of(column: pa.ChunkedArray, name: str) -> Vectors | Texts:
    """Returns a parquet column as numeric vectors or texts, from which rows can be taken.

    Raises BadEpisode if it holds anything else, such as bytes.
    """
    try:
        return Vectors(column, name)
    except BadEpisode:
        if _kind_without_numbers(column.type) not in ("text", "language"):
            raise
    return Texts(column)


def blobs(array: pa.Array) -> Iterator[memoryview | None]:
    """Yields each row of an Arrow column of images as bytes, or None for an empty row.

    The column may be binary, a {bytes, path} struct, or lists of byte values.
    """
    if _is_list(array.type):
        for row in each_array(array):
            yield None if row is None else row.ravel().astype(np.uint8).data
        return
    if pa.types.is_struct(array.type) and "bytes" in array.type.names:
        array = array.field("bytes")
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
