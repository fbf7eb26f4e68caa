"""The failures that users are told about, without a traceback."""

import difflib
import errno
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

OUT_OF_MEMORY = (
    "ran out of memory. Run again with more of it, or with fewer `workers`; finished work is kept."
)


class RobodataError(Exception):
    """An error that stops a dataset's build. Its message gives the cause and the remedy."""

    def __str__(self) -> str:
        return readable(super().__str__())


class BadEpisode(Exception):
    """An error that makes one episode unusable. Its paths are relative, as manifests quote it."""


class DamagedCache(RobodataError):
    """The error for a cache entry that is gone or damaged. Reading the source again mends it."""


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Prefixes `subject`, such as a dataset's name, to expected errors raised in a `with` body."""
    try:
        yield
    except RobodataError as error:
        raise RobodataError(f"{subject}: {error}") from None
    except OSError as error:
        raise RobodataError(f"{subject}: {explain_os_error(error)}") from None
    except MemoryError:
        raise RobodataError(f"{subject}: {OUT_OF_MEMORY}") from None


@contextmanager
def naming(file: str) -> Iterator[None]:
    """Prefixes a file's name to a BadEpisode, such as "is truncated", raised in a `with` body."""
    try:
        yield
    except BadEpisode as fault:
        raise BadEpisode(f"{file} {fault}") from None


def explain_os_error(error: OSError) -> str:
    """Returns a user's message for a disk or memory error, with its remedy."""
    if error.errno == errno.ENOMEM:
        return OUT_OF_MEMORY
    if isinstance(error, ConnectionError) and error.errno == errno.EIO:  # of a remote source
        return str(error.strerror)
    place = f" ({error.filename})" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"the disk is full{place}. Free some space and run again; finished work is kept."
    return f"{error.strerror or error}{place}. Check the path and its permissions, and run again."


def missing_extra(feature: str, extra: str) -> RobodataError:
    """Returns the error for a feature whose optional packages are not installed."""
    return RobodataError(
        f"{feature} needs the extra '{extra}'. In the clone that you installed from, run: "
        f"pip install '.[{extra}]'"
    )


def without_passwords(text: str) -> str:
    """Replaces the user and the password of URLs in a text by "..."."""
    # From a line's first URL only: trying each in turn takes quadratic time.
    return re.sub(r"(?m)^(?=(.*?://))\1.*@", r"\1...@", text)


def readable(text: str) -> str:
    """Escapes the bytes of file names that are not UTF-8, so that a text can be printed.

    Python holds those as surrogates, which cannot be encoded.
    """
    text = re.sub(r"[\udc80-\udcff]", lambda byte: f"\\x{ord(byte[0]) & 0xFF:02x}", text)
    return text.encode(errors="backslashreplace").decode()


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Returns " Did you mean 'x'?" with the choice nearest to a word, or "" if none is near."""
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def some_of(items: Sequence[object], most: int = 10) -> str:
    """Lists the first few items for a message, as in "1, 2, 3 and 40 more"."""
    shown = ", ".join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def first_lines(lines: Sequence[str], most: int) -> list[str]:
    """Returns up to `most` of a message's indented lines, and then one that counts the rest."""
    if len(lines) <= most:
        return list(lines)
    return [*lines[:most], f"  and {len(lines) - most:,} more"]


def counted(count: int, noun: str) -> str:
    """Formats a count with its noun, as in "1 episode" or "1,200 episodes"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def human_bytes(size: float) -> str:
    """Formats a number of bytes in decimal units, as in "1.5 GB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.2f} TB"
