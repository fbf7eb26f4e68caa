"""Opens each kind of table as named arrays, which are loaded only when they are asked for."""

import io
import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from robodata_pipeline.core.columns import TEXT, Column, Tag
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.sources.arrays import as_text
from robodata_pipeline.sources.files.csv_tables import read_csv
from robodata_pipeline.sources.metadata import read_json, read_json_lines


class TableArray(NamedTuple):
    """A lazily loaded array in an npz, CSV, parquet or JSON file. Its first axis is the step."""

    rows: int
    column: Column
    load: Callable[[], NDArray[Any]]
    stream: Callable[[], Iterator[NDArray[Any]]] | None = None  # yields a row at a time

    @classmethod
    def of(cls, values: NDArray[Any]) -> "TableArray":
        return cls(len(values), Column.of(values), lambda: values)


class Unreadable(NamedTuple):
    """A value in an episode's file that is neither an array nor a single number or text."""

    reason: str  # follows its key


# By key, all that one file holds. The key is "" where the file is a single array.
Entries = Iterator[tuple[str, TableArray | Tag | Unreadable]]


def open_table(path: Path, stack: ExitStack) -> Entries:
    """Yields a data file's arrays and single values. Arrays can be loaded until `stack` closes."""
    match path.suffix.lower():
        case ".npy":
            yield from _numpy_entries("", lambda: path.open("rb"))
        case ".npz":
            archive = stack.enter_context(zipfile.ZipFile(path))
            for name in archive.namelist():
                yield from _numpy_entries(name.removesuffix(".npy"), partial(archive.open, name))
        case ".csv" | ".tsv":
            yield from ((key, TableArray.of(values)) for key, values in read_csv(path).items())
        case ".parquet":
            yield from _parquet_entries(path, stack)
        case ".json":
            yield from _json_entries("", read_json(path))
        case ".jsonl" | ".ndjson":
            yield from _json_entries("", list(read_json_lines(path)))
        case ".txt":
            yield "", path.read_text("utf-8-sig").strip()


def _numpy_entries(key: str, open_file: Callable[[], IO[bytes]]) -> Entries:
    """Yields a .npy file as a lazily loaded array, or as a tag if it holds a single value."""
    with open_file() as file:
        shape, is_fortran, dtype = _read_header(file)

    def load() -> NDArray[Any]:
        with open_file() as file:
            _read_header(file)
            values = np.frombuffer(file.read(), dtype, math.prod(shape))
        if dtype.kind in "SU":
            values = np.array(list(map(as_text, values.tolist())), object)
        return values.reshape(shape, order="F" if is_fortran else "C")

    def stream() -> Iterator[NDArray[Any]]:
        with open_file() as file:
            _read_header(file)
            for _ in range(shape[0]):
                content = file.read(math.prod(shape[1:]) * dtype.itemsize)
                yield np.frombuffer(content, dtype).reshape(shape[1:])

    if dtype.hasobject:
        yield key, Unreadable("is a pickle, which is never loaded")
    elif dtype.kind not in "biufSU":
        yield key, Unreadable(f"holds {dtype}, which is neither numbers nor text")
    elif shape in ((), (1,)):
        try:
            yield key, load().item()
        except BadEpisode:
            yield key, Unreadable("holds bytes that are no text")
    else:
        column = Column(TEXT if dtype.kind in "SU" else dtype.name, shape[1:])
        yield key, TableArray(shape[0], column, load, None if is_fortran else stream)


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Reads a .npy file up to its values: their shape, whether in Fortran order, and type."""
    is_short = npy.read_magic(file) == (1, 0)
    size = file.read(2 if is_short else 4)
    return _parse_header(size + file.read(int.from_bytes(size, "little")), is_short)


@lru_cache(4096)  # parsing a header takes longer than reading a short episode's values
def _parse_header(header: bytes, is_short: bool) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    parse = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
    return parse(io.BytesIO(header))


def _parquet_entries(path: Path, stack: ExitStack) -> Entries:
    # Importing pyarrow takes longer than reading a small dataset of another kind.
    from robodata_pipeline.sources import arrow, parquet

    file = stack.enter_context(arrow.open_parquet(path))
    rows = file.metadata.num_rows
    columns, unreadable = parquet.describe(arrow.describe_columns(file, with_bytes=False))

    def load(key: str) -> NDArray[Any]:
        values = arrow.values_of(arrow.read_columns(file, [key])[key], key).take(slice(None))
        return values.reshape(rows, *columns[key].shape)

    def stream(key: str) -> Iterator[Any]:
        for batch in file.iter_batches(4, columns=[key], use_threads=False):
            yield from arrow.each_array(batch.column(0))

    for key, column in columns.items():
        yield key, TableArray(rows, column, partial(load, key), partial(stream, key))
    yield from ((key, Unreadable(reason)) for key, reason in unreadable.items())


def _json_entries(key: str, value: Any) -> Entries:
    """Yields the lists and the single values within a JSON value, under keys like "obs/pos"."""
    if isinstance(value, list) and any(isinstance(step, dict) for step in value):
        steps = [step or {} for step in value]
        if not all(isinstance(step, dict) for step in steps):
            yield key, Unreadable("mixes objects with other values")
            return
        names = dict.fromkeys(name for step in steps for name in step)
        value = {name: [step.get(name) for step in steps] for name in names}
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _json_entries(f"{key}/{name}" if key else name, inner)
    elif isinstance(value, list):
        yield key, _json_array(value)
    elif value is not None:
        yield key, as_text(value) if isinstance(value, str) else value


def _json_array(rows: list[Any]) -> TableArray | Tag | Unreadable:
    """Converts a JSON list with a value for each step to an array. A null is NaN, or empty text."""
    given = [row for row in rows if row is not None]
    if given and all(isinstance(row, str) for row in given):
        texts = [as_text(row or "") for row in rows]
        return texts[0] if len(texts) == 1 else TableArray.of(np.array(texts, object))
    if given and all(isinstance(row, bool) for row in rows):
        return TableArray.of(np.array(rows))
    try:
        if given and len(given) < len(rows):
            blank = np.full(np.shape(given[0]), np.nan)
            rows = [blank if row is None else row for row in rows]
        return TableArray.of(np.array(rows, np.float64))
    except (ValueError, TypeError, OverflowError):
        return Unreadable("has rows of different lengths, or text among its numbers")
