"""Gives the steps of a run their dataset's build."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import dagster as dg

from robodata_pipeline.core.errors import OUT_OF_MEMORY, RobodataError
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.defs.liveness import alive
from robodata_pipeline.defs.mount import Mount
from robodata_pipeline.defs.progress import LoggedProgress
from robodata_pipeline.defs.settling import wait_until_at_rest
from robodata_pipeline.defs.side_runs import update_upstream
from robodata_pipeline.defs.stages import Report, Result
from robodata_pipeline.pipeline.build import Build, open_build

SETTLE_TAG = "robodata/wait_for_source"


@dataclass
class Watcher:
    """Collects a Dagster run's progress and results, for the command that runs it in-process."""

    progress: Progress = field(default_factory=Progress)
    results: list[object] = field(default_factory=list)


class Builds:
    """Gives each step of a Dagster run the `Build` object of the dataset that it works on.

    The steps of robodata's own jobs share one. In a user's job each step opens its own: it may run
    in a separate process, and the dataset must not stay locked during other work, such as training.
    """

    def __init__(self, mount: Mount, watcher: Watcher, run_scope: ExitStack) -> None:
        self.watcher, self._mount, self._run_scope = watcher, mount, run_scope
        self._shared: tuple[Build, LoggedProgress] | None = None
        self._reported: set[str] = set()  # the assets of the shared build that the UI has

    def materialize(
        self,
        context: dg.AssetExecutionContext,
        asset: str,
        upstream: Sequence[str],
        run: Callable[[Build], Report],
    ) -> Result:
        """Materializes one Dagster asset of a dataset by calling `run`, and returns the result.

        The earlier build stages named in `upstream` are brought up to date first.
        """
        dataset = context.partition_key
        with failing_readably(dataset), self._build(context) as build:
            unreported = [name for name in upstream if name not in self._reported]
            tags = update_upstream(context, self._mount, dataset, build, unreported)
            report = run(build)
        if self._shared:
            self._reported.update(upstream, [asset])
        if report.for_terminal:
            self.watcher.results.append(report.for_terminal)
        return report.as_result(self._mount.key(asset), tags)

    @contextmanager
    def _build(self, context: dg.AssetExecutionContext) -> Iterator[Build]:
        if self._shared:
            build, progress = self._shared
            progress.log = context.log
            yield build
            return
        project, dataset = self._mount.project, context.partition_key
        progress = LoggedProgress(context.log, self.watcher.progress)
        if SETTLE_TAG in context.run.tags:
            wait_until_at_rest(project, dataset, progress)
        if self._mount.owns(context.run):
            build = self._run_scope.enter_context(open_build(project, dataset, progress))
            self._shared = build, progress
            yield build
        else:
            with open_build(project, dataset, progress) as build:
                yield build


class BuildsResource(dg.ConfigurableResource[Builds]):
    """The Dagster resource that locks a run's dataset, and gives assets its build stages to run."""

    mount: dg.ResourceDependency[Mount]
    watcher: dg.ResourceDependency[Watcher | None]

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Builds]:
        with ExitStack() as run_scope:
            if context.run and self.mount.owns(context.run):
                run_scope.enter_context(alive(self.mount.project, context.run.run_id))
            yield Builds(self.mount, self.watcher or Watcher(), run_scope)


def builds_of(context: dg.AssetExecutionContext, mount: Mount) -> Builds:
    """Returns the Dagster resource that lets an asset run its stage of a dataset's build.

    It is looked up by name, since that name depends on the project's prefix.
    """
    builds: Builds = getattr(context.resources, mount.resource_key)
    return builds


@contextmanager
def failing_readably(name: str) -> Iterator[None]:
    """Turns our errors into Dagster failures that show the message without a traceback."""
    try:
        yield
    except RobodataError as error:
        error.__context__ = None  # Dagster would log it, and a library's error can quote secrets
        raise dg.Failure(str(error), allow_retries=False) from None
    except MemoryError:
        raise dg.Failure(f"{name}: {OUT_OF_MEMORY}", allow_retries=False) from None
