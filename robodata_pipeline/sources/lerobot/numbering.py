"""Pairs episodes with the videos or image folders that are named after them.

Names are believed unless the files suggest another pairing. Then the frame counts decide, and
where they cannot, the episodes are bad. docs/repairs.md describes the cases.
"""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property

from robodata_pipeline.core.batching import evenly_spread
from robodata_pipeline.core.errors import some_of
from robodata_pipeline.sources.lerobot.layout import DatasetLayout
from robodata_pipeline.sources.parquet import own_number

TABLES_SAMPLED = 16  # where opening every table would be slow

# For each episode, the number of the file with its images, or why that cannot be told.
FileNumbers = dict[int, int | str]
# Counts the frames in the file with this number. None if it is missing or cannot be read.
CountFrames = Callable[[int], int | None]


class Numbering:
    """Matches LeRobot episodes to videos or image folders whose numbers may be wrong."""

    def __init__(self, layout: DatasetLayout) -> None:
        self._layout, self.warnings = layout, list[str]()
        # Whether files were paired by name after a sample only, so that reading must check each.
        self.is_trusted = False

    def pair(self, key: str, files: Collection[int], frames: CountFrames) -> FileNumbers:
        """Checks that a camera's videos or image folders are numbered like their episodes.

        For each episode whose file is in doubt, it returns the right file's number or an error
        message.
        """
        shifted = self._pair_shifted_files(key, files, frames)
        return shifted | self._refuse_exchanged_tables(key, files, frames)

    def _is_proven(self, pairs: Mapping[int, int], frames: CountFrames) -> bool:
        """Tells whether each episode has as many rows as the video paired with it has frames.

        It is false if all episodes have the same length, since any pairing would then fit.
        """
        rows = {number: self._layout.rows(number) for number in pairs}
        lengths_differ = len(set(rows.values()) - {None}) > 1
        return lengths_differ and all(frames(pairs[number]) == rows[number] for number in pairs)

    def _pair_shifted_files(
        self, key: str, files: Collection[int], frames: CountFrames
    ) -> FileNumbers:
        """Returns the right video number, or an error, for episodes with misnumbered videos.

        It compares row counts with frame counts. Take episodes 0, 1 and 2 with 10, 12 and 14 rows,
        and videos 1, 2 and 3. Videos of 10, 12 and 14 frames are paired in order. Those of 12, 14
        and 9 fit by number, so the result is empty. If neither way fits, or both do, all three
        episodes get an error message.
        """
        episodes = {*self._layout.episodes, *self._layout.tables.episodes_found}
        lacking, spare = sorted(episodes - set(files)), sorted(set(files) - episodes)
        if not lacking or not spare:
            return {}
        low, high = min(lacking[0], spare[0]), max(lacking[-1], spare[-1])
        between = sorted(number for number in episodes if low <= number <= high)
        files_between = sorted(number for number in files if low <= number <= high)
        by_number = {number: number for number in between if number in files}
        in_order = {}
        if len(between) == len(files_between):
            in_order = dict(zip(between, files_between, strict=True))
        fits_by_number = self._is_proven(by_number, frames)
        fits_in_order = self._is_proven(in_order, frames)
        if fits_by_number == fits_in_order:
            fault = (
                f"'{key}' has no file for episode {some_of(lacking, 3)} and a spare one numbered "
                f"{some_of(spare, 3)}, so its files may go by their numbers or by their order. "
                "Number them as the tables are, or delete the spare"
            )
            return dict.fromkeys(between, fault)
        if fits_by_number:
            return {}
        self.warnings.append(
            f"the files of '{key}' have other numbers than episode {some_of(between)}, and "
            "were paired in order, as their lengths bear out"
        )
        return dict(in_order)

    def _refuse_exchanged_tables(
        self, key: str, files: Collection[int], frames: CountFrames
    ) -> FileNumbers:
        """Returns an error for each episode whose parquet file holds another's `episode_index`.

        If file 1 says episode 2 and file 2 says episode 1, it is unclear which video goes with
        which. There is no error if the videos' frame counts fit only the files' names.
        """
        exchanged = self._exchanged_tables
        by_name = {number: number for number in exchanged if number in files}
        if not self._is_proven(exchanged, frames) and self._is_proven(by_name, frames):
            return {}
        return {
            number: f"its table has the episode_index {stored}, so its '{key}' may be that of "
            f"episode {stored} or {number}. Rename the table, or mend the column"
            for number, stored in exchanged.items()
        }

    @cached_property
    def _exchanged_tables(self) -> dict[int, int]:
        """Finds parquet files that have swapped `episode_index` values, as {file number: value}.

        Other wrong values only earn a warning. Merging datasets often leaves files 3 and 4 saying 0
        and 1, which casts no doubt on whose video is whose.
        """
        with_own_table = [
            number
            for number, located in self._layout.episodes.items()
            if located.rows is None and not located.fault
        ]
        self.is_trusted = not self._misnumbered(evenly_spread(with_own_table, TABLES_SAMPLED))
        if self.is_trusted:
            return {}
        misnumbered = self._misnumbered(with_own_table)
        self.warnings.append(
            f"the tables of episode {some_of(list(misnumbered))} hold another episode_index than "
            "their names give"
        )
        return _cycles_in(misnumbered)

    def _misnumbered(self, numbers: Collection[int]) -> dict[int, int]:
        """Returns each episode's `episode_index` where it differs from its parquet file's name."""
        found = {}
        for number in numbers:
            stored = own_number(self._layout.root / self._layout.episodes[number].tables[0])
            if stored is not None and stored != number:
                found[number] = stored
        return found


def _cycles_in(leads_to: Mapping[int, int]) -> dict[int, int]:
    """Returns the entries of a mapping that form cycles: of 1→2, 2→1 and 3→1, the first two."""
    unvisited, cycles = dict(leads_to), {}
    for number in leads_to:
        path = {}
        while number in unvisited:
            path[number] = unvisited.pop(number)
            number = path[number]
        while number in path:  # the path has run into itself
            cycles[number] = path.pop(number)
            number = cycles[number]
    return cycles
