"""`robodata export` hands a dataset over, and `robodata verify PATH` checks what arrived."""

import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from robodata_pipeline.cli.terminal import TerminalProgress, say, short, warn_of
from robodata_pipeline.config.project import Project, load_project
from robodata_pipeline.config.urls import REPOSITORY
from robodata_pipeline.core.errors import RobodataError, about, counted, first_lines, human_bytes
from robodata_pipeline.format.mixture import MIXTURE, Mixture
from robodata_pipeline.pipeline.handover.checking import verify_path
from robodata_pipeline.pipeline.handover.contents import build_for_handover, gather
from robodata_pipeline.pipeline.handover.disk import OnDisk
from robodata_pipeline.storage.apart import check_apart
from robodata_pipeline.storage.opening import open_folder
from robodata_pipeline.storage.patterns import paths_matching

if TYPE_CHECKING:
    from robodata_pipeline.pipeline.handover.hub import OnHub

_OTHER_ARCHIVES = (".gz", ".tgz", ".xz", ".bz2", ".zst", ".zip")


def export_dataset(
    config_file: Path, name: str, to: str, format: str, version: str | None, public: bool, yes: bool
) -> None:
    """Copies a built dataset to a folder, a tar file or the Hub, and prints a summary.

    Without `version`, it builds the dataset first.
    """
    project, progress = load_project(config_file), TerminalProgress(name)
    project.dataset(name)
    destination = _destination(project, to, public, partial(_confirm, yes))
    with about(name):
        destination.check()
    if version is None:
        version, warnings = build_for_handover(project, name, format, progress)
        warn_of(name, warnings)
    repository = None if isinstance(destination, OnDisk) else destination.repository
    handover = gather(project, name, version, format, repository)
    with about(name):
        destination.write(handover, progress)
    manifest = handover.manifest
    place = f"{to}, which is {'public' if public else 'private'}" if repository else to
    say(
        f"{name}: handed version {manifest.version} over to {place} "
        f"({counted(manifest.episodes, 'episode')}, {human_bytes(handover.size)})"
    )
    if held_out := manifest.validation.episodes:
        part = {"lerobot": "validation/", "rlds": "the split val", "shards": "val-*.tar"}[format]
        say(f"{name}: with {counted(held_out, 'validation episode')}, kept apart in {part}")


def is_path(argument: str, config_file: Path) -> bool:
    """Tells whether the argument of `robodata verify` is a path rather than a dataset's name.

    If it could be either, it counts as the name.
    """
    if "/" in argument or "." in argument:  # as no name can have
        return True
    project = load_project(config_file) if config_file.exists() else None
    is_known = project and argument in {*project.entries, *project.mixtures}
    return not is_known and Path(argument).exists()


def verify_copy(path: str) -> None:
    """Checks a built dataset's folder or tar file against its checksums, and prints if OK.

    Raises with a list of the faulty files otherwise. It needs no datasets.yaml. For a mixture's
    folder, it checks each version that the mixture names.
    """
    place = open_folder(path)
    if MIXTURE in place.children():
        for name, (member, *_) in Mixture.load(place).by_dataset().items():
            verify_copy(str(place.parent / name / member.version))
        return
    with about(short(place)):
        checksums, faults = verify_path(place, TerminalProgress(place.name))
    if faults:
        lines = first_lines([f"  {name} {fault}" for name, fault in faults.items()], 50)
        title = f"{short(place)}: {checksums.subject} fails:"
        raise RobodataError("\n".join([title, *lines, "Get a new copy, or build it again."]))
    say(f"{short(place)}: {checksums.subject} is whole ({counted(len(checksums.sha256), 'file')})")


def _destination(
    project: Project, to: str, public: bool, confirm: Callable[[str], None]
) -> "OnDisk | OnHub":
    """Returns the folder, tar file or Hub repository that the option --to names."""
    if on_hub := re.fullmatch(rf"hf://datasets/((?a:{REPOSITORY}))/?", to):
        from robodata_pipeline.pipeline.handover.hub import OnHub

        return OnHub(on_hub[1], public, project.cache, confirm)
    if not to or re.match(r"\w+:/", to) or to.lower().endswith(_OTHER_ARCHIVES):
        raise RobodataError("--to takes a folder, FILE.tar or hf://datasets/owner/name.")
    if public:
        raise RobodataError("--public is for hf://datasets/owner/name. Leave it out.")
    path = Path(to).expanduser().resolve()
    for name, source in project.sources.items():
        # A pattern's matches, and the folders above them, may be links to another disk.
        linked = (folder.resolve() / source.name for folder in paths_matching(source.parent))
        for place in (source, *paths_matching(source), *linked):
            check_apart({name: place}, path)
    return OnDisk(path, confirm)


def _confirm(agreed: bool, warning: str) -> None:
    """Asks at the terminal whether to overwrite files, and raises unless the user agrees."""
    if not (agreed or (sys.stdin.isatty() and click.confirm(f"{warning} Overwrite?"))):
        raise RobodataError(f"{warning} Nothing was changed. Add --yes to overwrite.")
