"""Gives the steps of a run one build to share."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import dagster as dg
from tqdm import tqdm

from robodata_pipeline.config.project import Project
from robodata_pipeline.core.errors import OUT_OF_MEMORY, RobodataError, readable
from robodata_pipeline.core.progress import Advance, Progress
from robodata_pipeline.defs.liveness import alive
from robodata_pipeline.defs.settling import wait_until_at_rest
from robodata_pipeline.exports.stage import Exported
from robodata_pipeline.pipeline.build import Build, BuildResult, open_build
from robodata_pipeline.pipeline.mixtures import Mixed
from robodata_pipeline.review.health import Health

SECONDS_BETWEEN_LINES = 10
SETTLE_TAG = "robodata/wait_for_source"


@dataclass
class Watcher:
    """Lets a command that runs the job in its own process follow it."""

    progress: Progress = field(default_factory=Progress)
    results: list[BuildResult | Exported | Health | Mixed] = field(default_factory=list)


class LoggedProgress(Progress):
    """Writes progress lines to the log of the current step, and passes everything on."""

    def __init__(self, log: logging.Logger, also: Progress) -> None:
        self.log, self._also = log, also

    @contextmanager
    def task(self, label: str, total: int, unit: str) -> Iterator[Advance]:
        started = logged = time.monotonic()
        done = 0

        def advance(count: int) -> None:
            nonlocal done, logged
            done += count
            pass_on(count)
            if done == total or time.monotonic() - logged >= SECONDS_BETWEEN_LINES:
                logged = time.monotonic()
                layout = "{desc}: {n_fmt} of {total_fmt}{unit}, {rate_noinv_fmt}, {remaining} left"
                self.log.info(
                    tqdm.format_meter(
                        done,
                        total,
                        logged - started,
                        prefix=label,
                        unit=f" {unit}",
                        unit_scale=total > 9999,
                        bar_format=layout,
                    )
                )

        with self._also.task(label, total, unit) as pass_on:
            yield advance

    def note(self, message: str) -> None:
        self.log.warning(readable(message))
        self._also.note(message)


class Builds:
    """The run's build opens with its first step and keeps the dataset's lock to the end."""

    def __init__(self, project: Project, watcher: Watcher, run_scope: ExitStack) -> None:
        self.project, self.watcher, self._run_scope = project, watcher, run_scope
        self._open: tuple[Build, LoggedProgress] | None = None

    @contextmanager
    def of(self, context: dg.AssetExecutionContext) -> Iterator[Build]:
        with failing_readably(context.partition_key):
            if self._open is None:
                progress = LoggedProgress(context.log, self.watcher.progress)
                if SETTLE_TAG in context.run.tags:
                    wait_until_at_rest(self.project, context.partition_key, progress)
                opening = open_build(self.project, context.partition_key, progress)
                self._open = self._run_scope.enter_context(opening), progress
            build, progress = self._open
            progress.log = context.log
            yield build


@contextmanager
def failing_readably(name: str) -> Iterator[None]:
    try:
        yield
    except RobodataError as error:
        error.__context__ = None  # Dagster would log it, and a library's error can quote secrets
        raise dg.Failure(str(error), allow_retries=False) from None
    except MemoryError:
        raise dg.Failure(f"{name}: {OUT_OF_MEMORY}", allow_retries=False) from None


def builds_resource(project: Project, watcher: Watcher) -> dg.ResourceDefinition:
    @dg.resource(description="Opens the build of the run's dataset.")
    def builds(context: dg.InitResourceContext) -> Iterator[Builds]:
        with ExitStack() as run_scope:
            if context.run:
                run_scope.enter_context(alive(project, context.run.run_id))
            yield Builds(project, watcher, run_scope)

    return builds
