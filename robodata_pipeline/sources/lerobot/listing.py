"""Reads the metadata's lists of episodes and of tasks, as far as they can be read."""

import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from robodata_pipeline.core import limits
from robodata_pipeline.core.columns import Tag, is_tag
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.sources.arrow import open_parquet, read_columns
from robodata_pipeline.sources.metadata import add_task, read_json_lines, reading
from robodata_pipeline.sources.walk import check_episode_count

_LINES = "meta/episodes.jsonl"
_UNREAD = ("stats/", "meta/")
# What says where an episode lies and what its task is. Any other single value is a tag.
_NO_TAGS = {"episode_index", "length", "task", "tasks", "dataset_from_index", "dataset_to_index"}
_PLACES = ("data/", "videos/")
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, slots=True)
class ListingEntry:
    """One episode's row in LeRobot's episode metadata. A nonsensical value counts as absent."""

    indices: Mapping[str, int]  # of each key in `values`. Rows with the same keys share this
    values: tuple[Any, ...]

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "ListingEntry":
        return cls(_indices(tuple(row)), tuple(row.values()))

    @property
    def row(self) -> dict[str, Any]:
        return dict(zip(self.indices, self.values, strict=True))

    def _get(self, key: str) -> Any:
        return self.values[self.indices[key]] if key in self.indices else None

    @property
    def length(self) -> int | None:
        return _whole(self._get("length"))

    @property
    def tasks(self) -> list[str]:
        tasks = self._get("tasks") or self._get("task")
        return [
            sys.intern(text.encode(errors="replace").decode())
            for text in (tasks if isinstance(tasks, list) else [tasks])
            if isinstance(text, str)
        ]

    @property
    def tags(self) -> dict[str, Tag]:
        """Returns an episode's tags: the single values in its row of LeRobot's metadata.

        Its number, length, task and file locations are left out.
        """
        return {
            key: value.encode(errors="replace").decode() if isinstance(value, str) else value
            for key, value in self.row.items()
            if key not in _NO_TAGS and not key.startswith(_PLACES) and is_tag(value)
        }

    @property
    def row_numbers(self) -> tuple[int | None, int | None]:
        """Returns an episode's range of LeRobot's `index` column, as its metadata states it."""
        return _whole(self._get("dataset_from_index")), _whole(self._get("dataset_to_index"))

    def position(self, of: str) -> tuple[int, int] | None:
        """Returns the chunk and file number of an episode's table or video in LeRobot v3.

        `of` is "data" for the parquet table, or "videos/<key>" for a camera's video.
        """
        number = _whole(self._get(f"{of}/file_index"))
        return None if number is None else (_whole(self._get(f"{of}/chunk_index")) or 0, number)

    def times_in_video(self, key: str, duration: float) -> tuple[float, float] | None:
        """Returns the seconds at which the episode starts and ends in a camera's shared video.

        If only one is listed, `duration` gives the other, unless it is 0: 20 rows at 10 fps that
        start at 1 s end at 3 s.
        """
        start = _finite(self._get(f"videos/{key}/from_timestamp"))
        end = _finite(self._get(f"videos/{key}/to_timestamp"))
        if start is not None and end is not None:
            return start, end
        if duration and start is not None:
            return start, start + duration
        if duration and end is not None:
            return end - duration, end
        return None


@lru_cache(64)
def _indices(keys: tuple[str, ...]) -> dict[str, int]:
    return {key: index for index, key in enumerate(keys)}


_UNLISTED = ListingEntry.of({})


@dataclass
class EpisodeListing:
    """A LeRobot dataset's list of episodes: meta/episodes.jsonl, or in v3 meta/episodes/."""

    name: str  # of its file or folder
    entries: dict[int, ListingEntry] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)  # why it may lack episodes

    def entry(self, number: int) -> ListingEntry:
        """Returns an episode's row of LeRobot's episode metadata, or else an empty one."""
        return self.entries.get(number, _UNLISTED)


