"""Finds the episodes in one HDF5 file: the file itself, groups, numbered keys or stretches."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from robodata_pipeline.core.columns import Tag
from robodata_pipeline.core.damage import raise_if_passing
from robodata_pipeline.core.errors import BadEpisode, naming, some_of
from robodata_pipeline.sources.arrays import as_text
from robodata_pipeline.sources.base import ScanRequest
from robodata_pipeline.sources.description import SUCCESS_TAG, ListedEpisode
from robodata_pipeline.sources.hdf5 import Options
from robodata_pipeline.sources.hdf5.contents import Spot
from robodata_pipeline.sources.hdf5.files import (
    dataset,
    each_row,
    find,
    names_under,
    open_hdf5,
    stored_values,
)
from robodata_pipeline.sources.hdf5.groups import episode_patterns, groups_of, passed_over
from robodata_pipeline.sources.hdf5.joined import Table, find_table
from robodata_pipeline.sources.hdf5.numbered import keys_by_episode
from robodata_pipeline.sources.hdf5.places import LabelGroup, Seat, places_near
from robodata_pipeline.sources.hdf5.presets import PRESETS, FileFacts
from robodata_pipeline.sources.hdf5.rate import stated_rate
from robodata_pipeline.sources.hdf5.readers import StoredRows
from robodata_pipeline.sources.hdf5.tags import read_success
from robodata_pipeline.sources.labels import says_failed
from robodata_pipeline.sources.walk import check_episode_count, natural, number_in

SOLVED_TAG = "solved"
# RoboSet's is what the operator entered. RoboHive logs one for each step, even without a task.
_SOLVED = "config/solved", "env_infos/solved"


class Whereabouts(NamedTuple):
    """The position of an episode in its HDF5 file, and what was noticed there while listing it."""

    spot: Spot  # of the group that holds its keys
    seat: Seat
    table: Table | None = None  # set where it lies end to end with others
    upside_down: bool = False
    has_new_keys: bool = False  # that no earlier episode has


class Lister:
    """Lists the episodes in a dataset's HDF5 files, one file at a time."""

    def __init__(self, root: Path, request: ScanRequest, options: Options) -> None:
        self._root, self._request, self._options = root, request, options
        preset = self._preset = PRESETS[request.format]
        self.states = request.state or tuple(key for keys in preset.state for key in keys)
        self.actions = request.action or tuple(key for keys in preset.action for key in keys)
        self.starred = [key for key in (*self.states, *self.actions) if "*" in key]
        self.warnings: list[str] = []
        self._seen_keys: set[str] = set()

    def list_file(self, file: str) -> list[ListedEpisode]:
        """Returns an HDF5 file's episodes. A file that cannot be read counts as one bad episode."""
        try:
            with naming(file), open_hdf5(self._root / file) as opened:
                seats = _seats(self._groups(file, opened))
                paths = _masked(opened, self._options.mask) if self._options.mask else seats
                facts = self._preset.facts(opened, self._root / file)
                facts = replace(facts, fps=stated_rate(opened))
                episodes: list[ListedEpisode] = []
                above: dict[str, LabelGroup] = {}
                for path in paths:
                    group, seat = find(opened, path), seats.get(path, Seat())
                    episodes += self._episodes(Spot(file, path), group, seat, facts, above)
                return episodes
        except BadEpisode as fault:
            return [self._listed(Spot(file), Seat(), FileFacts())._replace(fault=str(fault))]

    def _groups(self, file: str, opened: Any) -> list[str]:
        """Returns the HDF5 groups that hold episodes, and warns of other groups with actions."""
        patterns = [self._options.groups or self._preset.groups]
        if patterns == [""] and self._request.format == "hdf5":
            patterns = episode_patterns(opened, self.actions) or patterns
        groups = groups_of(opened, patterns)
        check_episode_count(len(groups))
        if not groups:
            raise BadEpisode(f"has no group like '{patterns[0]}'")
        if not self._options.groups and (others := passed_over(opened, groups, self.actions)):
            self.warnings.append(
                f"{file} also has actions in {some_of(others, 3)}, which are left out: only "
                f"'{some_of(patterns, 3)}' are episodes. `format: hdf5` with `groups` takes others"
            )
        return groups

    def _episodes(
        self, spot: Spot, group: Any, outer: Seat, facts: FileFacts, above: dict[str, LabelGroup]
    ) -> Iterator[ListedEpisode]:
        """Yields the episodes in one HDF5 group, each with whether it succeeded."""
        if group is None:  # reading it will say so
            yield self._listed(spot, outer, facts)
            return
        keys = keys_by_episode(self._names(spot, group), self.starred)
        try:
            table = find_table(group, keys.get("", ()), (*self.actions, *self.states))
        except BadEpisode as fault:
            yield self._listed(spot, outer, facts)._replace(fault=f"{spot.file} {fault}")
            return
        if table:
            count = len(table.stretches)
            seats = [Seat("", at, count, rows, outer) for at, rows in enumerate(table.stretches)]
        elif self.starred:
            seats = [Seat(number, at, len(keys)) for at, number in enumerate(keys)]
        else:
            seats = [outer]
        near = places_near(group, above)
        for seat in seats:
            names = keys[seat.number]
            success = False if spot.group in facts.failed else self._success(near, seat)
            marks = {SUCCESS_TAG: success, SOLVED_TAG: _is_solved(group, names, seat)}
            tags: dict[str, Tag] = {name: mark for name, mark in marks.items() if mark is not None}
            is_left_out = self._request.drops_failed and success is False
            has_new_keys = not is_left_out and not self._seen_keys.issuperset(names)
            self._seen_keys.update(names if has_new_keys else ())
            yield self._listed(spot, seat, facts, table, has_new_keys)._replace(tags=tags)

    def _success(self, near: Sequence[LabelGroup], seat: Seat) -> bool | None:
        try:
            return read_success(near, seat, self._preset.success_by_last_step)
        except BadEpisode:
            if self._request.drops_failed:
                raise
            return None

    def _listed(
        self,
        spot: Spot,
        seat: Seat,
        facts: FileFacts,
        table: Table | None = None,
        has_new_keys: bool = False,
    ) -> ListedEpisode:
        """Returns one HDF5 episode's name, location, fps and instruction, as a `ListedEpisode`.

        The name is like "set.h5#data/demo_3".
        """
        file, number = spot.file, str(seat.position) if table else seat.number
        inside = "/".join(filter(None, (spot.group, number)))
        stem = "_".join(filter(None, [file.rpartition(".")[0], *inside.split("/")]))
        group, copied = f"{spot.group}/{self._preset.inside}".strip("/"), self._preset.verbatim
        return ListedEpisode(
            name=f"{file}#{inside}" if inside else file,
            place=Whereabouts(
                Spot(file, group, seat.number), seat, table, facts.upside_down, has_new_keys
            ),
            number=number_in(stem),
            fps=facts.fps,
            instruction="" if self._options.instruction else facts.instruction,
            stem=stem,
            verbatim=StoredRows(file, group, copied) if copied and not table else None,
        )

    def _names(self, spot: Spot, group: Any) -> list[str]:
        try:
            return names_under(group)
        except (OSError, KeyError, RuntimeError) as error:
            if self.starred:
                raise
            raise_if_passing(error, self._root / spot.file)
            return []  # damage to one group spoils only its episode, when that is read


