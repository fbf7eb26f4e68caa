"""Tells which groups of a file are episodes, where no pattern says so."""

import glob
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import h5py

from robodata_pipeline.sources.hdf5.files import child, find, matching_groups
from robodata_pipeline.sources.walk import natural

_NUMBERED = re.compile(r"(.*?)[0-9]+")
# Deep in a file, numbered groups may also be an episode's arms or its steps.
_LIKE_EPISODES = re.compile(
    "(?i)(?<![a-z])(demo|episode|eps?(?![a-z])|traj|trial|run|rollout|take)"
)
_SET_ASIDE = re.compile("(?i)(?<![a-z])(fail|discard|reject|backup|trash|bad(?![a-z]))")
_DEEPEST = 4


def episode_patterns(file: Any, actions: Sequence[str]) -> list[str]:
    """Returns patterns like "data/run[0-9]*" for the groups that are an HDF5 file's episodes.

    A file that is itself one episode has none.
    """
    return [] if _has(file, actions) else _patterns_under(file, [], actions)


def _patterns_under(file: Any, parents: list[str], actions: Sequence[str]) -> list[str]:
    path = "/".join(parents)
    if len(parents) > _DEEPEST or not isinstance(group := child(file, path or "/"), h5py.Group):
        return []
    names = sorted((name for name in group if isinstance(name, str)), key=natural)
    prefixes = Counter(match[1] for name in names if (match := _NUMBERED.fullmatch(name)))
    is_near_top = not parents or (len(parents) == 1 and not _NUMBERED.fullmatch(path))
    for prefix, count in prefixes.most_common(3):
        if not (is_near_top or _LIKE_EPISODES.search(prefix or parents[-1])):
            continue
        pattern = glob.escape("/".join([*parents, prefix])) + "[0-9]*"
        members = matching_groups(file, pattern)
        is_all = not parents and len(members) == count == len(file)
        if is_all or any(holds(find(file, member), actions) for member in members[:3]):
            are_parents = not _has(find(file, members[0]), actions) and _patterns_under(
                file, members[0].split("/"), actions
            )
            if not are_parents:
                return [pattern]
    inner = ([*parents, name] for name in names if not _SET_ASIDE.search(name))
    return [pattern for path in inner for pattern in _patterns_under(file, path, actions)]


def groups_of(file: Any, patterns: Sequence[str]) -> list[str]:
    """Lists the HDF5 groups that match any pattern. One with several links counts once."""
    paths = [path for pattern in patterns for path in matching_groups(file, pattern)]
    if len(patterns) == 1:
        return paths
    first: dict[int, str] = {}
    for path in paths:
        first.setdefault(hash(find(file, path) or path), path)
    return list(first.values())


def passed_over(file: Any, groups: Sequence[str], actions: Sequence[str]) -> list[str]:
    """Lists the HDF5 groups that hold actions, but lie outside the episodes that were found."""
    parts = (path.split("/") for path in groups if path)
    above = dict.fromkeys("/".join(part[:depth]) for part in parts for depth in range(len(part)))
    known = {*groups, *above}
    beside = (f"{parent}/{name}".lstrip("/") for parent in above for name in find(file, parent))
    return [path for path in beside if path not in known and holds(child(file, path), actions)]


def _has(group: Any, keys: Sequence[str]) -> bool:
    return any(find(group, key) is not None for key in keys) if group is not None else False


def holds(group: Any, keys: Sequence[str]) -> bool:
    """Tells whether an HDF5 group has one of these keys at any depth."""
    endings = tuple(f"/{key}" for key in keys)
    return isinstance(group, h5py.Group) and bool(
        group.visit_links(lambda name: f"/{name}".endswith(endings) or None)
    )
