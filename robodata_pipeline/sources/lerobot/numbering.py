"""Whether a file that is named after an episode belongs to the table with that name.

Names are believed unless the files suggest another pairing. Then the frame counts decide, and
where they cannot, the episodes are bad.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

from robodata_pipeline.core.errors import some_of
from robodata_pipeline.sources.lerobot.layout import Layout
from robodata_pipeline.sources.parquet import own_number

T = TypeVar("T")

_SAMPLED = 16

# For each episode, the number of the file with its images, or why that cannot be told.
FileNumbers = dict[int, int | str]


def sample_of(items: Sequence[T]) -> list[T]:
    """A few, from the first to the last."""
    places = {at * (len(items) - 1) // (_SAMPLED - 1) for at in range(_SAMPLED) if items}
    return [items[at] for at in sorted(places)]


class Numbering:
    def __init__(self, layout: Layout) -> None:
        self._layout, self.warnings = layout, list[str]()
        # Whether files were paired by name after a sample only, so that reading must check each.
        self.is_trusted = False

    def pair(
        self, key: str, files: Collection[int], frames: Callable[[int], int | None]
    ) -> FileNumbers:
        """The episodes whose images are not simply the file of their own number.

        `files` holds the numbers of one camera's files, and `frames` counts those of one.
        """

        def fits(pairs: Mapping[int, int]) -> bool:
            rows = {number: self._layout.rows(number) for number in pairs}
            # Episodes of one length would fit any way round.
            return len(set(rows.values()) - {None}) > 1 and all(
                frames(file) == rows[number] for number, file in pairs.items()
            )

        file_numbers = self._mend_shift(key, files, fits)
        exchanged = self._exchanged
        if exchanged and (fits(exchanged) or not fits({n: n for n in exchanged if n in files})):
            for number, own in exchanged.items():
                file_numbers[number] = (
                    f"its table has the episode_index {own}, so its '{key}' may be that of episode "
                    f"{own} or {number}. Rename the table, or mend the column"
                )
        return file_numbers

    def _mend_shift(
        self, key: str, files: Collection[int], fits: Callable[[Mapping[int, int]], bool]
    ) -> FileNumbers:
        """An episode without a file and a file without an episode: all between may be shifted."""
        episodes = {*self._layout.episodes, *self._layout.on_disk}
        lacking, spare = sorted(episodes - set(files)), sorted(set(files) - episodes)
        if not lacking or not spare:
            return {}
        low, high = min(lacking[0], spare[0]), max(lacking[-1], spare[-1])
        between, theirs = (
            sorted(n for n in some if low <= n <= high) for some in (episodes, files)
        )
        by_name = {number: number for number in between if number in files}
        in_order = dict(zip(between, theirs, strict=True)) if len(between) == len(theirs) else {}
        if fits(by_name) and not fits(in_order):
            return {}
        if fits(in_order) and not fits(by_name):
            self.warnings.append(
                f"the files of '{key}' have other numbers than episode {some_of(between)}, and "
                "were paired in order, as their lengths bear out"
            )
            return dict(in_order)
        fault = (
            f"'{key}' has no file for episode {some_of(lacking, 3)} and a spare one numbered "
            f"{some_of(spare, 3)}, so its files may go by their numbers or by their order. "
            "Number them as the tables are, or delete the spare"
        )
        return dict.fromkeys(between, fault)

    @cached_property
    def _exchanged(self) -> dict[int, int]:
        """The episodes whose tables hold one another's `episode_index`, each with that number.

        Merging datasets often leaves the column stale. That shows no other pairing, since its
        numbers then repeat or leave an episode without a table.
        """
        layout = self._layout
        tables = {
            n: one.tables[0]
            for n, one in layout.episodes.items()
            if one.rows is None and not one.fault
        }

        def differing(numbers: Collection[int]) -> dict[int, int]:
            said = ((number, own_number(layout.root / tables[number])) for number in numbers)
            return {number: own for number, own in said if own is not None and own != number}

        # Opening every table is slow, so it is done only on suspicion.
        self.is_trusted = not differing(sample_of(list(tables)))
        if self.is_trusted:
            return {}
        others = differing(tables)
        self.warnings.append(
            f"the tables of episode {some_of(list(others))} hold another episode_index than "
            "their names give"
        )
        return _in_circles(others)


def _in_circles(leads_to: Mapping[int, int]) -> dict[int, int]:
    """The part of a mapping that only exchanges numbers."""
    left, circles = dict(leads_to), {}
    for at in leads_to:
        path = {}
        while at in left:
            path[at] = left.pop(at)
            at = path[at]
        while at in path:
            circles[at] = path.pop(at)
            at = circles[at]
    return circles
