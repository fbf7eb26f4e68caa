"""Decides which episodes a dataset has, and warns where its metadata and its tables differ.

The files outrank the metadata. Where they allow one reading it is taken, with a warning that
names the difference. Where they allow two, the episode is bad and its fault names both.
docs/repairs.md describes the cases.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import BadEpisode, RobodataError, counted, some_of
from robodata_pipeline.sources.arrow import open_parquet
from robodata_pipeline.sources.lerobot.info import INFO, Info
from robodata_pipeline.sources.lerobot.table_files import TableFiles
from robodata_pipeline.sources.walk import check_episode_count


class DatasetLayout:
    """The episodes of a LeRobot dataset, each with the parquet files that hold its rows.

    With `with_unlisted`, episodes that the metadata omits are included too. That is for users who
    choose the episodes themselves.
    """

    def __init__(self, root: Path, info: Info, with_unlisted: bool) -> None:
        self.root, self.info, self.warnings = root, info, list[str]()
        self.tables = TableFiles(root, info)
        self.listing = self.tables.listing

        numbers = self.listing.entries.keys() | self.tables.by_episode.keys()
        if self.listing.faults:
            faults = "; ".join(self.listing.faults)
            self.warnings.append(f"{faults}, so the episodes are taken from the tables")
        elif not with_unlisted:
            numbers = self._leave_out_strays(numbers)
        numbers |= self._episodes_of_torn_tables(numbers)
        check_episode_count(len(numbers))
        self.episodes = {number: self.tables.locate(number) for number in sorted(numbers)}
        self.warnings += self._differences()

    def rows(self, number: int) -> int | None:
        """Returns the number of rows in a LeRobot episode, counted in its parquet file.

        If that cannot be read, it returns the length in the metadata, if there is one.
        """
        located = self.tables.locate(number)
        if located.rows is None and not located.fault:
            with suppress(BadEpisode), open_parquet(self.root / located.tables[0]) as table:
                return int(table.metadata.num_rows)
        return located.rows or self.listing.entry(number).length

    def _leave_out_strays(self, numbers: set[int]) -> set[int]:
        """Returns the episodes in LeRobot's metadata, and warns if its parquet files hold others.

        If `total_episodes` differs from the number listed too, the metadata may have been cut
        short, so RobodataError asks the user to decide.
        """
        listing, total = self.listing, self.info.total_episodes
        if unlisted := sorted(numbers - listing.entries.keys()):
            counts = f"{listing.name} lists {counted(len(listing.entries), 'episode')}"
            if total not in (None, len(listing.entries)):
                raise RobodataError(
                    f"{counts}, but total_episodes in {INFO} says {total:,} and the tables hold "
                    f"{len(self.tables.by_episode):,}. Delete {listing.name} to take them all from "
                    "the tables, fetch it again, or choose some with `episodes: {include: [...]}`."
                )
            self.warnings.append(
                f"{counts}, and the tables of episode {some_of(unlisted)} are left out as strays"
            )
        return set(listing.entries)

    def _episodes_of_torn_tables(self, known: set[int]) -> set[int]:
        """Guesses which episodes a damaged parquet file held, so that they are reported as bad.

        With episodes 0 to 2 known and `total_episodes: 5`, those are 3 and 4. If the total is
        unknown and the episode metadata is damaged too, episode 3 alone may be reported for all
        that are lost.
        """
        if not self.tables.has_unclaimed_torn_table():
            return set()
        total = self.info.total_episodes or 0
        if len(known) < total <= limits.EPISODES:
            return set(range(total)) - known
        if self.listing.faults and known <= self.tables.by_episode.keys():
            return {max(known, default=-1) + 1}
        return set()

    def _differences(self) -> Iterator[str]:
        """Yields a warning for each way in which a LeRobot dataset's tables and metadata differ."""
        info, tables = self.info, self.tables
        sound = [number for number, located in self.episodes.items() if not located.fault]
        version = "v3" if tables.are_shared else "v2"
        if sound and not (info.codebase_version or "").startswith(version):
            yield (
                f"{INFO} gives the version {info.codebase_version!r}, but the tables lie as in "
                f"{version}"
            )
        if divided := sorted({file for file, _ in tables.runs}):
            files = some_of(divided, 3)
            yield f"the listing divides the rows of {files}, for want of episode_index"
        if info.total_episodes not in (None, len(self.episodes)):
            yield (
                f"total_episodes in {INFO} says {info.total_episodes:,}, but the dataset has "
                f"{len(self.episodes):,}"
            )
        if moved := [number for number in sound if self._has_moved(number)]:
            found_in = self.episodes[moved[0]].tables[0]
            if len(moved) > 1:
                found_in += " and the like"
            yield (
                f"the rows of episode {some_of(moved)} are not where the metadata puts them, and "
                f"were found in {found_in}"
            )
        if unused := [tables.unreadable.get(file, file) for file in self._unused_tables()]:
            yield f"no episode comes from these tables: {some_of(unused, 3)}"

    def _has_moved(self, number: int) -> bool:
        """Tells whether an episode's rows are not in the parquet file that the metadata expects."""
        if self.tables.template_fits and number not in self.listing.entries:
            return False  # the metadata names none
        return self.episodes[number].tables != (self.tables.expected(number),)

    def _unused_tables(self) -> list[str]:
        """Returns the parquet files of a LeRobot dataset from which no episode is read.

        Files of episodes that the metadata omits are left out, since they get their own warning.
        """
        used = {file for located in self.episodes.values() for file in located.tables}
        for number in self.tables.by_episode.keys() - self.episodes.keys():
            used.update(self.tables.by_episode[number])
        return [file for file in self.tables.paths if file not in used]
