"""Provides what the Dagster steps that build a dataset or publish a mixture have in common."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from robodata_pipeline.config.project import Project
from robodata_pipeline.core.errors import OUT_OF_MEMORY, RobodataError
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.defs.liveness import alive
from robodata_pipeline.defs.mount import SETTLE_TAG, Mount
from robodata_pipeline.defs.progress import LoggedProgress
from robodata_pipeline.pipeline.tree_fingerprint import fingerprint_tree

# Keeps a run off the terminal. Everything still reaches its log in the UI.
QUIET: dict[str, Any] = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_LONGEST_WAIT = 6 * 3600


@dataclass
class Watcher:
    """Collects a Dagster run's progress and results, for the command that runs it in-process."""

    progress: Progress = field(default_factory=Progress)
    results: list[object] = field(default_factory=list)


@contextmanager
def running(
    context: dg.AssetExecutionContext, mount: Mount, watcher: Watcher
) -> Iterator[Progress]:
    """Wraps the body of a Dagster step, and yields a progress reporter that writes to its log.

    Our errors become failures that show the message without a traceback.
    """
    progress = LoggedProgress(context.log, watcher.progress)
    with alive(mount.project, context.run.run_id) if mount.owns(context.run) else nullcontext():
        try:
            if SETTLE_TAG in context.run.tags:
                _wait_until_at_rest(mount.project, context.partition_key, progress)
            yield progress
        except RobodataError as error:
            error.__context__ = None  # Dagster would log it, and a library's can quote secrets
            raise dg.Failure(str(error), allow_retries=False) from None
        except MemoryError:
            message = f"{context.partition_key}: {OUT_OF_MEMORY}"
            raise dg.Failure(message, allow_retries=False) from None


def raise_failure(result: dg.ExecuteInProcessResult, name: str) -> None:
    """Raises the error of an in-process Dagster run that has failed, in the words of its step."""
    for event in result.get_step_failure_events():
        failure = event.step_failure_data
        if failure.user_failure_data:
            raise RobodataError(failure.user_failure_data.description)
        if failure.error and failure.error.cls_name != "DagsterExecutionInterruptedError":
            cause = (failure.error.cause or failure.error).message.strip()
            raise RobodataError(
                f"{name}: unexpected {cause}\nThis is a fault in robodata. Its traceback is in "
                f"the log of run {result.run_id[:8]}, which `robodata dev` shows."
            )
    if not result.success:
        raise KeyboardInterrupt  # Dagster catches Ctrl-C and ends only the run


def _wait_until_at_rest(project: Project, name: str, progress: Progress) -> None:
    """Returns once a dataset's files have not changed for `settle_seconds`."""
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
