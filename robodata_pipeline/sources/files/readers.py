"""Reads a recording's rows and frames from all its tables together."""

import csv
import json
import math
import re
import tokenize
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.cameras import Frame, Videos
from robodata_pipeline.core.columns import Column, Tag, take_steps
from robodata_pipeline.core.damage import raise_if_passing, why_unreadable
from robodata_pipeline.core.errors import BadEpisode, naming, some_of
from robodata_pipeline.core.identity import identity_of, is_signal
from robodata_pipeline.core.steps import path_of
from robodata_pipeline.sources.description import SUCCESS_TAG, Keys, Rows
from robodata_pipeline.sources.files.arrays import TableArray, Unreadable, open_table
from robodata_pipeline.sources.files.layout import ACTIONS, STATES, suffix_of
from robodata_pipeline.sources.image_arrays import Levels, PixelRange, as_frames, span_of
from robodata_pipeline.sources.labels import SUCCESS
from robodata_pipeline.sources.tracks import InOneFile

Tables = tuple[tuple[str, str], ...]  # each file with its label

_NUMBERED = re.compile(r"(.*[^-_.\[ 0-9])[-_.\[ ]?([0-9]{1,9})\]?([^0-9/]*)")
_DAMAGE = OSError, ValueError, EOFError, RuntimeError, SyntaxError, tokenize.TokenError
_DAMAGE_IN_FILE = *_DAMAGE, zipfile.BadZipFile, zlib.error, csv.Error


@dataclass
class OpenTables:
    """The arrays and single values in one recording's open data files, by key."""

    root: Path
    arrays: dict[str, TableArray] = field(default_factory=dict)
    tags: dict[str, Tag] = field(default_factory=dict)
    tag_files: dict[str, str] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)  # each with the reason
    places: dict[str, tuple[str, str]] = field(default_factory=dict)  # the file, and the key in it

    def load(self, key: str) -> NDArray[Any]:
        """Loads one array of an episode's files, or raises a BadEpisode that says why it cannot."""
        if key in self.unreadable:
            raise BadEpisode(f"'{key}' in {self.places[key][0]} {self.unreadable[key]}")
        if key not in self.arrays:
            files = some_of(sorted({file for file, _ in self.places.values()}))
            raise BadEpisode(f"it has no array '{key}' in {files or 'its files'}")
        file = self.places[key][0]
        with naming(file), _reporting_damage(self.root / file):
            return self.arrays[key].load()

    def lengths(self) -> dict[str, int]:
        return {key: array.rows for key, array in self.arrays.items()}

    def signals(self) -> Keys:
        """Returns the keys of the arrays that hold measurements, and not pixels or text."""
        columns = {key: array.column for key, array in self.arrays.items()}
        return tuple(key for key in columns if is_signal(columns[key].dtype, columns[key].shape))


@contextmanager
def open_tables(root: Path, tables: Tables) -> Iterator[OpenTables]:
    """Opens a recording's data files, and yields their arrays and single values by key.

    An array key that two files share is prefixed with each file's label.
    """
    with ExitStack() as stack:
        found = []
        for file, label in tables:
            with naming(file), _reporting_damage(path := root / file):
                entries = _with_vectors(dict(open_table(path, stack)))
            found += [(file, label, name, entry) for name, entry in entries.items()]
        counts = Counter(name for _, _, name, entry in found if isinstance(entry, TableArray))
        contents = OpenTables(root)
        for file, label, name, entry in found:
            key = name or label or "array"
            if not isinstance(entry, TableArray | Unreadable):
                contents.tags[SUCCESS_TAG if _is_success(key) else key] = entry
                contents.tag_files[key] = file
                continue
            if name and (counts[name] > 1 or label.lower() in (*STATES, *ACTIONS)):
                key = f"{label or suffix_of(file)[1:]}/{name}"
            if key in contents.arrays:
                raise BadEpisode(f"{contents.places[key][0]} and {file} both hold '{key}'")
            contents.places[key] = file, name
            if isinstance(entry, TableArray):
                contents.arrays[key] = entry
            else:
                contents.unreadable[key] = entry.reason
        yield contents


def _is_success(key: str) -> bool:
    return key.rpartition("/")[2].lower() in SUCCESS


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    """Turns the errors of reading a missing or damaged data file into a BadEpisode.

    The message is a phrase like "is missing", for the caller to prefix with the file's name.
    """
    try:
        yield
    except FileNotFoundError:
        raise BadEpisode("is missing") from None
    except json.JSONDecodeError as error:
        raise BadEpisode(f"is truncated or not valid JSON ({error})") from None
    except UnicodeDecodeError:
        raise BadEpisode("is not UTF-8 text") from None
    except _DAMAGE_IN_FILE as error:
        raise_if_passing(error, path)
        raise BadEpisode(why_unreadable(path, path.suffix[1:].lower())) from None