def _is_solved(group: Any, names: Collection[str], seat: Seat) -> bool | None:
    """Returns whether an HDF5 episode ever flags its task as solved, or None if it has no flag."""
    with suppress(BadEpisode):  # recording broke off
        for key in (key for key in _SOLVED if key in names):
            found = dataset(group, key, is_whole=bool(seat.stretch))
            own = seat.share_of(len(found)) if seat.stretch and found.ndim else None
            if flags := stored_values(found, own, is_whole=True).ravel().tolist():
                return not says_failed(flags)
    return None


def _seats(groups: Sequence[str]) -> dict[str, Seat]:
    """Returns each HDF5 group's position among those that have the same parent."""
    parents = {path: path.rpartition("/")[0] for path in groups}
    counts, seated, seats = Counter(parents.values()), Counter[str](), {}
    for path, parent in parents.items():
        seats[path] = Seat("", seated[parent], counts[parent])
        seated[parent] += 1
    return seats


def _masked(file: Any, mask: str) -> list[str]:
    """Returns the paths of the demos that one of robomimic's masks lists."""
    if find(file, f"mask/{mask}") is None:
        known = ", ".join(find(file, "mask") or ["none"])
        raise BadEpisode(f"has no mask '{mask}' (it has: {known})")
    names = {as_text(name) for name in each_row(dataset(file, f"mask/{mask}"))}
    return [f"data/{name}" for name in sorted(names, key=natural)]
