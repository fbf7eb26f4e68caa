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
    """The file changed since it was read."""


def load_or_start(file: Path) -> Project:
    return load_project(file) if file.exists() else parse_project(b"", file)


def scalar(text: str) -> str:
    """`text` in YAML, quoted unless it is plainly a word or a path."""
    if re.fullmatch(r"[\w/.][\w/.-]*", text) and text.lower() != "null":
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).strip()


def append_entry(file: Path, name: str, lines: Sequence[str]) -> None:
    before = load_or_start(file)
    try:
        text = file.read_bytes().decode() if file.exists() else ""
        content = _with_entry(text, name, lines).encode()
        after = parse_project(content, file)
        after.dataset(name)
    except (RobodataError, UnicodeDecodeError):
        after = before
    if list(after.entries) != [*before.entries, name]:
        entry = "\n".join([f"  {scalar(name)}:", *(f"    {line}" for line in lines)])
        raise RobodataError(
            f"cannot edit {file} as it is written. Add this under `datasets:`\n{entry}"
        )
    after.check_sources_are_apart()
    check_apart(after.sources, file)
    save_users_file(file, content)


def set_in_entry(file: Path, name: str, keys: Sequence[str], path: str) -> None:
    """Has one entry name a file, under these nested keys."""
    rewrite(file, lambda content: with_setting(content, file, name, keys, scalar(path)))


def with_setting(content: bytes, file: Path, name: str, keys: Sequence[str], value: str) -> bytes:
    """datasets.yaml with one entry's nested keys set to `value`, which is one line of YAML."""
    before, place = parse_project(content, file), ["datasets", scalar(name), *keys]
    with suppress(RobodataError, yaml.YAMLError, KeyError):
        changed = spliced(content, lambda text: with_key(text, place, value, 3))
        old, new = _dumped(before), _dumped(parse_project(changed, file))
        for settings in (old, new):
            del reduce(getitem, [name, *keys[:-1]], settings)[keys[-1]]
        if old == new:
            return changed
    raise RobodataError(
        f"cannot edit {file} as it is written. Set {name}'s `{'.'.join(keys)}` to {value}. "
        f"If it shares `{keys[0]}` with another entry through an anchor, first give it a whole "
        "copy of its own."
    )


def _dumped(project: Project) -> dict[str, Any]:
    return {name: one.model_dump(mode="json") for name, one in project.sound_datasets().items()}


def rewrite(file: Path, change: Callable[[bytes], bytes]) -> None:
    """Applies `change` to a file that someone may be editing. If they save first, starts again."""
    for _ in range(_TRIES):
        content = read_bounded(file)
        with suppress(_Overtaken):
            return save_users_file(file, change(content), instead_of=content)
    raise RobodataError(f"{file} keeps changing. Try again once it is at rest.")


def save_users_file(file: Path, content: bytes, instead_of: bytes | None = None) -> None:
    """Atomically, through a link, and with the permissions that it had."""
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


def _with_entry(text: str, name: str, lines: Sequence[str]) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    if text and not text.endswith("\n"):
        text += newline
    rows = text.split("\n")[:-1]
    root = yaml.compose(text, yaml.SafeLoader)
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    position = next(
        (at for at, (key, _) in enumerate(pairs) if key.value.lower() == "datasets"), None
    )
    indent, end, heading = 2, len(rows), []
    if position is None:
        heading = ["datasets:"]
    else:
        key, entries = pairs[position]
        if isinstance(entries, yaml.MappingNode) and entries.value:
            indent = entries.value[0][0].start_mark.column
        else:
            rows[key.start_mark.line] = re.sub(
                r":\s*(\{\s*\}|null|~)", ":", rows[key.start_mark.line], count=1
            )
        end = pairs[position + 1][0].start_mark.line if position + 1 < len(pairs) else len(rows)
        # Blank lines and unindented comments belong to what follows.
        while not rows[end - 1].strip() or rows[end - 1].startswith("#"):
            end -= 1
    entry = [
        *heading,
        f"{' ' * indent}{scalar(name)}:",
        *(" " * 2 * indent + line for line in lines),
    ]
    rows[end:end] = [line + newline[:-1] for line in entry]
    return "\n".join(rows) + "\n"
