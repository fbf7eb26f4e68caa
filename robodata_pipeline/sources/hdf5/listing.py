"""Finds the episodes in one HDF5 file: the file itself, groups, or numbered keys."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.damage import raise_if_passing
from robodata_pipeline.core.errors import BadEpisode, naming, some_of
from robodata_pipeline.core.source import FAILED
from robodata_pipeline.sources.arrays import as_text
from robodata_pipeline.sources.hdf5 import Options
from robodata_pipeline.sources.hdf5.contents import Spot
from robodata_pipeline.sources.hdf5.files import dataset, each_row, find, names_under, open_hdf5
from robodata_pipeline.sources.hdf5.groups import episode_patterns, groups_of, passed_over
from robodata_pipeline.sources.hdf5.joined import joined_end_to_end
from robodata_pipeline.sources.hdf5.numbered import keys_by_episode
from robodata_pipeline.sources.hdf5.places import Seat
from robodata_pipeline.sources.hdf5.presets import FileFacts, Preset
from robodata_pipeline.sources.hdf5.rate import stated_rate
from robodata_pipeline.sources.hdf5.success import has_failed, is_solved
from robodata_pipeline.sources.walk import check_episode_count, natural


@dataclass(frozen=True)
class Listed:
    spot: Spot
    facts: FileFacts = field(default_factory=FileFacts)
    fault: str | None = None
    seat: Seat = field(default_factory=Seat)
    has_new_keys: bool = False  # that no earlier episode has
    solved: bool | None = None

    @property
    def name(self) -> str:
        file, group, number = self.spot
        inside = "/".join(filter(None, (group, number)))
        return f"{file}#{inside}" if inside else file

    @property
    def stem(self) -> str:
        file, group, number = self.spot
        return "_".join(filter(None, [file.rpartition(".")[0], *group.split("/"), number]))


class Lister:
    def __init__(self, root: Path, preset: Preset, config: DatasetConfig, options: Options) -> None:
        self._options = options
        self._root, self._preset, self._config = root, preset, config
        self._actions = config.action or [key for keys in preset.action for key in keys]
        self._seen_keys: set[str] = set()
        self.starred = [key for key in (*(config.state or ()), *self._actions) if "*" in key]
        self.warnings: list[str] = []

    def list_file(self, file: str) -> list[Listed]:
        """A file that cannot be listed counts as one bad episode."""
        try:
            with naming(file), open_hdf5(self._root / file) as opened:
                seats = _seats(self._groups(file, opened))
                paths = _masked(opened, self._options.mask) if self._options.mask else seats
                facts = self._preset.facts(opened, self._root / file)
                facts = replace(facts, fps=stated_rate(opened))
                return [
                    one
                    for path in paths
                    for one in self._episodes(
                        Spot(file, path), find(opened, path), seats.get(path, Seat()), facts
                    )
                ]
        except BadEpisode as fault:
            return [Listed(Spot(file), fault=str(fault))]

    def _groups(self, file: str, opened: Any) -> list[str]:
        patterns = [self._options.groups or self._preset.groups]
        if patterns == [""] and self._options.format == "hdf5":
            patterns = episode_patterns(opened, self._actions) or patterns
        groups = groups_of(opened, patterns)
        check_episode_count(len(groups))
        if not groups:
            raise BadEpisode(f"has no group like '{patterns[0]}'")
        if not self._options.groups and (others := passed_over(opened, groups, self._actions)):
            self.warnings.append(
                f"{file} also has actions in {some_of(others, 3)}, which are left out: only "
                f"'{some_of(patterns, 3)}' are episodes. `format: hdf5` with `groups` takes others"
            )
        return groups

    def _episodes(self, spot: Spot, group: Any, seat: Seat, facts: FileFacts) -> Iterator[Listed]:
        """Those of one group."""
        if group is None:  # reading it will say so
            yield Listed(spot, facts)
            return
        episodes = keys_by_episode(self._names(spot, group), self.starred)
        for position, (number, names) in enumerate(episodes.items()):
            seat = Seat(number, position, len(episodes)) if number else seat
            joined = None if number else joined_end_to_end(group, names)
            fault, solved = joined and f"{spot.file} {joined}", None
            if not fault and self._config.episodes.failed != "keep":
                by_last_step = self._preset.success_by_last_step
                failed = spot.group in facts.failed or has_failed(group, seat, by_last_step)
                fault, solved = FAILED if failed else None, is_solved(group, names)
            has_new_keys = not fault and not self._seen_keys.issuperset(names)
            self._seen_keys.update(names if has_new_keys else ())
            yield Listed(spot._replace(number=number), facts, fault, seat, has_new_keys, solved)

    def _names(self, spot: Spot, group: Any) -> list[str]:
        try:
            return names_under(group)
        except (OSError, KeyError, RuntimeError) as error:
            if self.starred:
                raise
            raise_if_passing(error, self._root / spot.file)
            return []  # damage to one group spoils only its episode, when that is read


def _seats(groups: Sequence[str]) -> dict[str, Seat]:
    parents = {path: path.rpartition("/")[0] for path in groups}
    counts, seated, seats = Counter(parents.values()), Counter[str](), {}
    for path, parent in parents.items():
        seats[path] = Seat("", seated[parent], counts[parent])
        seated[parent] += 1
    return seats


def _masked(file: Any, mask: str) -> list[str]:
    if find(file, f"mask/{mask}") is None:
        known = ", ".join(find(file, "mask") or ["none"])
        raise BadEpisode(f"has no mask '{mask}' (it has: {known})")
    names = {as_text(name) for name in each_row(dataset(file, f"mask/{mask}"))}
    return [f"data/{name}" for name in sorted(names, key=natural)]
