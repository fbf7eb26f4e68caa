"""Finds the episodes in one HDF5 file: the file itself, groups, or numbered keys."""

import glob
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.errors import BadEpisode, naming, some_of
from robodata_pipeline.core.source import FAILED
from robodata_pipeline.sources.arrays import as_text
from robodata_pipeline.sources.hdf5.contents import Spot
from robodata_pipeline.sources.hdf5.files import dataset, each_row, find, matching_groups, open_hdf5
from robodata_pipeline.sources.hdf5.labels import has_failed
from robodata_pipeline.sources.hdf5.presets import FileFacts, Preset
from robodata_pipeline.sources.walk import check_episode_count, natural

_NUMBERED = re.compile(r"(.*?)[0-9]+")


@dataclass(frozen=True)
class Listed:
    spot: Spot
    facts: FileFacts = field(default_factory=FileFacts)
    fault: str | None = None

    @property
    def name(self) -> str:
        file, group, number = self.spot
        inside = "/".join(filter(None, (group, number)))
        return f"{file}#{inside}" if inside else file

    @property
    def stem(self) -> str:
        file, group, number = self.spot
        return "_".join(filter(None, [file.rpartition(".")[0], *group.split("/"), number]))


def list_file(
    root: Path, file: str, preset: Preset, config: DatasetConfig, warnings: list[str]
) -> list[Listed]:
    """A file that cannot be listed counts as one bad episode."""
    actions = [
        key for keys in ([config.action] if config.action else preset.action) for key in keys
    ]
    try:
        with naming(file), open_hdf5(root / file) as opened:
            pattern = config.groups or preset.groups
            if not pattern and config.format == "hdf5":
                pattern = _numbered_groups(opened, actions)
            groups = matching_groups(opened, pattern)
            check_episode_count(len(groups))
            if not groups:
                raise BadEpisode(f"has no group like '{pattern}'")
            if others := _passed_over(opened, groups, actions) if not config.groups else []:
                warnings.append(
                    f"{file} also has actions in {some_of(others, 3)}, which are left out: only "
                    f"'{pattern}' are episodes. `format: hdf5` with `groups` takes others"
                )
            if config.mask:
                groups = _masked(opened, config.mask)
            facts, listed = preset.facts(opened, root / file), []
            for path in groups:
                group = find(opened, path)
                failed = config.episodes.failed == "drop" and _has_failed(group, preset)
                listed += [
                    Listed(Spot(file, path, number), facts, FAILED if failed else None)
                    for number in _key_numbers(group, config)
                ]
            return listed
    except BadEpisode as fault:
        return [Listed(Spot(file), fault=str(fault))]


def _has_failed(group: Any, preset: Preset) -> bool:
    try:
        return group is not None and has_failed(group, preset.success_by_last_step)
    except BadEpisode:  # recording broke off, and reading the episode will say so
        return False


def _holds(group: Any, keys: Sequence[str]) -> bool:
    """Whether it has one of these keys, which may be given by their ends."""
    endings = tuple(f"/{key}" for key in keys)
    return isinstance(group, h5py.Group) and bool(
        group.visit_links(lambda name: f"/{name}".endswith(endings) or None)
    )


def _numbered_groups(file: Any, actions: Sequence[str]) -> str:
    """A pattern like "data/run*" for the commonest numbered groups with actions; else empty."""
    if any(find(file, key) is not None for key in actions):
        return ""
    tops = [name for name in file if isinstance(name, str)]
    for parent in ("", *(name for name in tops if not _NUMBERED.fullmatch(name))):
        if isinstance(group := find(file, parent), h5py.Group):
            prefixes = Counter(
                match[1] for name in group if (match := _NUMBERED.fullmatch(str(name)))
            )
            for prefix, count in prefixes.most_common(3):
                pattern = f"{parent}/{glob.escape(prefix)}[0-9]*".lstrip("/")
                members = matching_groups(file, pattern)
                is_all = not parent and len(members) == count == len(file)
                if is_all or any(_holds(find(file, one), actions) for one in members[:3]):
                    return pattern
    return ""


def _passed_over(file: Any, groups: list[str], actions: Sequence[str]) -> list[str]:
    """Groups beside the episodes that look like episodes too."""
    if groups == [""]:
        return []
    parent, taken = groups[0].rpartition("/")[0], set(groups)
    beside = (f"{parent}/{name}".lstrip("/") for name in find(file, parent))
    return [path for path in beside if path not in taken and _holds(find(file, path), actions)]


def _key_numbers(group: Any, config: DatasetConfig) -> list[str]:
    """What the star stands for in keys like "actions_*". One empty text where there is none."""
    stems = [
        key[:-1] for key in (*(config.state or ()), *(config.action or ())) if key.endswith("*")
    ]
    if not stems or group is None:
        return [""]
    names: list[str] = []
    group.visit_links(names.append)
    ending = re.compile(rf"(?:^|/)(?:{'|'.join(map(re.escape, stems))})([0-9]+)$")
    numbers = {match[1] for name in names if (match := ending.search(str(name)))}
    if not numbers:
        raise BadEpisode(f"has no key like '{stems[0]}*', where the star stands for a number")
    return sorted(numbers, key=natural)


def _masked(file: Any, mask: str) -> list[str]:
    if find(file, f"mask/{mask}") is None:
        known = ", ".join(find(file, "mask") or ["none"])
        raise BadEpisode(f"has no mask '{mask}' (it has: {known})")
    names = {as_text(name) for name in each_row(dataset(file, f"mask/{mask}"))}
    return [f"data/{name}" for name in sorted(names, key=natural)]
