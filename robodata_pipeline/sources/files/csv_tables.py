"""Reads CSV tables as programs and spreadsheets save them, and refuses what is ambiguous."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.errors import BadEpisode, counted

_DELIMITERS = "\t;|,"  # the comma is last, since with any other it may be a decimal mark
_ROWS_LOOKED_AT = 16
NO_VALUE = {"", "na", "n/a", "#n/a", "null", "none"}
_NUMBER = re.compile(r"(?i)[-+]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?|nan|inf)")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


def read_csv(path: Path) -> dict[str, NDArray[Any]]:
    """Reads a CSV file's columns by name. A file without a header is one array, named ""."""
    lines, delimiter = _lines_and_delimiter(path)
    head = dict(islice(_rows(lines, delimiter), _ROWS_LOOKED_AT))
    header_line, names = _find_header(head)
    if not any(_filled(row) for line, row in head.items() if line > header_line):
        raise BadEpisode("has a header but no rows")
    try:  # NumPy is quicker and takes far less memory, but reads only plain numbers
        values = np.loadtxt(lines[header_line:], delimiter=delimiter, comments=None, ndmin=2)
        columns = list(values.T)
    except ValueError:
        columns = []
    if not columns or (names and len(columns) != len(names)):
        rows = {line: row for line, row in _rows(lines, delimiter) if line > header_line}
        columns = _convert(names, rows)
    if not names:
        return {"": np.stack(columns, axis=1)}
    # The first column has no name where it holds pandas' row numbers.
    named = {name: column for name, column in zip(names, columns, strict=True) if name}
    return {"": np.stack(list(named.values()), axis=1)} if _counts_up(names) else named


def read_rows(path: Path) -> tuple[dict[int, list[str]], str]:
    """Reads a CSV file's trimmed cells as text, by line number. Returns its delimiter too."""
    try:
        lines, delimiter = _lines_and_delimiter(path)
        rows = _rows([line.replace("\xa0", " ") for line in lines], delimiter, strict=True)
        return {line: _filled(row) for line, row in rows}, delimiter
    except csv.Error as error:
        raise BadEpisode(f"is not valid CSV ({error}). Look for a stray quotation mark") from None


def as_numbers(name: str, cells: Mapping[int, str]) -> dict[int, float]:
    """Converts a CSV column's cells, given by line, to numbers. Returns {} if they are text."""
    if not any(map(_NUMBER.fullmatch, cells.values())):
        return {}
    (values,) = _convert([name], {line: [cell] for line, cell in cells.items()})
    return dict(zip(cells, values.tolist(), strict=True)) if values.dtype.kind == "f" else {}


def _lines_and_delimiter(path: Path) -> tuple[list[str], str]:
    """Reads a CSV file's lines, and finds the delimiter that splits most of the first ones."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            lines = file.readlines()
    except UnicodeDecodeError:
        raise BadEpisode("is not UTF-8 text. Save it as 'CSV UTF-8'") from None
    heads = {mark: islice(_rows(lines, mark), _ROWS_LOOKED_AT) for mark in _DELIMITERS}
    return lines, max(heads, key=lambda mark: sum(len(row) > 1 for _, row in heads[mark]))


def _rows(
    lines: Sequence[str], delimiter: str, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Yields the line number and the cells of each CSV line that is not blank."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    return ((reader.line_num, row) for row in reader if len(row) > 1 or "".join(row).strip())


def _filled(row: Sequence[str]) -> list[str]:
    """Returns a CSV row's cells without spaces around them, up to the last that is not empty."""
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _counts_up(names: Sequence[str]) -> bool:
    """Tells whether a row's cells are 0, 1, 2 and so on, as pandas names a bare array's columns."""
    named = [name for name in names if name]
    return len(named) > 1 and named == [str(position) for position in range(len(named))]


def _find_header(rows: dict[int, list[str]]) -> tuple[int, list[str]]:
    """Finds a CSV header's line and names, below any title. A file without one gives (0, [])."""
    head = {line: _filled(row) for line, row in rows.items()}
    if not any(head.values()):
        raise BadEpisode("is empty")
    width = mode(len(row) for row in reversed(head.values()) if row)
    for line, names in head.items():
        if len(names) < width or not all(names[1:]):
            continue
        if not any(map(_NUMBER.fullmatch, names)) or _counts_up(names):
            names[0] = names[0].lstrip("# ")  # as `numpy.savetxt` writes it
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise BadEpisode(f"has two columns named '{repeated[0]}'. Rename one")
            return line, names
        if line == min(rows) and all(map(_NUMBER.fullmatch, names)):
            return 0, []
    raise BadEpisode(f"has no row above its values that names each of its {width} columns")


def _convert(names: Sequence[str], rows: dict[int, list[str]]) -> list[NDArray[Any]]:
    """Converts CSV columns to numbers, booleans or texts, with one decimal mark for all."""
    while not _filled(rows[next(reversed(rows))]):
        rows.popitem()
    names = names or [str(position + 1) for position in range(len(_filled(rows[min(rows)])))]
    for line, row in rows.items():
        if len(row) < len(names) or _filled(row[len(names) :]):
            raise BadEpisode(
                f"has {counted(len(row), 'cell')} in line {line}, where {len(names)} are expected"
            )
    columns, lines = list(islice(zip(*rows.values(), strict=False), len(names))), list(rows)
    converted = [_as_values(*named, lines) for named in zip(names, columns, strict=True)]
    numeric = [
        cells for cells, values in zip(columns, converted, strict=True) if values.dtype.kind == "f"
    ]
    texts = ["".join(cells) for cells in numeric if not cells[0].startswith("[")]
    if any("," in text for text in texts):
        with_comma = [cell.strip() for cells in numeric for cell in cells if "," in cell]
        if any("." in text for text in texts) or all(map(_MAY_BE_THOUSANDS.fullmatch, with_comma)):
            raise BadEpisode(
                f"has numbers like '{with_comma[0]}', whose comma may mark decimals or thousands. "
                "Save it with decimal points and without thousands separators"
            )
    return converted


def _as_values(name: str, cells: Sequence[str], lines: Sequence[int]) -> NDArray[Any]:
    """Converts one CSV column's cells. Among numbers, an empty cell is NaN and a text an error."""
    with suppress(ValueError):
        return np.fromiter(map(float, cells), np.float64, len(cells))
    texts = [cell.strip() for cell in cells]
    given = {
        line: text for line, text in zip(lines, texts, strict=True) if text.lower() not in NO_VALUE
    }
    if {text.lower() for text in texts} <= {"true", "false"}:
        return np.array([text.lower() == "true" for text in texts])
    if all(text.startswith("[") for text in texts):  # a vector in each cell, as pandas writes it
        with suppress(ValueError):
            return np.array([text.strip("[]").replace(",", " ").split() for text in texts], float)
    odd = [line for line, text in given.items() if not _NUMBER.fullmatch(text)]
    if not odd:
        return np.array([float(given.get(line, "nan").replace(",", ".")) for line in lines])
    if 2 * len(odd) <= len(given):
        raise BadEpisode(
            f"has {given[odd[0]]!r:.40} in line {odd[0]}, among the numbers of its column '{name}'"
        )
    return np.array(texts, object)
