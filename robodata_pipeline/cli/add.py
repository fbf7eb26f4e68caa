"""`robodata add`: shows what a dataset holds and writes an entry for it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from robodata_pipeline.cli.config_file import append_entry, load_or_start, scalar
from robodata_pipeline.cli.flags import settings_from_flags
from robodata_pipeline.cli.terminal import say, say_table, short, warn
from robodata_pipeline.config import check_name, derive_name
from robodata_pipeline.episode import Source, Steps, Vector
from robodata_pipeline.errors import RobodataError, about, counted, some_of
from robodata_pipeline.sources.registry import check_apart, open_source

EPISODES_TRIED = 20


def add_dataset(
    config_file: Path, path: Path, name: str | None, choices: Mapping[str, Sequence[str]]
) -> None:
    """`choices` holds the settings that the user gave as options."""
    path = Path(os.path.abspath(path))
    project = load_or_start(config_file)
    name = (
        derive_name(path.stem if path.is_file() else path.name)
        if name is None
        else check_name(name)
    )
    if name.lower() in map(str.lower, project.entries):
        raise RobodataError(
            f"{short(config_file)} already has '{name}'. Choose another with --name."
        )

    with about(name):
        config = settings_from_flags(path=path.resolve(), **choices)
        source = open_source(config)
        check_apart(config.path, project.output / name, project.cache)
        _describe(name, source)

    inside = path.is_relative_to(config_file.parent)
    lines = [f"path: {scalar(str(path.relative_to(config_file.parent) if inside else path))}"]
    cameras = [camera.key for camera in source.cameras]
    for setting, keys in (
        ("state", source.state.keys),
        ("action", source.action.keys),
        ("cameras", cameras),
    ):
        if setting in choices:
            lines.append(f"{setting}: [{', '.join(map(scalar, keys))}]")
    lines += [f"{key}: {scalar(value)}" for key, value in choices.items() if isinstance(value, str)]
    if cameras:
        lines.append("# image: {size: [224, 224]}  # height, width; without it, the source's size")
    append_entry(config_file, name, lines)
    say(f"Added to {short(config_file)}. Next: robodata build {name}")


def _describe(name: str, source: Source) -> None:
    steps = _first_steps(source)
    state, action = (steps.state.shape[1], steps.action.shape[1]) if steps else (None, None)
    rows = [("state", _vector(source.state, state)), ("action", _vector(source.action, action))]
    rows += [(f"cam{index}", camera.key) for index, camera in enumerate(source.cameras)]
    listed = (text for episode in source.episodes[:1000] for text in episode.tasks.values())
    texts = source.tasks.values() or dict.fromkeys(listed) or (steps.texts if steps else ())
    tasks = [repr(text) for text in texts]
    if tasks:
        rows.append(("tasks", some_of(tasks, 3)))
    say(f"{name}: {source.format}, {counted(len(source.episodes), 'episode')}", bold=True)
    say_table(rows)

    for warning in source.warnings:
        warn(f"{name}: {warning}")
    present = {
        file
        for file in {f for e in source.episodes for f in e.files()}
        if (source.root / file).is_file()
    }
    if incomplete := [
        e.number for e in source.episodes if e.fault or not present.issuperset(e.files())
    ]:
        warn(
            f"{name}: files are missing or unreadable for episode {some_of(incomplete)}. "
            "Fetch them, or set `episodes` or `max_bad_fraction` in the entry"
        )


def _first_steps(source: Source) -> Steps | None:
    for episode in source.episodes[:EPISODES_TRIED]:
        steps = episode.fault or next(episode.table.read(source.root, [episode.part]))
        if isinstance(steps, Steps):
            return steps
    return None


def _vector(vector: Vector, width: int | None) -> str:
    return " + ".join(vector.keys) + (f" ({counted(width, 'dimension')})" if width else "")
