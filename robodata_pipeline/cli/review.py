"""`robodata review` serves the page on which a dataset's episodes are watched and edited."""

import secrets
import signal
import sys
from contextlib import suppress
from pathlib import Path

import uvicorn

from robodata_pipeline.cli.ports import LOOPBACK, listen
from robodata_pipeline.cli.terminal import TerminalProgress, say, short
from robodata_pipeline.config.edits_writer import ensure_edits_file
from robodata_pipeline.config.project import load_project
from robodata_pipeline.core.errors import RobodataError, about
from robodata_pipeline.pipeline.reviewing import review_dataset
from robodata_pipeline.review.server.app import review_app
from robodata_pipeline.review.server.dataset import ReviewedDataset
from robodata_pipeline.storage.atomic import clear_leftovers

USUAL_PORT = 3001  # the next after Dagster's


def serve_review(config_file: Path, name: str, port: int | None) -> None:
    project = load_project(config_file)
    with about(name):
        if (file := project.dataset(name).edits) and not file.exists():
            say(f"Started {short(ensure_edits_file(project, name))}, which did not exist")
    for saved_to in filter(None, (config_file, file)):
        clear_leftovers(saved_to.resolve().parent)
    try:
        server = listen(port or USUAL_PORT)
    except RobodataError:
        if port:
            raise
        server = listen(0)

    with server:

        def measure() -> ReviewedDataset:
            reviewed = review_dataset(load_project(config_file), name, TerminalProgress(name))
            return ReviewedDataset(config_file, name, reviewed)

        # It is never stored: while no server runs, anyone may take the port and hear an open tab.
        secret = secrets.token_hex(16)
        app = review_app(measure, secret)
        # Uvicorn raises the signal again once it has stopped, which would look like a failure.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        config = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none")
        with suppress(KeyboardInterrupt):
            url = f"http://{LOOPBACK}:{server.getsockname()[1]}/{secret}/"
            say(f"Review {name} at {url} (Ctrl-C stops it)", bold=True)
            uvicorn.Server(config).run([server])
