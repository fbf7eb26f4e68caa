"""Writes to the edits file, which its owner may also be changing by hand."""

import itertools
import math
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import yaml

from robodata_pipeline.config.editing import save_users_file, set_in_entry
from robodata_pipeline.config.edits import Edit, Edits, parse_edits
from robodata_pipeline.config.project import Project
from robodata_pipeline.config.splicing import spliced, with_key, without_key
from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.storage.apart import check_apart

_NEW_FILE = b"""\
# For each episode: `drop: true`, `keep: [start, end]` (source steps, the end excluded), an
# `instruction`, `tags` or `segments`. `robodata review` writes here too, and keeps your comments.
episodes:
"""

# What `with_edit` has just checked is what is read next, and a long file is slow to parse.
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


def with_edit(content: bytes, edits: Edits, episode: str | int, edit: Edit) -> bytes:
    """Returns an edits file's `content` with one episode's edit set. `edits` is its parsed form."""
    file, key = edits.document.file, as_yaml(episode)
    old, new = edits.by_episode.get(str(episode), Edit()).record(), edit.record()

    def change(text: str) -> str:
        for setting, value in new.items():
            if value != old.get(setting):
                text = with_key(text, ["episodes", key, setting], as_yaml(value), inline_from=2)
        for setting in old:
            if setting not in new:
                text = without_key(text, ["episodes", key, setting])
        return text

    def is_right(changed: bytes) -> bool:
        written = parse_latest(changed, file).by_episode
        return _effective(written) == _effective(edits.by_episode | {str(episode): edit})

    remedy = (
        f"It may use an anchor here. Write this under `episodes:` yourself: {key}: {as_yaml(new)}"
    )
    changed = spliced(file, content, change, is_right, remedy)
    if len(changed) > limits.CONFIG_BYTES:
        raise RobodataError(f"{file} would be over {limits.CONFIG_BYTES >> 20} MiB, the limit.")
    return changed


def _effective(by_episode: Mapping[str, Edit]) -> dict[str, dict[str, object]]:
    return {episode: record for episode, edit in by_episode.items() if (record := edit.record())}


def as_yaml(value: object) -> str:
    """Writes any value as one line of YAML, which every YAML parser reads as the same type."""
    style = '"' if isinstance(value, str) and not value.isprintable() else None
    listed = yaml.safe_dump(
        [value],
        default_style=style,
        default_flow_style=True,
        allow_unicode=True,
        width=math.inf,
        sort_keys=False,
    )
    return listed.strip()[1:-1]
