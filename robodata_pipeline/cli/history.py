"""Runs the commands on a dataset's versions: `log`, `diff` and `keep`."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from robodata_pipeline.cli.terminal import (
    TerminalProgress,
    say,
    say_wrapped,
    short,
    table_lines,
    warn,
)
from robodata_pipeline.cli.training import show_training
from robodata_pipeline.config.names import check_name
from robodata_pipeline.config.project import Project, load_project
from robodata_pipeline.core.errors import about, counted, some_of
from robodata_pipeline.pipeline.diff import Difference, compare_versions
from robodata_pipeline.pipeline.history import LogEntry, keep_version, read_log
from robodata_pipeline.pipeline.mixtures import keep_mixture, stop_keeping_mixture
from robodata_pipeline.pipeline.paths import project_output
from robodata_pipeline.publish.labels import remove_labels, resolve_version

MOST_NAMED = 12


def _project_with(config_file: Path, name: str) -> Project:
    """Loads datasets.yaml, and raises unless it names this dataset.

    Mistakes in the dataset's settings are not raised.
    """
    project = load_project(config_file)
    project.check_known([name], project.entries)
    check_name(name)
    return project


def _is_mixture(project: Project, name: str) -> bool:
    """Tells whether a name in datasets.yaml is a mixture's or a dataset's, or raises if neither."""
    project.check_known([name], [*project.entries, *project.mixtures])
    return check_name(name) not in project.entries


def show_log(config_file: Path, name: str, as_json: bool) -> None:
    output = project_output(_project_with(config_file, name), name)
    with about(name):
        entries = read_log(output)
    if as_json:
        click.echo(json.dumps([asdict(entry) for entry in entries], indent=2))
        return
    if not entries:
        say(f"{name} has no version yet. Next: robodata build {name}")
        return
    rows = [("version", "when", "episodes", "samples", "labels"), *map(_log_row, entries)]
    heading, *lines = table_lines(rows, right=(2, 3))
    say(heading, bold=True)
    for line, entry in zip(lines, entries, strict=True):
        say(line)
        if entry.changes:
            say_wrapped(_in_short(entry.changes), "      ")
    if not all(entry.when_is_recorded for entry in entries):
        say("~ is the time of a version's files, since its publication was not recorded.")


def _log_row(entry: LogEntry) -> tuple[str, ...]:
    when = f"{datetime.fromisoformat(entry.when).astimezone():%Y-%m-%d %H:%M}"
    return (
        entry.version,
        when if entry.when_is_recorded else f"{when}~",
        f"{entry.episodes:,}",
        f"{entry.samples:,}",
        ", ".join(["(current)", *entry.labels] if entry.current else entry.labels),
    )


def _in_short(changes: dict[str, Any]) -> str:
    """Sums up what a version changed, as in "episodes: 3 added, 1 changed; settings: chunk"."""
    words = {
        "added": "added",
        "removed": "removed",
        "changed": "changed",
        "unknown": "not compared",
    }
    counts = [f"{changes[key]:,} {word}" for key, word in words.items() if changes[key]]
    parts = [f"episodes: {', '.join(counts)}"] if counts else []
    if changes["settings"]:
        parts.append(f"settings: {some_of(changes['settings'], 4)}")
    if changes["normalization_changed"] and not parts:
        parts.append("normalised with other statistics")
    return "; ".join(parts) or "the same episodes and settings"


def show_diff(config_file: Path, name: str, first: str, second: str | None, as_json: bool) -> None:
    output = project_output(_project_with(config_file, name), name)
    with about(name):
        before, after = resolve_version(output, first), resolve_version(output, second)
        found = compare_versions(output, before, after)
    if as_json:
        versions = {"before": before.version, "after": after.version}
        click.echo(json.dumps(versions | asdict(found), indent=2))
        return
    say(f"{name}: from {before.version} to {after.version}", bold=True)
    for heading, text in (*_episode_facts(found), *_other_facts(found)):
        say_wrapped(text, f"  {heading:10}  ")


def _episode_facts(found: Difference) -> Iterator[tuple[str, str]]:
    """Yields a heading and a text for each group of episodes in a diff of two dataset versions.

    The groups are the added, removed and unchanged episodes, and one for each kind of change.
    """
    by_change = defaultdict(list)
    for episode, parts in found.changes.items():
        by_change[f", in {', '.join(parts)}"].append(episode)
    groups = [("added", "", found.added), ("removed", "", found.removed)]
    for heading, how, names in groups + [("changed", *group) for group in by_change.items()]:
        if names:
            yield heading, f"{counted(len(names), 'episode')}{how}: {some_of(names, MOST_NAMED)}"
    if found.unknown:
        yield (
            "unknown",
            f"{counted(len(found.unknown), 'episode')} with the same length, instruction and "
            "split. An earlier release kept no record of values and frames to compare",
        )
    else:
        yield "unchanged", counted(found.unchanged, "episode")


def _other_facts(found: Difference) -> Iterator[tuple[str, str]]:
    """Yields headings and texts on how two dataset versions' settings and statistics differ."""
    for key, values in found.settings.items():
        before, after = (json.dumps(value, ensure_ascii=False) for value in values.values())
        yield "settings", f"{key}: {before} -> {after}"
    for feature, drift in found.statistics.items():
        if drift is None:
            yield "statistics", f"{feature} has other dimensions"
        elif drift.stds:
            moved = f"the {drift.statistic} of dimension {drift.dimension}"
            yield "statistics", f"{feature} moved by {drift.stds:.2f} std, in {moved}"
    is_other = found.normalization_changed
    yield "statistics", f"values are normalised {'differently' if is_other else 'as before'}"


def keep(config_file: Path, name: str, version: str | None, label: str) -> None:
    if _is_mixture(project := load_project(config_file), name):
        if version:
            raise click.UsageError("A mixture has no earlier versions. Leave VERSION out.")
        path = short(keep_mixture(project, name, label, TerminalProgress(name)))
        say(f"{name}: the mixture and its datasets' versions are kept as {label}", bold=True)
        say(f"  train     open_dataset({path!r})")
        return
    kept = keep_version(project, name, version, label, TerminalProgress(name))
    say(f"{name}: version {kept.manifest.version} is kept as {label}", bold=True)
    exports = {kind: folder for kind, folder in kept.exports.items() if folder}
    say(f"  label     {short(kept.folder.parent / label)}")
    for folder in exports.values():
        say(f"  export    {short(folder)}")
    show_training(kept.manifest, kept.folder, exports.get("lerobot"))
    for kind in kept.exports.keys() - exports.keys():
        warn(f"{name}: its {kind} export is not kept: it is unfinished, replaced or deleted")


def stop_keeping(config_file: Path, name: str, wanted: str) -> None:
    if _is_mixture(project := load_project(config_file), name):
        stop_keeping_mixture(project, name, wanted)
        say(f"{name}: the mixture is no longer kept as {wanted}")
        return
    output = project_output(project, name)
    with about(name), output.lock(TerminalProgress(name), "gc"):
        removed = remove_labels(output, wanted)
    for label, version in removed.items():
        say(f"{name}: version {version} is no longer kept as {label}")
