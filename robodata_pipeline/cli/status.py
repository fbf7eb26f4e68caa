"""`robodata status` prints what is out of date, why, and what a build would take."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from robodata_pipeline.cli.terminal import say, say_wrapped, short, table_lines
from robodata_pipeline.config.project import load_project
from robodata_pipeline.core.errors import RobodataError, counted, human_bytes, some_of
from robodata_pipeline.pipeline.status import (
    STATE_WORDS,
    Overview,
    Status,
    dataset_status,
    mixture_status,
)


def show_status(config_file: Path, names: Sequence[str], as_json: bool) -> None:
    project = load_project(config_file)
    dataset_names, mixture_names = project.choose(names)
    datasets = [dataset_status(project, name, estimate=True) for name in dataset_names]
    mixtures = [mixture_status(project, name) for name in mixture_names]
    if as_json:
        groups = {"datasets": datasets, "mixtures": mixtures}
        click.echo(
            json.dumps({k: {s.name: asdict(s) for s in v} for k, v in groups.items()}, indent=2)
        )
    else:
        _show_table(datasets + mixtures)
        for status in datasets + mixtures:
            if status.reasons or status.advice:
                _show_details(status)
    if broken := [status.name for status in datasets + mixtures if status.state == "broken"]:
        raise RobodataError(f"cannot be built as things stand: {some_of(broken)}.")


def _show_table(statuses: Sequence[Status]) -> None:
    """Prints a row for each dataset and mixture: its state, and what its current version holds."""
    rows = [["name", "state", "episodes", "hours", "Hz", "dims"]]
    rows += [
        [status.name, STATE_WORDS[status.state], *_figures(status.overview)] for status in statuses
    ]
    heading, *lines = table_lines(rows, right=range(2, 6))
    say(f"{heading}  cameras", bold=True)
    for line, status in zip(lines, statuses, strict=True):
        if status.overview:
            keys = status.overview.cameras
            endings = [re.split(r"[./]", key)[-1] for key in keys]
            names = endings if len(set(endings)) == len(keys) else keys
            say_wrapped(", ".join(names) or "none", f"{line}  ")
        else:
            say(line)


def _figures(overview: Overview | None) -> list[str]:
    """Returns the table cells of a dataset's episodes, hours, rate and dimensions."""
    if overview is None:
        return ["", "", "", ""]
    hours = overview.hours
    return [
        f"{overview.episodes:,}",
        "?" if hours is None else "<0.01" if hours < 0.01 else f"{hours:,.2f}",
        f"{overview.fps:.4g}" if overview.fps else "?",
        f"{overview.state_dim}/{overview.action_dim}",
    ]


def _show_details(status: Status) -> None:
    say()
    say(f"{status.name}: {STATE_WORDS[status.state]}", bold=True)
    for reason in status.reasons:
        say("  why      " + reason.replace("\n", "\n           "))
    if work := status.work:
        decoding = f"up to {work.episodes_to_decode:,}" if work.episodes_to_decode else "none"
        say(f"  work     decode {decoding} of {counted(work.episodes, 'episode')}")
        sizes = map(human_bytes, (work.cache_bytes, work.output_bytes))
        say("  disk     about {} more cache, and {} for a new version".format(*sizes))
    if status.advice:
        say(f"  advice   {status.advice}")
    if status.folder:
        say(f"  current  {short(status.folder)}")
