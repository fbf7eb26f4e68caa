"""`robodata dev` runs `dagster dev` on this project's config and instance, and the review pages."""

import os
import runpy
import signal
import sys
import threading
import warnings
from pathlib import Path

from robodata_pipeline.cli.ports import LOOPBACK, listen
from robodata_pipeline.cli.review_pages import serve_review_pages
from robodata_pipeline.cli.terminal import complain, warn
from robodata_pipeline.config.project import CONFIG_VARIABLE, load_project
from robodata_pipeline.core.background import start_child
from robodata_pipeline.defs.instance import prepare_home
from robodata_pipeline.defs.mistakes import mistakes_in
from robodata_pipeline.defs.schedules import with_cron_checked


def serve(config_file: Path, port: int) -> None:
    project = load_project(config_file)
    home = prepare_home(project)
    listen(port).close()

    for mistake in mistakes_in(with_cron_checked(project)):
        warn(mistake)
    start_review_pages(config_file, port)
    os.environ |= {
        CONFIG_VARIABLE: str(config_file),
        "DAGSTER_HOME": str(home),
        "DAGSTER_DISABLE_TELEMETRY": "1",
    }
    # A shell's background jobs ignore SIGINT. Dagster would keep that, and ignore `kill` too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Dagster warns of a dagster.yaml in a working folder whose real path is not DAGSTER_HOME.
    os.chdir(home if home.resolve() == home else "/")
    warnings.filterwarnings("ignore", "Function `dev_command` is superseded")
    sys.argv = ["dagster", "dev", "--module-name", "robodata_pipeline.definitions"]
    sys.argv += ["--host", LOOPBACK, "--port", str(port), "--log-level", "warning"]
    runpy.run_module("dagster", run_name="__main__")


def start_review_pages(config_file: Path, dagster_port: int) -> None:
    """Serves every dataset's review page from a child process, which ends together with this.

    The child prints the address that admits a browser to those pages and leads on to Dagster.
    """
    pages = start_child(serve_review_pages, str(config_file), str(dagster_port))

    def stop_after_pages() -> None:
        pages.wait()
        complain("the server of the review pages has ended, so Dagster is stopping too.")
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_after_pages, daemon=True).start()
