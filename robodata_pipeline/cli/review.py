"""`robodata review` serves the page on which a dataset's episodes are watched and edited."""

import itertools
import os
import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from robodata_pipeline.api.settings import dataset_name
from robodata_pipeline.cli.ports import listen
from robodata_pipeline.cli.serving import address_of, serve_app
from robodata_pipeline.cli.terminal import TerminalProgress, say, short
from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.editing import load_or_start
from robodata_pipeline.config.edits_writer import ensure_edits_file
from robodata_pipeline.config.names import SAFE_NAME
from robodata_pipeline.config.project import Project, load_project
from robodata_pipeline.config.urls import SourceUrl, parse_url
from robodata_pipeline.core.errors import RobodataError, about
from robodata_pipeline.pipeline.measuring import reviewing
from robodata_pipeline.review.server.app import dataset_routes, guarded_app
from robodata_pipeline.review.server.entry import Entry
from robodata_pipeline.sources.detection import pattern_of_datasets
from robodata_pipeline.storage.atomic import clear_leftovers

USUAL_PORT = 3001  # the next after Dagster's


def serve_review(config_file: Path, name_or_path: str, port: int | None) -> None:
    """Serves one dataset's review page until Ctrl-C, and then prints the commands to run next."""
    entry = _entry_for(config_file, name_or_path)
    if entry.is_saved():
        _prepare_files(entry)
    try:
        server = listen(port or USUAL_PORT)
    except RobodataError:
        if port:
            raise
        server = listen(0)

    progress = TerminalProgress(entry.name)
    with server, _pointing_to_add(name_or_path, entry), reviewing(entry, progress) as open_dataset:
        # It is never stored: while no server runs, anyone may take the port and hear an open tab.
        secret = secrets.token_hex(16)
        app = guarded_app(dataset_routes(open_dataset), secret)
        greeting = f"Review {entry.name} at {address_of(server, secret)} (Ctrl-C stops it)"
        serve_app(app, server, greeting)
    with suppress(RobodataError):  # the page has shown the mistake in datasets.yaml
        say("\n  ".join(["\nNext:", *entry.next_commands(entry.project())]))


@contextmanager
def _pointing_to_add(path: str, entry: Entry) -> Iterator[None]:
    """Extends an error that names an option, such as --state, with the command that takes it."""
    try:
        yield
    except RobodataError as error:
        if not entry.new_path or "(or --" not in str(error):
            raise
        raise RobodataError(
            f"{error}\nGive such options to `robodata add {shlex.quote(path)}`, and review it then."
        ) from None


def _entry_for(config_file: Path, argument: str) -> Entry:
    """Finds the datasets.yaml entry with this name or this path, or else makes one for the path."""
    project = load_or_start(config_file)
    if argument in project.entries:
        return Entry(config_file, argument)
    if SAFE_NAME.fullmatch(argument) and not os.path.exists(argument):  # it is a mistyped name
        load_project(config_file).dataset(argument)

    url, local = parse_url(argument), Path(os.path.abspath(os.path.expanduser(argument)))
    path = url or pattern_of_datasets(local) or local
    for name, source in _sources(project):
        if source in ((url,) if url else (local.resolve(), Path(str(path)).resolve())):
            return Entry(config_file, name)

    taken, name = {*map(str.lower, [*project.entries, *project.mixtures])}, dataset_name(argument)
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    free = next(name for name in names if name.lower() not in taken)
    return Entry(config_file, free, str(path).removeprefix(f"{config_file.parent}/"))


def _sources(project: Project) -> Iterator[tuple[str, SourceUrl | Path]]:
    """Yields each dataset's name in datasets.yaml with its source's URL or real path."""
    for name, config in project.entries.items():
        if isinstance(config, DatasetConfig) and config.url:
            yield name, config.url
        elif name in project.sources:  # which a broken entry has too
            yield name, project.sources[name].resolve()


def _prepare_files(entry: Entry) -> None:
    """Starts a dataset's edits file if it is absent, and clears what killed saves left."""
    project = entry.project()
    with about(entry.name):
        if (file := project.dataset(entry.name).edits) and not file.exists():
            say(f"Started {short(ensure_edits_file(project, entry.name))}, which did not exist")
    for saved_to in filter(None, (entry.config_file, file)):
        clear_leftovers(saved_to.resolve().parent)
