"""`robodata episodes` lists each episode's measures, and `robodata report` writes a page."""

import json
from itertools import compress
from pathlib import Path

import click

from robodata_pipeline.cli.terminal import TerminalProgress, say, say_table, short
from robodata_pipeline.config.project import load_project
from robodata_pipeline.core.errors import about
from robodata_pipeline.pipeline.reviewing import report_dataset, review_dataset
from robodata_pipeline.review import tables
from robodata_pipeline.review.episodes import Review, choose_rows
from robodata_pipeline.storage.apart import check_apart
from robodata_pipeline.storage.local import LocalFolder


def show_episodes(
    config_file: Path, name: str, as_json: bool, only_flagged: bool, where: str | None
) -> None:
    reviewed = review_dataset(load_project(config_file), name, TerminalProgress(name))
    review = Review(name, reviewed.rows)
    if where:
        with about(name):
            chosen = choose_rows(where, review.rows)
        click.echo(f"{name}: {chosen}", err=True)
        review = Review(name, list(compress(review.rows, chosen.kept)))
    rows = review.flagged if only_flagged else review.rows
    if as_json:
        click.echo("[" + ",\n ".join(json.dumps(row.as_json()) for row in rows) + "]")
        return
    if rows:
        table = tables.of_episodes(rows)
        say_table([table.columns, *table.rows], right_from=table.words)
        if shared := tables.tags_text(tables.shared_tags(rows)):
            say(f"  Tags of all: {shared}")
        say()
    for row in rows:
        if row.status == "bad":
            say(f"{row.label} is bad: {row.reason}")
    for row in review.flagged:
        say(row.label)
        for flag in row.flags:
            say(f"  {flag.message}")
    if review.flagged or len(review.packed) < len(rows):
        say()
    say(f"{name}: {review.overview}", bold=True)
    for note in review.notes:
        say(f"  {note}")


def write_report(config_file: Path, name: str, out: Path | None) -> None:
    project, out = load_project(config_file), (out or Path(f"{name}-report.html")).resolve()
    check_apart(project.sources, out)
    page = report_dataset(project, name, TerminalProgress(name))
    LocalFolder(out.parent).write(out.name, page.encode(errors="replace"))
    say(f"Wrote {short(out)}")
