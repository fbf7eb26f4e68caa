"""Finds a dataset's tables on disk, and which of them hold each episode's rows."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import BadEpisode, naming
from robodata_pipeline.sources.lerobot.files import TABLE_SUFFIXES, Template, find_files
from robodata_pipeline.sources.lerobot.info import Info
from robodata_pipeline.sources.lerobot.listing import read_listing
from robodata_pipeline.sources.parquet import episode_rows, runs
from robodata_pipeline.storage.fingerprints import signature_of


@dataclass(frozen=True, slots=True)
class Located:
    """The parquet files that hold one episode's rows, or the reason why they cannot be found."""

    tables: tuple[str, ...]
    rows: int | None = None  # known where the tables are shared with other episodes
    fault: str | None = None
    run: int | None = None  # which run of frames, in a shared table without `episode_index`


class TableFiles:
    """The parquet files of a LeRobot dataset, and the episodes that each of them holds.

    A table holds the episode that it is named after, as `episode_000003.parquet` does episode 3.
    Any other is shared, and holds those that its `episode_index` column gives.
    """

    def __init__(self, root: Path, info: Info) -> None:
        self._root, self._info, self._template = root, info, Template(info.data_path)
        files = find_files(root, ["data", self._template.folder or "data"], TABLE_SUFFIXES)
        files = files or find_files(root, [""], TABLE_SUFFIXES)
        self.paths: dict[str, int | None] = {}  # each table, with the episode that it is named for
        as_declared = []
        for file in files:
            parsed = self._template.parse(file)
            self.paths[file] = parsed.episode
            if parsed.as_declared:
                as_declared.append(file)
        self.template_fits = bool(as_declared)
        # Beside tables that are named as declared, others only stand in for one that is missing.
        self._main = as_declared or files
        self.are_shared = any(self.paths[file] is None for file in self._main)
        self.listing = read_listing(root, self.are_shared)
        self.signatures = {
            file: signature_of(root, file) for file in files if self.paths[file] is None
        }
        self.unreadable: dict[str, str] = {}  # each such table with its fault
        self.runs: dict[tuple[str, int], int] = {}  # as in `Located`, by table and episode
        self._row_counts: dict[str, dict[int, int]] = {}  # of shared tables, by episode

        self.by_episode = self._read_episodes(self._main)
        self.episodes_found = sorted(self.by_episode)  # without those of stand-ins
        if lacking := self.listing.entries.keys() - self.by_episode.keys():
            stand_ins = self._read_episodes(sorted(set(files) - set(self._main)))
            self.by_episode |= {number: stand_ins[number] for number in lacking & stand_ins.keys()}

    def _read_episodes(self, files: list[str]) -> dict[int, tuple[str, ...]]:
        """Maps each episode's number to those of these LeRobot parquet files that hold its rows.

        Files that cannot be read are noted in `unreadable`.
        """
        found: dict[int, tuple[str, ...]] = defaultdict(tuple)
        for file in files:
            if (number := self.paths[file]) is not None:
                found[number] += (file,)
                continue
            try:
                with naming(file):
                    self._row_counts[file] = self._count_rows(file)
                    for number in self._row_counts[file]:
                        if not 0 <= number < limits.EPISODE_NUMBER:
                            raise BadEpisode(f"has the episode number {number}, out of range")
                        found[number] += (file,)
            except BadEpisode as fault:
                self.unreadable[file] = str(fault)
        return dict(found)

    def _count_rows(self, file: str) -> dict[int, int]:
        """Counts each episode's rows in a parquet file that several episodes share."""
        try:
            return episode_rows(self._root / file)
        except BadEpisode:
            if found := runs(self._root / file):
                return self._divide_by_listing(file, found)
            raise

    def _divide_by_listing(self, file: str, found: dict[tuple[int, int], int]) -> dict[int, int]:
        """Counts each episode's rows in a parquet file that has no `episode_index` column.

        A new episode starts where `frame_index` is 0. It is identified by matching its range of
        `index` with `dataset_from_index` and `dataset_to_index` in LeRobot's episode metadata.
        """
        counts = {}
        if not found.keys() <= self._listed_row_numbers.keys():
            raise BadEpisode(
                "has no column 'episode_index', and the listing's dataset_from_index and "
                "dataset_to_index do not fit its rows: write it again with that column"
            )
        for (first, stop), run in found.items():
            number = self._listed_row_numbers[first, stop]
            self.runs[file, number], counts[number] = run, stop - first
        return counts

    @cached_property
    def _listed_row_numbers(self) -> dict[tuple[int | None, int | None], int]:
        """Maps each episode's range of the `index` column, from LeRobot's metadata, to its number.

        The result is empty if two episodes have the same range.
        """
        entries = self.listing.entries
        numbers = {entry.row_numbers: number for number, entry in entries.items()}
        return numbers if len(numbers) == len(entries) else {}

    def expected(self, number: int) -> str | None:
        """Returns the path that LeRobot's path template gives for an episode's parquet file.

        Returns None if the template matches none of the dataset's parquet files.
        """
        if self.paths and not self.template_fits:
            return None
        position = self.listing.entry(number).position("data")
        return self._template.fill(number, self._info.chunks_size, position)

    def has_unclaimed_torn_table(self) -> bool:
        """Tells whether a parquet file is unreadable and the metadata puts no episode in it."""
        torn = self.unreadable.keys() & self._main
        return bool(torn and torn - set(map(self.expected, self.listing.entries)))

    def locate(self, number: int) -> Located:
        """Returns the parquet files to read an episode from, or the reason why there are none."""
        holders = self.by_episode.get(number)
        if not holders:
            return self._explain_absence(number)
        if len(holders) > 1:
            return self._choose_among(number, {file: self._rows(file, number) for file in holders})
        (file,) = holders
        return Located(holders, self._rows(file, number), run=self.runs.get((file, number)))

    def _rows(self, file: str, number: int) -> int | None:
        """Returns how many rows an episode has in a shared parquet file, or None in its own."""
        return self._row_counts[file][number] if file in self._row_counts else None

    def _choose_among(self, number: int, holders: dict[str, int | None]) -> Located:
        """Chooses which parquet files to read an episode from, where several hold rows of it.

        The file that the metadata names is enough if it has the whole episode. Otherwise all are
        read, since each may hold a part, such as 4 and 6 of its 10 rows.
        """
        expected = self.expected(number)
        if expected in holders and holders[expected] in (None, self.listing.entry(number).length):
            return Located((expected,), holders[expected], run=self.runs.get((expected, number)))
        if None not in holders.values():
            return Located(tuple(holders), sum(filter(None, holders.values())))
        both = " and ".join(holders)
        return Located(tuple(holders), fault=f"its table is one of {both}: delete the other")

    def _explain_absence(self, number: int) -> Located:
        """Says why no parquet file holds an episode: its file is damaged or missing."""
        expected = self.expected(number)
        if expected in self.unreadable:
            return Located((expected,), fault=self.unreadable[expected])
        if self.unreadable:
            causes = "; ".join(list(self.unreadable.values())[:3])
            return Located((), fault=f"no table that can be read has its rows; {causes}")
        if expected and expected not in self.paths:
            return Located((expected,), fault=f"missing {expected}")
        return Located((), fault="no table has its rows")
