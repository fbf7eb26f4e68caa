"""Writes to the edits file, which its owner may also be changing by hand."""

import itertools
import math
from collections.abc import Mapping
from functools import lru_cache, partial
from pathlib import Path

import yaml

from robodata_pipeline.config.editing import save_users_file, set_in_entry
from robodata_pipeline.config.edits import NO_EDIT, Edit, Edits, parse_edits
from robodata_pipeline.config.project import Project
from robodata_pipeline.config.splicing import (
    spliced,
    with_each_changed,
    with_entries,
    with_key,
    without_key,
)
from robodata_pipeline.core import limits
from robodata_pipeline.core.columns import NUMBER_OR_FLAG
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.storage.apart import check_apart

_NEW_FILE = b"""\
# For each episode: `drop: true`, `keep: [start, end]` (source steps, the end excluded), an
# `instruction`, `tags` or `segments`. `robodata review` writes here too, and keeps your comments.
episodes:
"""

# What `with_edits` has just checked is what is read next, and a long file is slow to parse.
parse_latest = lru_cache(1)(parse_edits)


def ensure_edits_file(project: Project, name: str) -> Path:
    """Returns a dataset's file of episode edits, created and named in datasets.yaml if need be."""
    named = project.dataset(name).edits
    relative = "" if named else _unused_path(project.file.parent, name)
    file = named or (project.file.parent / relative).resolve()
    check_apart(project.sources, file)
    if not file.exists():  # first, since a build stops at a key that leads nowhere
        save_users_file(file, _NEW_FILE)
    if not named:
        try:
            set_in_entry(project.file, name, ["edits"], relative)
        except (RobodataError, OSError):
            file.unlink()
            raise
    return file


def _unused_path(folder: Path, name: str) -> str:
    """Picks an unused name for a file of episode edits. An old file may hold disabled edits."""
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    paths = (f"edits/{name}{suffix}.yaml" for suffix in suffixes)
    return next(path for path in paths if not (folder / path).exists())


def with_edits(content: bytes, edits: Edits, wanted: Mapping[str | int, Edit]) -> bytes:
    """Returns an edits file's `content` with these episodes' edits set. `edits` is it, parsed."""
    file, present = edits.document.file, edits.by_episode
    wanted = {key: edit for key, edit in wanted.items() if edit != present.get(str(key), NO_EDIT)}
    if not wanted:
        return content
    # An edit is about as long in JSON, which tells at once what would take minutes to find out.
    added_bytes = sum(len(str(key)) for key in wanted if str(key) not in present)
    grown = (_bytes_of(edit) - _bytes_of(present.get(str(key))) for key, edit in wanted.items())
    _check_size(file, len(content) + added_bytes + sum(grown))
    changes = {
        str(key): partial(_with_settings, as_yaml(key), present[str(key)], edit)
        for key, edit in wanted.items()
        if str(key) in present
    }
    added = {
        as_yaml(key): as_yaml(edit.record())
        for key, edit in wanted.items()
        if str(key) not in present
    }

    def change(text: str) -> str:
        return with_entries(with_each_changed(text, "episodes", changes), "episodes", added)

    def is_right(changed: bytes) -> bool:
        expected = present | {str(key): edit for key, edit in wanted.items()}
        return _effective(parse_latest(changed, file).by_episode) == _effective(expected)

    key, edit = next(iter(wanted.items()))
    remedy = (
        "It may use an anchor here. Write this under `episodes:` yourself: "
        f"{as_yaml(key)}: {as_yaml(edit.record())}"
    )
    if len(wanted) > 1:
        remedy = "It may use an anchor for one of these episodes. Write that out in full."
    changed = spliced(file, content, change, is_right, remedy)
    _check_size(file, len(changed))
    return changed


def _bytes_of(edit: Edit | None) -> int:
    return len(edit.model_dump_json(exclude_defaults=True)) if edit else 0


def _check_size(file: Path, size: int) -> None:
    if size > limits.CONFIG_BYTES:
        raise RobodataError(
            f"{file} would be over {limits.CONFIG_BYTES >> 20} MiB, the limit. For so many "
            "episodes, use `where`, `tags_file`, `prompts` or `trim_idle` in datasets.yaml."
        )


def _with_settings(key: str, before: Edit, after: Edit, text: str) -> str:
    """Rewrites those settings of an episode's entry in an edits file that differ in `after`."""
    old, new = before.record(), after.record()
    for setting, value in new.items():
        if value != old.get(setting):
            text = with_key(text, ["episodes", key, setting], as_yaml(value), inline_from=2)
    for setting in old:
        if setting not in new:
            text = without_key(text, ["episodes", key, setting])
    return text


def _effective(by_episode: Mapping[str, Edit]) -> dict[str, dict[str, object]]:
    return {episode: record for episode, edit in by_episode.items() if (record := edit.record())}


class _Dumper(yaml.SafeDumper):
    """A YAML writer that keeps every text on one line, and quotes one that looks like a number."""


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style = '"' if not text.isprintable() else "'" if NUMBER_OR_FLAG.match(text) else None
    return dumper.represent_scalar(dumper.DEFAULT_SCALAR_TAG, text, style)


_Dumper.add_representer(str, _represent_text)


def as_yaml(value: object) -> str:
    """Writes any value as one line of YAML, which every YAML parser reads as the same type."""
    listed = yaml.dump(
        [value],
        Dumper=_Dumper,
        default_flow_style=True,
        allow_unicode=True,
        width=math.inf,
        sort_keys=False,
    )
    return listed.strip()[1:-1]