def read_listing(root: Path, shared_tables: bool) -> EpisodeListing:
    """Returns the episodes that LeRobot's metadata lists, and why any may be missing.

    A converted dataset can have the lists of both v2 and v3. Then `shared_tables` picks v3's.
    """
    tables = sorted(root.glob("meta/episodes/**/[!.]*.parquet"))
    has_lines = (root / _LINES).exists()
    if has_lines and not (tables and shared_tables):
        listing, files = EpisodeListing(_LINES), [_LINES]
    else:
        listing = EpisodeListing("meta/episodes" if tables or shared_tables else _LINES)
        files = [path.relative_to(root).as_posix() for path in tables]
    check_episode_count(sum(_count_rows(root, file) for file in files))
    for file in files:
        try:
            with reading(file, remedy=""):
                _add_entries(listing.entries, _rows(root, file))
        except RobodataError as error:
            listing.faults.append(str(error))
    if not listing.entries and not listing.faults:
        listing.faults.append(f"{listing.name} is {'empty' if files else 'missing'}")
    return listing


def _count_rows(root: Path, file: str) -> int:
    """Counts the episodes in one file of LeRobot's episode metadata, without parsing them."""
    if file == _LINES:
        with open(root / file, "rb") as lines:
            return sum(not line.isspace() for line in lines)
    try:
        with reading(file), open_parquet(root / file) as parquet:
            return int(parquet.metadata.num_rows)
    except RobodataError:
        return 0  # reading its rows will say so


def _rows(root: Path, file: str) -> Iterator[dict[str, Any]]:
    if file == _LINES:
        yield from read_json_lines(root / file)
        return
    with open_parquet(root / file) as parquet:
        columns = [name for name in parquet.schema_arrow.names if not name.startswith(_UNREAD)]
        for batch in read_columns(parquet, columns).to_batches(_ROWS_AT_ONCE):
            yield from batch.to_pylist()


def _add_entries(entries: dict[int, ListingEntry], rows: Iterator[dict[str, Any]]) -> None:
    """Adds rows of LeRobot's episode metadata to `entries`, then raises ValueError if any was bad.

    An episode that is listed twice, as with the lengths 10 and 12, keeps only the values that
    agree.
    """
    complaint = None
    for row in rows:
        number = _whole(row.get("episode_index"))
        if number is None:
            complaint = f"an episode's number is {row.get('episode_index')!r:.40}"
        elif number not in entries:
            entries[number] = ListingEntry.of(row)
        elif (earlier := entries[number].row) != row:
            complaint = f"episode {number} is listed twice, differently"
            agreed = {key: value for key, value in row.items() if earlier.get(key) == value}
            entries[number] = ListingEntry.of(agreed)
    if complaint:
        raise ValueError(complaint)


def _whole(value: object) -> int | None:
    """Returns 3 for 3, 3.0 or "3", and None for what is no whole number from 0 up."""
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value[:100])
    if isinstance(value, int | float) and 0 <= value < limits.EPISODE_NUMBER and value % 1 == 0:
        return int(value)
    return None


def _finite(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def read_text_table(path: Path, name: str) -> dict[int, str]:
    """Reads a LeRobot table of numbered texts, such as tasks.parquet, as {number: text}.

    `name` says which columns to read: "task" means `task` and `task_index`.
    """
    found: dict[int, str] = {}
    with open_parquet(path) as parquet:
        for position, row in enumerate(parquet.read(use_threads=False).to_pylist()):
            # pandas names the column after its index, which older writers left unnamed.
            texts = [value for value in row.values() if isinstance(value, str)]
            text = texts[0] if len(texts) == 1 else row.get(name, row.get("__index_level_0__"))
            add_task(found, row.get(f"{name}_index", position), text)
    return found


def read_tasks(root: Path) -> dict[int, str]:
    """Reads a LeRobot dataset's instructions by task number. Without a task file there are none."""
    tasks: dict[int, str] = {}
    if (root / "meta/tasks.parquet").exists():
        with reading("meta/tasks.parquet"):
            tasks = read_text_table(root / "meta/tasks.parquet", "task")
    elif (root / "meta/tasks.jsonl").exists():
        with reading("meta/tasks.jsonl"):
            for position, row in enumerate(read_json_lines(root / "meta/tasks.jsonl")):
                add_task(tasks, row.get("task_index", position), row["task"])
    return dict(sorted(tasks.items()))
