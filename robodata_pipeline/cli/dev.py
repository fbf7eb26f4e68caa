"""`robodata dev` replaces itself with `dagster dev`, set to this project's config and instance."""

import os
import signal
import sys
from pathlib import Path

from robodata_pipeline.cli.ports import LOOPBACK, listen
from robodata_pipeline.cli.review_pages import start_review_pages
from robodata_pipeline.cli.terminal import say, warn
from robodata_pipeline.config.project import CONFIG_VARIABLE, load_project
from robodata_pipeline.defs.instance import prepare_home
from robodata_pipeline.defs.mistakes import mistakes_in
from robodata_pipeline.defs.schedules import with_cron_checked


def serve(config_file: Path, port: int) -> None:
    project = load_project(config_file)
    home = prepare_home(project)
    listen(port).close()

    for mistake in mistakes_in(with_cron_checked(project)):
        warn(mistake)
    say(f"Starting Dagster at http://{LOOPBACK}:{port} (Ctrl-C stops it)", bold=True)
    start_review_pages(config_file)
    environment = os.environ | {
        CONFIG_VARIABLE: str(config_file),
        "DAGSTER_HOME": str(home),
        "DAGSTER_DISABLE_TELEMETRY": "1",
    }
    options = [
        "--module-name",
        "robodata_pipeline.definitions",
        "--host",
        LOOPBACK,
        "--port",
        str(port),
    ]
    # A shell's background jobs ignore SIGINT. Dagster would inherit that, and ignore `kill` too.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Dagster warns of a dagster.yaml in a working folder whose real path is not DAGSTER_HOME.
    os.chdir(home if home.resolve() == home else "/")
    python = [sys.executable, "-W", "ignore:Function `dev_command` is superseded"]
    os.execve(
        sys.executable,
        [*python, "-m", "dagster", "dev", *options, "--log-level", "warning"],
        environment,
    )
