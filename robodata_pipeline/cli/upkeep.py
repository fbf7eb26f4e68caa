"""Runs the commands that look after a built dataset: `verify`, `pin`, `relock` and `gc`."""

import json
import time
from pathlib import Path

import click

from robodata_pipeline.cli.terminal import TerminalProgress, say, say_table, short
from robodata_pipeline.config.project import Project, load_project
from robodata_pipeline.core.errors import RobodataError, about, counted, human_bytes
from robodata_pipeline.format.manifest import Manifest
from robodata_pipeline.format.mixture import Mixture
from robodata_pipeline.pipeline.gc import delete_garbage, find_garbage, freed_by, left_alone
from robodata_pipeline.pipeline.pin import pin_statistics
from robodata_pipeline.pipeline.relock import relock_choices
from robodata_pipeline.pipeline.verify import verify

MOST_LISTED = 50


def verify_dataset(config_file: Path, name: str, against_source: bool) -> None:
    """Checks a published dataset, or every version that a mixture names, and prints the result."""
    from robodata_pipeline.cli.export import verify_copy  # slow to load, for `gc` and `pin`

    project = load_project(config_file)
    if name not in project.mixtures:
        _verify_current(project, name, against_source)
        return
    with about(name):
        parts = Mixture.load(project.output / name).by_dataset()
    faults = []
    for dataset, (member, *_) in parts.items():
        try:
            has_entry = dataset in project.entries
            if has_entry and Manifest.load(project.output / dataset).version == member.version:
                _verify_current(project, dataset, against_source)
            elif against_source:
                raise RobodataError(f"{dataset} has changed since it was mixed. Build {name}.")
            else:
                verify_copy(str(project.output / dataset / member.version))
        except RobodataError as error:
            faults.append(str(error))
    if faults:
        raise RobodataError("\n".join(faults))


def _verify_current(project: Project, name: str, against_source: bool) -> None:
    found = verify(project, name, against_source, TerminalProgress(name))
    manifest, lines = found.manifest, []
    if found.damage:
        lines += [f"  {short(file)} {fault}" for file, fault in found.damage.items()]
        force = "" if found.marked else " --force"
        lines.append(f"`robodata build {name}{force}` replaces what is damaged.")
    if found.differences:
        lines += [f"  {difference}" for difference in found.differences[:MOST_LISTED]]
        lines.append(
            f"If the source has changed, run `robodata build {name}`; if not, add --force."
        )
    if lines:
        raise RobodataError("\n".join([f"{name}: version {manifest.version} fails:", *lines]))
    samples = counted(manifest.samples + manifest.validation.samples, "sample")
    state = "whole, and equal to the source" if against_source else "whole"
    shards = counted(len(manifest.shard_info), "shard")
    say(f"{name}: version {manifest.version} is {state} ({shards}, {samples})")
    for kind, files in found.exported.items():
        state = f"whole ({counted(files, 'file')})" if files else "not built yet"
        say(f"{name}: the {kind} export is {state}")


def pin(config_file: Path, name: str, version: str | None) -> None:
    project = load_project(config_file)
    file, is_packed = pin_statistics(project, name, TerminalProgress(name), version)
    say(f"{name}: pinned its statistics as {short(file)}, and set {config_file.name} to use them.")
    if project.dataset(name).shards == "video":
        say("Video shards hold raw values, so the next build keeps them, pinned or not.")
        return
    say(f"The next build {'keeps the shards' if is_packed else 'packs every shard with them'}.")
    if project.dataset(name).shuffle != "groups":
        say("Set `shuffle: groups` too, so that new episodes leave the old shards as they are.")


def relock(config_file: Path, name: str, remove_lost: bool, as_written: bool) -> None:
    project = load_project(config_file)
    strays = relock_choices(
        project, name, TerminalProgress(name), remove_lost=remove_lost, as_written=as_written
    )
    for stray in strays:
        edit = stray.choice.edit.record()
        removed = f" {json.dumps(edit, ensure_ascii=False)}" if edit else ""
        say(f"  {stray}" if stray.now else f"  {stray}. Removed{removed}")
    lost = sum(not stray.now for stray in strays)
    say(
        f"{name}: rewrote {counted(len(strays) - lost, 'choice')}, removed {lost:,}, and renewed "
        f"{short(project.lock_file(name).path)}. Next: robodata build {name}"
    )


def collect_garbage(config_file: Path, agreed: bool) -> None:
    project = load_project(config_file)
    garbage = find_garbage(project)
    for folder in left_alone(project):
        say(f"Not in {config_file.name}, and left for you to delete: {short(folder)}")
    if not garbage:
        say("Nothing to free.")
        return
    rows, sizes = [], freed_by(garbage)
    for item, size in zip(garbage, sizes, strict=True):
        written = time.localtime(max(stored.modified for stored in item.files.values()))
        rows.append(
            (item.what, time.strftime("written %Y-%m-%d %H:%M", written), human_bytes(size))
        )
    say_table(rows, right_from=2)
    if any(item.dataset for item in garbage):
        say("A training run that still reads a deleted version will fail.")
        say("`robodata keep` protects a version.")
    total = human_bytes(sum(sizes))
    if agreed or _confirmed(f"Delete these, and free {total}?"):
        say(f"Freed {human_bytes(delete_garbage(project, garbage, TerminalProgress('gc')))}.")
    else:
        say("Nothing was deleted. --yes deletes without asking.")


def _confirmed(question: str) -> bool:
    try:
        return click.confirm(question)
    except click.Abort:  # no one is there to answer
        say()
        return False
