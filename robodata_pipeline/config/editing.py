"""Changes datasets.yaml as text, so that its comments and layout stay as they are."""

import math
import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import yaml

from robodata_pipeline.config.document import read_bounded
from robodata_pipeline.config.project import Project, load_project, parse_project
from robodata_pipeline.config.splicing import spliced, with_key
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.storage.apart import check_apart
from robodata_pipeline.storage.atomic import held_file, sync, write_durably

_TRIES = 5


class _Overtaken(Exception):
    """Raised when someone else has saved a settings file between our reading and writing it."""


def load_or_start(file: Path) -> Project:
    """Loads datasets.yaml, or returns an empty project if there is no such file."""
    return load_project(file) if file.exists() else parse_project(b"", file)


def scalar(text: str) -> str:
    """Spells a text in YAML, with quotes unless it is plainly a word, a number or a path."""
    if re.fullmatch(r"[\w/.][\w/.-]*", text) and text.lower() != "null":
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).strip()


def append_entry(file: Path, name: str, lines: list[str]) -> None:
    """Adds a dataset with these lines of settings to datasets.yaml, which need not exist."""
    content = with_entry(read_bounded(file) if file.exists() else b"", file, name, lines)
    after = parse_project(content, file)
    after.check_sources_are_apart()
    check_apart(after.sources, file)
    save_users_file(file, content)


def with_entry(content: bytes, file: Path, name: str, lines: list[str]) -> bytes:
    """Returns datasets.yaml's `content` with a further dataset that has these lines of settings."""
    before, key = parse_project(content, file), scalar(name)

    def is_right(content: bytes) -> bool:
        after = parse_project(content, file)
        after.dataset(name)
        return list(after.entries) == [*before.entries, name]

    return spliced(
        file,
        content,
        lambda text: with_key(text, ["datasets", key], lines, inline_from=2),
        is_right,
        remedy="\n    ".join([f"Add this under `datasets:`\n  {key}:", *lines]),
    )


def set_in_entry(file: Path, name: str, keys: Sequence[str], path: str) -> None:
    """Sets a nested key of a dataset's datasets.yaml entry to a path, and saves the file."""
    rewrite(file, lambda content: with_setting(content, file, name, keys, scalar(path)))


def with_setting(content: bytes, file: Path, name: str, keys: Sequence[str], value: str) -> bytes:
    """Returns datasets.yaml with one entry's nested keys set to `value`, one line of YAML."""
    before, place = parse_project(content, file), ["datasets", scalar(name), *keys]

    def is_right(changed: bytes) -> bool:
        old, new = _dumped(before), _dumped(parse_project(changed, file))
        for settings in (old, new):
            del reduce(getitem, [name, *keys[:-1]], settings)[keys[-1]]
        return old == new

    remedy = (
        f"Set {name}'s `{'.'.join(keys)}` to {value}. If it shares `{keys[0]}` with another entry "
        "through an anchor, first give it a whole copy of its own."
    )
    return spliced(file, content, lambda text: with_key(text, place, value, 3), is_right, remedy)


def _dumped(project: Project) -> dict[str, Any]:
    return {name: entry.model_dump(mode="json") for name, entry in project.sound_datasets().items()}


def rewrite(file: Path, change: Callable[[bytes], bytes]) -> None:
    """Applies `change` to a file that someone may be editing. If they save first, starts again."""
    for _ in range(_TRIES):
        content = read_bounded(file)
        with suppress(_Overtaken):
            return save_users_file(file, change(content), instead_of=content)
    raise RobodataError(f"{file} keeps changing. Try again once it is at rest.")


def save_users_file(file: Path, content: bytes, instead_of: bytes | None = None) -> None:
    """Saves a user's file atomically, keeping its permissions and any link that leads to it.

    If `instead_of` is given and the file no longer holds those bytes, someone else has saved it
    meanwhile, so this raises and leaves it alone.
    """
    if content == instead_of:
        return
    target = file.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with held_file(target.parent) as partial:
        if target.exists():
            shutil.copymode(target, partial.name)
        write_durably(partial, content)
        # Editors take no lock, so this comes after all that is slow.
        if instead_of is not None and target.read_bytes() != instead_of:
            raise _Overtaken
        Path(partial.name).replace(target)
    sync(target.parent)