def _with_vectors(entries: dict[str, Any]) -> dict[str, Any]:
    """Replaces columns such as joint_0 to joint_6 by one vector, `joint`."""
    for key, names in _numbered_among(tuple(entries)).items():
        members = [entries[name] for name in names]
        if not all(
            isinstance(member, TableArray) and not member.column.shape for member in members
        ):
            continue
        if texts := [name for name in names if entries[name].column.is_text]:
            entries[key] = Unreadable(f"has text, not numbers, in '{texts[0]}'")
        elif len({member.rows for member in members}) > 1:
            entries[key] = Unreadable("has columns of different lengths")
        else:
            dtype = Column.common([entries.pop(name).column for name in names]).dtype
            column = Column(dtype, (len(names),), names)
            entries[key] = TableArray(members[0].rows, column, partial(_side_by_side, members))
    return entries


@lru_cache(64)
def _numbered_among(names: Keys) -> dict[str, Keys]:
    """Groups the names that differ only in a number, in the order of those numbers."""
    groups = defaultdict(list)
    for name in names:
        if found := _NUMBERED.fullmatch(name):
            groups[(found[1] + found[3]).rstrip("/")].append((int(found[2]), name))
    return {
        key: tuple(name for _, name in sorted(members))
        for key, members in groups.items()
        if len(members) > 1 and key not in names
    }


def _side_by_side(columns: Sequence[TableArray]) -> NDArray[Any]:
    return np.stack([column.load() for column in columns], axis=1)


@dataclass(frozen=True, slots=True)
class FileRows:
    """Reads the columns of a recording's episodes from its NumPy, CSV, parquet or JSON files."""

    tables: Tables
    keys: Keys
    has_final_observation: bool = False
    # The rows of each episode, where several lie end to end. They cover the tables.
    stretches: tuple[range, ...] = field(default=(), compare=False)
    digest: str = ""  # of `stretches`, which are too many to hash for every episode

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(file for file, _ in self.tables)

    @property
    def cache_key(self) -> tuple[object, ...]:
        labels = [(label, suffix_of(file)) for file, label in self.tables]
        return "files", labels, self.keys, self.has_final_observation, self.digest

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Rows]:
        with open_tables(root, self.tables) as contents:
            whole = Rows.of(self.keys, partial(self._load, contents))
        whole = whole._replace(tags=contents.tags, has_final_observation=self.has_final_observation)
        if not self.stretches:
            yield whole
            return
        for rows in (self.stretches[part] for part in parts):
            columns = take_steps(whole.columns, slice(rows.start, rows.stop))
            yield whole._replace(columns=columns, numbers=np.arange(rows.start, rows.stop))

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        with open_tables(root, self.tables) as contents:
            signals = [contents.load(key) for key in contents.signals()]
        if not self.stretches:
            yield identity_of(signals)
            return
        signals = [values for values in signals if len(values) == self.stretches[-1].stop]
        for rows in (self.stretches[part] for part in parts):
            yield identity_of(values[rows.start : rows.stop] for values in signals)

    def _load(self, contents: OpenTables, key: str) -> NDArray[Any]:
        values = contents.load(key)
        if self.stretches and len(values) != (count := self.stretches[-1].stop):
            raise BadEpisode(
                f"{path_of(self)} has {len(values):,} rows of '{key}', "
                f"but its episodes have {count:,}"
            )
        return values


@dataclass(frozen=True)
class ArrayFrames(InOneFile):
    """Reads a camera's frames one at a time from an array of images in an episode's file."""

    key: str  # within the file
    levels: Levels | None = None

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        return ((math.nan, frame) for frame in as_frames(lambda: self.stored(root), self.levels))

    def span(self, root: Path, frames: int) -> PixelRange | None:
        """Returns the range of the pixel values in a camera's first frames.

        It takes the first ones because skipping ahead can be as slow as reading them all.
        """
        return span_of(islice(self.stored(root), frames))

    def stored(self, root: Path) -> Iterator[NDArray[Any]]:
        """Yields a camera's frames in the type and the axis order in which they are stored."""
        with _reporting_damage(root / self.file), ExitStack() as stack:
            array = dict(open_table(root / self.file, stack)).get(self.key)
            if not isinstance(array, TableArray):
                raise BadEpisode(f"has no array of images '{self.key}'")
            yield from array.stream() if array.stream else array.load()
