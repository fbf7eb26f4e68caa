"""`robodata build` runs the Dagster job in this process, so that the UI shows the run."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg
from filelock import FileLock

from robodata_pipeline.cli.results import show_results
from robodata_pipeline.cli.terminal import TerminalProgress, complain
from robodata_pipeline.config.project import Project, load_project
from robodata_pipeline.core.errors import RobodataError, some_of, without_passwords
from robodata_pipeline.defs.graph import make_jobs
from robodata_pipeline.defs.instance import prepare_home
from robodata_pipeline.defs.liveness import fail_crashed_runs
from robodata_pipeline.defs.mount import BUILD_JOB, MIXTURE_JOB, STAGES_OP, Mount
from robodata_pipeline.defs.schedules import with_cron_checked
from robodata_pipeline.defs.steps import QUIET, Watcher, raise_failure


def build_datasets(config_file: Path, names: Sequence[str], force: bool = False) -> None:
    """Builds the named datasets and mixtures, or all. One that fails does not stop the rest."""
    project = with_cron_checked(load_project(config_file))
    datasets, mixtures = project.choose(names)
    members = (member for mixture in mixtures for member in project.members_of(mixture))
    datasets = list(dict.fromkeys([*datasets, *members]))
    with _open_instance(project) as instance:
        fail_crashed_runs(project, instance)
        runner = _Runner(project, instance, force)
        builds = [(name, runner.dataset) for name in datasets]
        builds += [(name, runner.mixture) for name in mixtures]
        for name, build in builds:
            try:
                build(name)
            except RobodataError as error:
                if len(builds) == 1:
                    raise
                complain(str(error))
                runner.failed.append(name)
    if failed := runner.failed:
        raise RobodataError(f"{len(failed)} of {len(builds)} datasets failed: {some_of(failed)}.")


class _Runner:
    """Runs the Dagster job of one dataset or mixture at a time, and prints its results."""

    def __init__(self, project: Project, instance: dg.DagsterInstance, force: bool) -> None:
        self._project, self._instance, self._force = project, instance, force
        self._watcher = Watcher()
        self._mount = Mount(project, standalone=True)
        self._jobs = make_jobs(self._mount, self._watcher)
        self.failed: list[str] = []

    def dataset(self, name: str) -> None:
        if not self._mount.datasets.has_partition_key(name):
            self._project.dataset(name)  # raises: no run could report the mistake in its name
        self._run(BUILD_JOB, name, QUIET | {"ops": {STAGES_OP: {"config": {"force": self._force}}}})

    def mixture(self, name: str) -> None:
        if failed := [member for member in self._project.mixture(name) if member in self.failed]:
            raise RobodataError(f"{name}: left as it was, since {some_of(failed)} failed.")
        self._run(MIXTURE_JOB, name, QUIET)

    def _run(self, job: str, name: str, config: Mapping[str, Any]) -> None:
        started = time.monotonic()
        self._watcher.progress, self._watcher.results = TerminalProgress(name), []
        result = self._jobs.resolve_job_def(job).execute_in_process(
            config, self._instance, name, raise_on_error=False
        )
        show_results(name, self._watcher.results, time.monotonic() - started)
        raise_failure(result, name)


def _open_instance(project: Project) -> dg.DagsterInstance:
    home = prepare_home(project)
    try:
        # The first opening creates Dagster's tables, and two that do so at once collide.
        with FileLock(home / ".opening.lock"):
            return dg.DagsterInstance.from_config(str(home))
    except Exception as error:  # a storage plug-in may raise anything
        cause = without_passwords(str(error).strip())
        raise RobodataError(f"Dagster cannot start with the settings in {home}: {cause}") from None
