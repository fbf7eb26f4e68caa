"""Compares two stored versions of a dataset: their episodes, settings and statistics."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from heapq import merge
from itertools import repeat
from typing import Any

import numpy as np

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.format.digests import DIGESTS, EPISODE_DIGESTS
from robodata_pipeline.format.manifest import ACTION, EPISODES, STATE, Manifest
from robodata_pipeline.ingest.published import packed_lines
from robodata_pipeline.publish.output import Output
from robodata_pipeline.sources.walk import natural
from robodata_pipeline.stats.drift import Drift, largest_drift

Facts = dict[str, Any]  # what a version records of an episode
Episodes = Iterator[tuple[int, str, Facts]]  # with their numbers, which rise, and their names


@dataclass(frozen=True)
class Difference:
    """The differences in episodes, settings and statistics between two versions of a dataset.

    Episodes are matched and listed by name.
    """

    added: list[str]
    removed: list[str]
    changed: list[str]
    changes: dict[str, list[str]]  # of each changed episode: values, frames, instruction...
    unknown: list[str]  # in both and alike in all that is recorded, but one records no content
    unchanged: int
    settings: dict[str, dict[str, Any]]  # by dotted key, its value `before` and `after`
    statistics: dict[str, Drift | None]  # of the state and the action; None for other widths
    normalization_changed: bool  # whether the same value would be normalised differently


def compare_versions(output: Output, before: Manifest, after: Manifest) -> Difference:
    """Compares two versions of a dataset by their small files, without reading any shard."""
    is_known = (
        before.version == after.version or DIGESTS in before.file_info.keys() & after.file_info
    )
    added, removed, changes, unknown, unchanged = [], [], {}, [], 0
    for name, old, new in _paired(_episodes(output, before), _episodes(output, after)):
        if old is None:
            added.append(name)
        elif new is None:
            removed.append(name)
        elif parts := _changed_parts(old, new):
            changes[name] = parts
        elif is_known:
            unchanged += 1
        else:
            unknown.append(name)
    changes = {name: changes[name] for name in sorted(changes, key=natural)}
    with_exports = before.covers_exports and after.covers_exports
    scalings = [(m.normalization.state, m.normalization.action) for m in (before, after)]
    return Difference(
        added=sorted(added, key=natural),
        removed=sorted(removed, key=natural),
        changed=[*changes],
        changes=changes,
        unknown=sorted(unknown, key=natural),
        unchanged=unchanged,
        settings=dict(_differing(_settings(before, with_exports), _settings(after, with_exports))),
        statistics=_movement(output, before, after),
        normalization_changed=scalings[0] != scalings[1],
    )


def read_checked(output: Output, manifest: Manifest, name: str) -> bytes:
    """Reads a file beside a dataset's shards, and raises if it fails its checksum."""
    folder = output.version_folder(manifest.version)
    with suppress(FileNotFoundError, KeyError):
        content = folder.read(name)
        if hashlib.sha256(content).hexdigest() == manifest.file_info[name].sha256:
            return content
    raise _damaged(output, manifest, name)


def _damaged(output: Output, manifest: Manifest, name: str) -> RobodataError:
    file = output.version_folder(manifest.version) / name
    return RobodataError(f"{file} is missing or damaged. Restore it from a copy.")


def _paired(before: Episodes, after: Episodes) -> Iterator[tuple[str, Facts | None, Facts | None]]:
    """Yields each episode's name, and what each of two dataset versions records of it, if any.

    Both are read in step by number, so only the episodes that await their namesake take memory.
    """
    old: dict[str, Facts] = {}
    new: dict[str, Facts] = {}
    sides = zip(before, repeat(old)), zip(after, repeat(new))
    for (_, name, facts), waiting in merge(*sides, key=lambda item: item[0][0]):
        waiting[name] = facts
        if name in old and name in new:
            yield name, old.pop(name), new.pop(name)
    yield from ((name, old.get(name), new.get(name)) for name in old | new)


def _episodes(output: Output, manifest: Manifest) -> Episodes:
    """Yields each episode's length, split, tasks and content hashes from a dataset version."""
    checksum, digests = hashlib.sha256(), None
    if DIGESTS in manifest.file_info:
        digests = np.frombuffer(read_checked(output, manifest, DIGESTS), EPISODE_DIGESTS)
    # Damage may spoil a line before the checksum can show it.
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        for at, line in enumerate(packed_lines(output, manifest.version)):
            checksum.update(line)
            record = json.loads(line)
            facts = {"length": record["length"], "split": record["split"]}
            facts["tasks"] = [*dict.fromkeys(manifest.tasks[task] for task in record["tasks"])]
            if digests is not None:
                values, columns, frames, instruction = digests.item(at)
                facts |= {"values": values, "frames": frames, "instruction": instruction}
                facts |= {"columns": columns} if columns else {}
                facts["tags"] = record.get("tags", {})
            yield int(record["episode"]), str(record["source"]), facts
        if checksum.hexdigest() == manifest.file_info[EPISODES].sha256:
            return
    raise _damaged(output, manifest, EPISODES)


# The facts that show each kind of change. One counts only where both versions record it.
_EVIDENCE = {
    "values": ("length", "values", "columns"),
    "frames": ("frames",),
    "instruction": ("tasks", "instruction"),
    "tags": ("tags",),
    "split": ("split",),
}


def _changed_parts(old: Facts, new: Facts) -> list[str]:
    """Lists what changed in an episode between two dataset versions, such as its frames.

    Only facts that both versions recorded are compared.
    """
    differing = {fact for fact in old.keys() & new.keys() if old[fact] != new[fact]}
    return [part for part, facts in _EVIDENCE.items() if not differing.isdisjoint(facts)]


def _settings(manifest: Manifest, with_exports: bool) -> dict[str, Any]:
    """Gathers the settings that a version's manifest records, under their datasets.yaml keys."""
    exports = {
        kind: {option: value for option, value in info.items() if option != "key"}
        for kind, info in manifest.export_info.items()
    }
    return manifest.settings | {
        "fps": manifest.fps,
        "shards": "video" if manifest.has_video_shards else bool(manifest.shards),
        "action_form": manifest.normalization.action_form.model_dump(),
        "transforms": manifest.transforms,
        "exports": exports if with_exports else None,
    }


def _differing(old: Any, new: Any, place: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the dotted key and both values of each setting in which two nested mappings differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differing(old.get(key), new.get(key), f"{place}.{key}" if place else key)
    elif old != new and (old, new) not in (([], None), (None, [])):
        yield place, {"before": old, "after": new}


def _movement(output: Output, before: Manifest, after: Manifest) -> dict[str, Drift | None]:
    """Finds the mean or std that changed most between two dataset versions, for state and action.

    Changes are measured in the earlier version's standard deviations. A feature whose number of
    dimensions changed gets None.
    """
    old, new = (json.loads(read_checked(output, m, "stats.json")) for m in (before, after))
    return {
        feature: largest_drift({feature: old[feature]}, new)
        if len(old[feature]["mean"]) == len(new[feature]["mean"])
        else None
        for feature in (STATE, ACTION)
    }
