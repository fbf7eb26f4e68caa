"""Writes to the terminal: results on stdout; progress, warnings and errors on stderr."""

import re
import shutil
import textwrap
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

import click

from robodata_pipeline.api.progress import ProgressBars
from robodata_pipeline.core.errors import readable

# A dataset's text could hold escape sequences, which a terminal would obey.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def _plain(text: str) -> str:
    """Escapes the characters of a text that a terminal would obey or could not show."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], readable(text))


def say(text: str = "", *, bold: bool = False) -> None:
    click.secho(_plain(text), bold=bold or None)


def warn(text: str) -> None:
    click.echo(click.style("warning: ", fg="yellow") + _plain(text), err=True)


def warn_of(subject: str, notes: Sequence[str], most: int | None = 10) -> None:
    """Prints up to `most` warnings about a dataset, and then counts the rest."""
    for note in notes[:most]:
        warn(f"{subject}: {note}")
    if most and len(notes) > most:
        warn(f"{subject}: and {len(notes) - most:,} more like these")


def complain(text: str) -> None:
    click.echo(click.style("error: ", fg="red", bold=True) + _plain(text), err=True)


def say_table(rows: Sequence[Sequence[str]], *, right_from: int | None = None) -> None:
    """Prints rows in aligned columns. The columns from `right_from` on are aligned right."""
    for line in table_lines(rows, () if right_from is None else range(right_from, len(rows[0]))):
        say(line)


def table_lines(rows: Sequence[Sequence[str]], right: Container[int]) -> Iterator[str]:
    """Yields rows as lines with aligned columns. Those whose index is in `right` align right."""
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
    for row in rows:
        cells = (
            cell.rjust(width) if column in right else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        yield f"  {'  '.join(cells)}".rstrip()


def say_wrapped(text: str, start: str) -> None:
    """Prints a text wrapped to the terminal's width, with the prefix `start` on its first line.

    The other lines are indented by the prefix's length.
    """
    width = max(shutil.get_terminal_size().columns - len(start), 20)
    for line in textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False):
        say(start + line)
        start = " " * len(start)


def short(path: object) -> str:
    """Returns a path as one would type it from the working folder."""
    return str(path).removeprefix(f"{Path.cwd()}/")


class TerminalProgress(ProgressBars):
    """Shows progress bars, and prints notes as the command's own warnings."""

    def note(self, message: str) -> None:
        warn(f"{self.subject}: {message}")
