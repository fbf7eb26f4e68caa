"""Keeps a scheduled run from reading a source that is still being written."""

import time

from robodata_pipeline.config.project import Project
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.pipeline.tree_fingerprint import fingerprint_tree

_LONGEST_WAIT = 6 * 3600


def wait_until_at_rest(project: Project, name: str, progress: Progress) -> None:
    """Returns once the dataset's files have not changed for `settle_seconds`."""
    config, deadline = project.dataset(name), time.monotonic() + _LONGEST_WAIT
    before = fingerprint_tree(config).key
    while time.monotonic() < deadline:
        time.sleep(project.settle_seconds)
        after = fingerprint_tree(config).key
        if after == before:
            return
        before = after
        progress.note("Waiting for the source's files to come to rest")
    raise RobodataError(f"{name}: its files kept changing for hours. Schedule it for a quiet time.")
