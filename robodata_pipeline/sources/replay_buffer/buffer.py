"""What a replay buffer holds: arrays with all episodes end to end, and where each episode ends."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import numpy as np

from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import BadEpisode, RobodataError
from robodata_pipeline.core.source import Floats
from robodata_pipeline.sources.metadata import reading
from robodata_pipeline.sources.replay_buffer.array import Array, RowReader, lacks
from robodata_pipeline.sources.replay_buffer.layout import (
    DATA,
    ENDS,
    RECORDED,
    TIMESTAMP,
    find_store,
)
from robodata_pipeline.sources.replay_buffer.store import Store
from robodata_pipeline.sources.walk import check_episode_count, natural
from robodata_pipeline.storage.fingerprints import Signature, signature_of

_LONGEST_PERIOD = 2  # seconds. A longer one means that the timestamps are in another unit


class Buffer:
    def __init__(self, given: Path, may_fill: bool) -> None:
        if (path := find_store(given)) is None:
            raise RobodataError(f"{given} holds no {ENDS}. Give a replay buffer's folder or zip.")
        self.path = path
        # The videos of a recorded buffer lie beside it.
        self.root = path if path.is_dir() and path.name != RECORDED else path.parent
        self.signatures: dict[str, Signature | None] = {}
        self.warnings: list[str] = []
        self.note_read([path.name] if path.is_file() else [])
        self._store = Store.at(self.root, path)
        self._names = cache(lambda key: set(self._store.names(self.root, key)))
        with reading(path.name):
            self.episodes = self._read_episodes()
        self.arrays: dict[str, Array] = {}
        for key in sorted(self._store.array_keys(self.root), key=natural):
            try:
                if (array := Array.open(self.root, self._store, key, may_fill)) is not None:
                    self.arrays[key.removeprefix(f"{DATA}/")] = array
            except BadEpisode as fault:
                self.warnings.append(f"it {fault}, so that array is left out")
        if not self.arrays:
            raise RobodataError("; ".join([f"{path} has no array under {DATA}/", *self.warnings]))

    def note_read(self, files: Iterable[str]) -> None:
        """Before the listing reads them, so that a change from then on is noticed."""
        self.signatures |= {file: signature_of(self.root, file) for file in files}

    def files(self, array: Array, rows: range) -> tuple[str, ...]:
        """Those that hold these rows. Without any, the array's metadata says what they are."""
        if self._store.zip:
            return (self._store.zip,)
        names = filter(self._names(array.key).__contains__, array.names(_inside(array, rows)))
        metadata = self._store.file_of(f"{array.key}/{array.metadata[0]}")
        return tuple(map(self._store.file_of, names)) or (metadata,)

    def check_whole(self, keys: Iterable[str], rows: range) -> None:
        """Raises BadEpisode unless these arrays have all of an episode."""
        if not 0 < len(rows) <= limits.EPISODE_STEPS:
            raise BadEpisode(f"has {len(rows):,} steps; 1 to {limits.EPISODE_STEPS:,} are allowed")
        for array in (self.arrays[key] for key in keys):
            if len(array) < rows.stop:
                raise BadEpisode(f"ends at row {rows.stop:,}, but {array.key} has {len(array):,}")
            for name in () if array.may_fill else array.names(rows):
                if name not in self._names(array.key):
                    raise BadEpisode(lacks(name))

    def times_reader(self) -> Callable[[range], Floats | BadEpisode | None]:
        """Gives each episode's seconds from its first step, in turn. None without timestamps."""
        if (array := self.arrays.get(TIMESTAMP)) is None or array.shape[1:] not in ((), (1,)):
            return lambda rows: None
        reader = RowReader(array, self.root)

        def read(rows: range) -> Floats | BadEpisode:
            try:
                self.check_whole([TIMESTAMP], rows)
                times = reader.read(rows).ravel().astype(np.float64)
            except BadEpisode as fault:
                return fault
            periods = np.diff(times)
            if len(periods) and not (periods.min() > 0 and np.median(periods) < _LONGEST_PERIOD):
                return BadEpisode(f"has a '{TIMESTAMP}' that is not rising seconds")
            return np.asarray(times - times[0])

        return read

    def _read_episodes(self) -> list[range]:
        array = Array.open(self.root, self._store, ENDS, may_fill=False)
        if array is None or len(array.shape) != 1:
            raise BadEpisode(f"has a {ENDS} that is no list of numbers")
        check_episode_count(len(array))
        self.note_read(self.files(array, range(len(array))))
        ends = array.read(self.root, range(len(array)))
        if not np.all((ends % 1 == 0) & (np.diff(ends.astype(np.float64), prepend=0) >= 0)):
            raise BadEpisode(f"has a {ENDS} that does not count up in whole rows")
        stops = list(map(int, ends))
        return list(map(range, [0, *stops], stops))


def _inside(array: Array, rows: range) -> range:
    return range(rows.start, min(rows.stop, len(array), rows.start + 2 * limits.EPISODE_STEPS))
