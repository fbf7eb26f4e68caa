"""Opens a replay buffer: arrays with all episodes end to end, and a marker that divides them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core import limits
from robodata_pipeline.core.arrays import Floats
from robodata_pipeline.core.columns import Tag
from robodata_pipeline.core.errors import BadEpisode, RobodataError
from robodata_pipeline.sources.cutting import MARKERS, choose_markers, find_stretches
from robodata_pipeline.sources.metadata import reading
from robodata_pipeline.sources.replay_buffer.array import ArrayCursor, ZarrArray, lacks
from robodata_pipeline.sources.replay_buffer.layout import (
    DATA,
    ENDS,
    META,
    RECORDED,
    TIMESTAMP,
    find_store,
    marker_keys,
)
from robodata_pipeline.sources.replay_buffer.store import Store
from robodata_pipeline.sources.walk import check_episode_count, natural
from robodata_pipeline.storage.fingerprints import Signature, signature_of

_LONGEST_PERIOD = 2  # seconds. A longer one means that the timestamps are in another unit
_MOST_ROWS = 1 << 30  # of a marker, which is read whole


class Buffer:
    """A Zarr replay buffer: its arrays of steps, and each episode's rows and tags."""

    def __init__(self, given: Path, may_fill: bool) -> None:
        if (path := find_store(given)) is None:
            raise RobodataError(
                f"{given} holds no {ENDS} or other marker of episodes. "
                "Give a replay buffer's folder or zip."
            )
        self.path, self._may_fill = path, may_fill
        # The videos of a recorded buffer lie beside it.
        self.root = path if path.is_dir() and path.name != RECORDED else path.parent
        self.signatures: dict[str, Signature | None] = {}
        self.warnings: list[str] = []
        self.note_read([path.name] if path.is_file() else [])
        self.store = Store.at(self.root, path)
        self._names = cache(lambda key: set(self.store.names(self.root, key)))
        self.arrays: dict[str, ZarrArray] = {}  # by key, without "data/"
        self.unreadable: dict[str, str] = {}  # the other arrays, each with the reason

        nodes = self.store.node_keys(self.root)
        groups = {key.rpartition("/")[0] for key in nodes}
        keys = sorted(set(nodes) - groups, key=natural)
        of_episodes = [key for key in keys if key.startswith(f"{META}/")]
        in_data = [key for key in keys if key.startswith(f"{DATA}/")]
        self._open_arrays(in_data or [key for key in keys if key not in of_episodes])
        with reading(path.name):
            markers = choose_markers([key for key in marker_keys() if key in keys])
            self.episodes = (
                self._cut(markers) if markers and ENDS not in keys else self._read_ends()
            )
        check_episode_count(len(self.episodes))
        if not self.arrays:
            raise RobodataError("; ".join([f"{path} has no array under {DATA}/", *self.warnings]))
        self._tags = self._read_tags(of_episodes)

    def tags(self, episode: int) -> dict[str, Tag]:
        """Returns an episode's tags: its value in each per-episode Zarr array under meta/."""
        return {name: values[episode] for name, values in self._tags.items()}

    def note_read(self, files: Iterable[str]) -> None:
        """Records files' sizes and times before reading them, to detect later changes."""
        self.signatures |= {file: signature_of(self.root, file) for file in files}

    def files(self, array: ZarrArray, rows: range) -> tuple[str, ...]:
        """Returns the files that hold some rows of a Zarr array, or else its metadata file."""
        if self.store.zip:
            return (self.store.zip,)
        names = filter(self._names(array.key).__contains__, array.names(_inside(array, rows)))
        metadata = self.store.file_of(f"{array.key}/{array.metadata[0]}")
        return tuple(map(self.store.file_of, names)) or (metadata,)

    def check_whole(self, array: ZarrArray, rows: range) -> None:
        """Raises BadEpisode unless a Zarr array has all of an episode's rows. It reads none."""
        array.check_reaches(rows)
        for name in () if array.may_fill else array.names(rows):
            if name not in self._names(array.key):
                raise BadEpisode(lacks(name))

    def times_reader(self) -> Callable[[range], Floats | BadEpisode | None]:
        """Returns a function that reads the timestamps of an episode's rows in a replay buffer.

        The function gives seconds since the first row, None if the buffer has no timestamps, or a
        BadEpisode if they are unusable.
        """
        if (array := self.arrays.get(TIMESTAMP)) is None or array.shape[1:] not in ((), (1,)):
            return lambda rows: None
        reader = ArrayCursor(array, self.root)

        def read(rows: range) -> Floats | BadEpisode:
            try:
                times = reader.read(rows).ravel().astype(np.float64)
            except BadEpisode as fault:
                return fault
            periods = np.diff(times)
            if len(periods) and not (periods.min() > 0 and np.median(periods) < _LONGEST_PERIOD):
                return BadEpisode(f"has a '{TIMESTAMP}' that is not rising seconds")
            return np.asarray(times - times[0])

        return read

    def _open_arrays(self, keys: Iterable[str]) -> None:
        for key in keys:
            name = key.removeprefix(f"{DATA}/")
            try:
                if (array := ZarrArray.open(self.root, self.store, key, self._may_fill)) is None:
                    self.unreadable[name] = "holds no rows of numbers"
                else:
                    self.arrays[name] = array
            except BadEpisode as fault:
                self.unreadable[name] = f"cannot be read, since the store {fault}"
                self.warnings.append(f"it {fault}, so that array is left out")

    def _read_list(self, key: str, may_fill: bool, longest: int) -> NDArray[Any]:
        """Reads the whole of a Zarr array that has one number in each row."""
        array = ZarrArray.open(self.root, self.store, key, may_fill)
        if array is None or array.shape[1:] not in ((), (1,)):
            raise BadEpisode(f"has a {key} that is no list of numbers")
        if len(array) > longest:
            raise BadEpisode(f"has {len(array):,} values in {key}; the limit is {longest:,}")
        self.note_read(self.files(array, range(len(array))))
        return array.read(self.root, range(len(array))).ravel()

    def _read_tags(self, keys: Iterable[str]) -> dict[str, list[Tag]]:
        tags, count = {}, len(self.episodes)
        for key in keys:
            name = key.removeprefix(f"{META}/")
            try:
                array = ZarrArray.open(self.root, self.store, key, self._may_fill)
                if (
                    array is not None
                    and array.shape in ((count,), (count, 1))
                    and name not in MARKERS
                ):
                    tags[name] = self._read_list(key, self._may_fill, count).tolist()
            except BadEpisode as fault:
                self.warnings.append(f"it {fault}. That tag is left out")
        return tags

    def _cut(self, markers: Sequence[str]) -> list[range]:
        """Returns each episode's range of rows in a replay buffer, from its boundary markers.

        Marker arrays that do not have one row for each step are dropped from `arrays`.
        """
        lengths = Counter(len(array) for name, array in self.arrays.items() if name not in MARKERS)
        rows = max(lengths, key=lambda length: (lengths[length], length), default=0)
        values = [(key, self._read_list(key, self._may_fill, _MOST_ROWS)) for key in markers]
        # In a store without groups, a list of episodes lies among the arrays of steps.
        self.arrays = {
            name: array
            for name, array in self.arrays.items()
            if name not in MARKERS or len(array) == rows
        }
        return find_stretches(values, rows)

    def _read_ends(self) -> list[range]:
        """Reads each episode's range of rows from a replay buffer's meta/episode_ends.

        The arrays may have more rows after the last episode, if the recorder was killed.
        """
        ends = self._read_list(ENDS, False, limits.EPISODES)
        if not np.all((ends % 1 == 0) & (np.diff(ends.astype(np.float64), prepend=0) >= 0)):
            raise BadEpisode(f"has a {ENDS} that does not count up in whole rows")
        stops = list(map(int, ends))
        return list(map(range, [0, *stops], stops))


def _inside(array: ZarrArray, rows: range) -> range:
    """Clips a range of rows to a Zarr array's length, and to twice the longest episode allowed."""
    return range(rows.start, min(rows.stop, len(array), rows.start + 2 * limits.EPISODE_STEPS))
