"""Which episodes a dataset has, and which tables hold them.

The files outrank the metadata. Where they allow one reading it is taken, with a warning that
names the difference. Where they allow two, the episode is bad and its fault names both.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import BadEpisode, RobodataError, counted, naming, some_of
from robodata_pipeline.sources.arrow import open_parquet
from robodata_pipeline.sources.lerobot.files import TABLE_SUFFIXES, Template, find_files
from robodata_pipeline.sources.lerobot.info import INFO, Info
from robodata_pipeline.sources.lerobot.listing import UNLISTED, Entry, read_listing
from robodata_pipeline.sources.parquet import episode_rows, runs
from robodata_pipeline.sources.walk import check_episode_count
from robodata_pipeline.storage.fingerprints import signature_of


@dataclass(frozen=True, slots=True)
class Located:
    tables: tuple[str, ...]
    rows: int | None = None  # known where the tables are shared with other episodes
    fault: str | None = None
    run: int | None = None  # which run of frames, in a shared table without `episode_index`


class Layout:
    def __init__(self, root: Path, info: Info, with_unlisted: bool) -> None:
        """`with_unlisted` is for users who choose the episodes themselves."""
        self.root, self.info, self.warnings = root, info, list[str]()
        self._template = Template(info.data_path)
        files = find_files(root, ["data", self._template.folder or "data"], TABLE_SUFFIXES)
        files = files or find_files(root, [""], TABLE_SUFFIXES)
        self._places = {file: self._template.place_of(file) for file in files}
        self._fits = any(place.as_declared for place in self._places.values())
        # Beside files that are named as declared, others only stand in for one that is missing.
        self._main = [f for f, place in self._places.items() if place.as_declared or not self._fits]
        self.is_shared = any(self._places[file].episode is None for file in self._main)
        self.listing = read_listing(root, self.is_shared)
        self.signatures = {
            file: signature_of(root, file) for file in files if self._places[file].episode is None
        }
        self._unreadable: dict[str, str] = {}
        self._runs: dict[tuple[str, int], int] = {}
        self._homes = self._find_homes(self._main)
        self.on_disk = sorted(self._homes)
        if lacking := self.listing.entries.keys() - self._homes.keys():
            spare = self._find_homes(sorted(set(files) - set(self._main)))
            self._homes |= {number: spare[number] for number in lacking & spare.keys()}

        numbers = self._numbers(with_unlisted)
        check_episode_count(len(numbers))
        self.episodes = {number: self.locate(number) for number in numbers}
        self._name_differences()

    def entry(self, number: int) -> Entry:
        return self.listing.entries.get(number, UNLISTED)

    def fields(self, number: int, of: str) -> dict[str, int]:
        """What a template needs for an episode's file. `of` is "data" or "videos/<key>"."""
        fields = {
            "episode_index": number,
            "episode_chunk": number // (self.info.chunks_size or 1000),
        }
        if position := self.entry(number).position(of):
            fields["chunk_index"], fields["file_index"] = position
        return fields

    def _find_homes(self, files: list[str]) -> dict[int, dict[str, int | None]]:
        """Each episode's tables, with its rows in those that are shared."""
        homes: dict[int, dict[str, int | None]] = defaultdict(dict)
        for file in files:
            if (number := self._places[file].episode) is not None:
                homes[number][file] = None
                continue
            try:
                with naming(file):
                    for number, rows in self._episode_rows(file).items():
                        if not 0 <= number < limits.EPISODE_NUMBER:
                            raise BadEpisode(f"has the episode number {number}, out of range")
                        homes[number][file] = rows
            except BadEpisode as fault:
                self._unreadable[file] = str(fault)
        return dict(homes)

    def _episode_rows(self, file: str) -> dict[int, int]:
        try:
            return episode_rows(self.root / file)
        except BadEpisode:
            # The listing's row numbers can stand in for the column, if the frame numbers agree.
            found = runs(self.root / file)
            if not found:
                raise
        if not found.keys() <= self._by_row_numbers.keys():
            raise BadEpisode(
                "has no column 'episode_index', and the listing's dataset_from_index and "
                "dataset_to_index do not fit its rows: write it again with that column"
            )
        self._runs |= {(file, self._by_row_numbers[rows]): run for rows, run in found.items()}
        return {self._by_row_numbers[first, stop]: stop - first for first, stop in found}

    @cached_property
    def _by_row_numbers(self) -> dict[tuple[int | None, int | None], int]:
        """Empty where two episodes claim the same rows, as when `index` restarts in each table."""
        entries = self.listing.entries
        numbers = {entry.row_numbers: number for number, entry in entries.items()}
        return numbers if len(numbers) == len(entries) else {}

    def rows(self, number: int) -> int | None:
        """From its table, else from the listing."""
        located = self.locate(number)
        if located.rows is None and not located.fault:
            with suppress(BadEpisode), open_parquet(self.root / located.tables[0]) as table:
                return int(table.metadata.num_rows)
        return located.rows or self.entry(number).length

    def _numbers(self, with_unlisted: bool) -> list[int]:
        listing, total = self.listing, self.info.total_episodes
        known = listing.entries.keys() | self._homes.keys()
        unlisted = sorted(known - listing.entries.keys())
        if listing.faults:
            self.warnings.append(
                f"{'; '.join(listing.faults)}, so the episodes are taken from the tables"
            )
        elif unlisted and not with_unlisted:
            counts = f"{listing.name} lists {counted(len(listing.entries), 'episode')}"
            if total not in (None, len(listing.entries)):
                raise RobodataError(
                    f"{counts}, but total_episodes in {INFO} says {total:,} and the tables hold "
                    f"{len(self._homes):,}. Delete {listing.name} to take them all from the "
                    "tables, fetch it again, or choose some with `episodes: {include: [...]}`."
                )
            self.warnings.append(
                f"{counts}, and the tables of episode {some_of(unlisted)} are left out as strays"
            )
            known = set(listing.entries)
        return sorted(known | self._lost(known))

    def _lost(self, known: set[int]) -> set[int]:
        """Episodes that a torn table shows to have existed, though no other file has them."""
        claimed = (self._expected(number) for number in self.listing.entries if self._unreadable)
        orphans = (self._unreadable.keys() & self._main) - set(claimed)
        total = self.info.total_episodes or 0
        if orphans and len(known) < total <= limits.EPISODES:
            return set(range(total)) - known
        unexplained = orphans and self.listing.faults and known <= self._homes.keys()
        return {max(known, default=-1) + 1} if unexplained else set()

    def _expected(self, number: int) -> str | None:
        """Where the metadata puts an episode's table, if its template is any good."""
        usable = self._fits or not self._places
        return self._template.fill(**self.fields(number, "data")) if usable else None

    def locate(self, number: int) -> Located:
        homes = self._homes.get(number, {})
        if len(homes) == 1:
            ((file, rows),) = homes.items()
            return Located((file,), rows, run=self._runs.get((file, number)))
        expected = self._expected(number)
        if expected in homes and homes[expected] in (None, self.entry(number).length):
            return Located((expected,), homes[expected], run=self._runs.get((expected, number)))
        if homes and None not in homes.values():  # reading them tells parts from copies
            return Located(tuple(homes), sum(filter(None, homes.values())))
        if homes:
            both = " and ".join(homes)
            return Located(tuple(homes), fault=f"its table is one of {both}: delete the other")
        if expected in self._unreadable:
            return Located((expected,), fault=self._unreadable[expected])
        if expected and expected not in self._places and not self._unreadable:
            return Located((expected,), fault=f"missing {expected}")
        causes = "".join(f"; {fault}" for fault in list(self._unreadable.values())[:3])
        return Located(
            (), fault=f"no table {'that can be read ' * bool(causes)}has its rows{causes}"
        )

    def _name_differences(self) -> None:
        info, found = self.info, {n: one for n, one in self.episodes.items() if not one.fault}
        layout = "v3" if self.is_shared else "v2"
        if found and not (info.codebase_version or "").startswith(layout):
            self.warnings.append(
                f"{INFO} gives the version {info.codebase_version!r}, but the tables lie as in "
                f"{layout}"
            )
        if divided := sorted({file for file, _ in self._runs}):
            self.warnings.append(
                f"the listing divides the rows of {some_of(divided, 3)}, for want of episode_index"
            )
        if info.total_episodes not in (None, len(self.episodes)):
            self.warnings.append(
                f"total_episodes in {INFO} says {info.total_episodes:,}, but the dataset has "
                f"{len(self.episodes):,}"
            )
        moved = [
            number
            for number, one in found.items()
            if (number in self.listing.entries or not self._fits)
            and one.tables != (self._expected(number),)
        ]
        if moved:
            self.warnings.append(
                f"the rows of episode {some_of(moved)} are not where the metadata puts them, and "
                f"were found in {found[moved[0]].tables[0]}{' and the like' * (len(moved) > 1)}"
            )
        used = {file for one in self.episodes.values() for file in one.tables}
        named = {
            file
            for number in self._homes.keys() - self.episodes.keys()
            for file in self._homes[number]
        }
        if strays := [
            self._unreadable.get(f, f) for f in self._places if f not in used and f not in named
        ]:
            self.warnings.append(f"no episode comes from these tables: {some_of(strays, 3)}")
