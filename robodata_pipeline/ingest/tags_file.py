"""Reads a dataset's `tags_file`, a spreadsheet's CSV with a row of tags for each episode."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from robodata_pipeline.config.settings import folded
from robodata_pipeline.core.columns import Tag, Tags
from robodata_pipeline.core.errors import BadEpisode, RobodataError
from robodata_pipeline.sources.files.csv_tables import NO_VALUE, as_numbers, read_rows

EPISODE = "episode"

Cells = Mapping[int, str]  # a column's cells that are not empty, by line

# Spreadsheets save TRUE and FALSE in their user's language.
_TRUE = {"true", "yes", "wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar", "истина"}
_FALSE = {"false", "no", "falsch", "faux", "falso", "onwaar", "ложь"}
_ID = re.compile(r"0[0-9]+|[0-9]{16,}")  # as a number it would lose digits
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")
_DATE = re.compile(
    r"(?P<day>\d{1,4}([-/])\d\d?\2\d{1,4}|\d{4}\.\d\d?\.\d\d?|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    r"|\d\d?[- ][A-Z][a-z]{2,8}[- ]\d{2,4}|[A-Z][a-z]{2,8} \d\d?, \d{4})"
    r"([ T]0?0:00(:00)?|(?P<time>[ T]\d\d?:\d\d.*))?"
)
_DATE_FORMATS = (
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y",
    "%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y",
)  # fmt: skip


class TagsRow(NamedTuple):
    """One row of a tags file: the episodes that it names, and the tags that it gives them."""

    line: int
    episode: str  # a number, a name, or a pattern of names
    tags: Tags


def read_tags_file(file: Path) -> list[TagsRow]:
    """Reads the rows of a CSV file of episodes' tags. Raises RobodataError if it is ambiguous."""
    if not file.is_file():
        raise RobodataError(f"the tags file {file} does not exist. Check `tags_file`.")
    try:
        rows, delimiter = read_rows(file)
        columns = _columns(rows)
        episodes = columns.pop(EPISODE)
        tags: dict[int, dict[str, Tag]] = {line: {} for line in episodes}
        for name, cells in columns.items():
            if unnamed := cells.keys() - episodes.keys():
                raise BadEpisode(f"has tags but no episode in line {min(unnamed)}. Fill it in")
            if delimiter == ";":  # which spreadsheets use where the point marks thousands
                _check_points(name, cells)
            for line, value in _typed(name, cells).items():
                tags[line][name] = value
    except BadEpisode as fault:
        raise RobodataError(f"the tags file {file} {fault}.") from None
    return [TagsRow(line, episode, tags[line]) for line, episode in episodes.items()]


def _columns(rows: Mapping[int, list[str]]) -> dict[str, dict[int, str]]:
    """Returns a tags file's cells by column. The header is the first row that says `episode`."""
    header = next((line for line, row in rows.items() if EPISODE in map(folded, row)), None)
    if header is None:
        raise BadEpisode(
            f"has no column named '{EPISODE}'. Add a header with it, and a name for each tag"
        )
    names = [folded(name) for name in rows[header]]
    columns: dict[str, dict[int, str]] = {name: {} for name in names if name}
    if repeated := [name for name in columns if names.count(name) > 1]:
        raise BadEpisode(f"has two columns named '{repeated[0]}'. Rename one")
    for line, row in rows.items():
        for position, cell in enumerate(row if line > header else ()):
            if cell and position < len(names) and names[position]:
                columns[names[position]][line] = cell
            elif cell and position:  # the first has no name where it holds pandas' row numbers
                raise BadEpisode(
                    f"has {cell!r:.40} in line {line}, in a column without a name. Name it, or "
                    "put quotes around a cell that holds the separator"
                )
    return columns


def _check_points(name: str, cells: Cells) -> None:
    """Raises if a tags file's column has numbers like 1.250, whose "." could mark thousands.

    One number whose "." can only be a decimal point settles it for the whole column.
    """
    dotted = [cell for cell in cells.values() if "." in cell]
    if dotted and all(map(_MAY_BE_THOUSANDS.fullmatch, dotted)):
        raise BadEpisode(
            f"has numbers like '{dotted[0]}' in its column '{name}', whose point may mark decimals "
            "or thousands. Save it without thousands separators, or with commas between cells"
        )


def _typed(name: str, cells: Cells) -> Mapping[int, Tag]:
    """Converts one column of a tags file to flags, ISO dates or numbers, or leaves it as text."""
    given = {line: cell for line, cell in cells.items() if cell.lower() not in NO_VALUE}
    words = [cell.lower() for cell in given.values()]
    if given and set(words) <= _TRUE | _FALSE:
        return {line: cell.lower() in _TRUE for line, cell in given.items()}
    if 2 * sum(word in ("true", "false") for word in words) > len(words):
        line = next(line for line, cell in given.items() if cell.lower() not in _TRUE | _FALSE)
        raise BadEpisode(
            f"has {given[line]!r:.40} in line {line}, among the TRUE and FALSE of its column "
            f"'{name}'. Mend it, or empty the cell"
        )
    if 2 * sum(bool(_DATE.fullmatch(cell)) for cell in given.values()) > len(given):
        return _iso_dates(name, given)
    if any(map(_ID.fullmatch, words)) or not (numbers := as_numbers(name, given)):
        return cells
    return {
        line: int(number) if number.is_integer() else number
        for line, number in numbers.items()
        if math.isfinite(number)
    }


def _iso_dates(name: str, cells: Cells) -> Cells:
    """Rewrites a column of dates as YYYY-MM-DD. Raises unless they can be read in just one way."""
    found = {cell: _DATE.fullmatch(cell) for cell in cells.values()}
    readings: list[dict[str, str]] = [{} for _ in _DATE_FORMATS]
    for form, reading in zip(_DATE_FORMATS, readings, strict=True):
        with suppress(ValueError):  # a format is given up at the first cell that it does not fit
            for cell, parts in found.items():
                day = datetime.strptime(parts["day"] if parts else cell, form).date()
                reading[cell] = f"{day}{(parts and parts['time']) or ''}"
    best = max(readings, key=len)
    rivals = [reading for reading in readings if len(reading) == len(found)]
    for line, cell in cells.items():
        if cell not in best or any(rival[cell] != best[cell] for rival in rivals):
            raise BadEpisode(
                f"has {cell!r:.40} in line {line}, among the dates of its column '{name}', and "
                "does not show which day that is. Save them all as YYYY-MM-DD"
            )
    return {line: best[cell] for line, cell in cells.items()}
