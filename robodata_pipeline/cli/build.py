"""`robodata build`: runs the job here, recorded in the instance that the UI serves."""

import time
from collections.abc import Sequence
from pathlib import Path

import dagster as dg

from robodata_pipeline.cli.outcome import show_outcome
from robodata_pipeline.cli.terminal import TerminalProgress, complain
from robodata_pipeline.config import SAFE_NAME
from robodata_pipeline.defs.graph import BUILD_JOB, make_definitions
from robodata_pipeline.defs.instance import prepare_home
from robodata_pipeline.defs.resources import Watcher
from robodata_pipeline.errors import RobodataError, some_of
from robodata_pipeline.project import Project, load_project
from robodata_pipeline.stages.build import Outcome

# Everything still reaches the run's log in the UI.
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def build_datasets(config_file: Path, names: Sequence[str]) -> None:
    project = load_project(config_file)
    if not project.entries:
        raise RobodataError(f"{config_file} lists no dataset. Add one with `robodata add PATH`.")
    names = list(dict.fromkeys(names or project.entries))
    for name in names:
        if name not in project.entries:
            project.dataset(name)  # raises, with the nearest name

    watcher = Watcher()
    job = make_definitions(project, watcher).resolve_job_def(BUILD_JOB)
    failed = []
    with _open_instance(project) as instance:
        for name in names:
            started = time.monotonic()
            watcher.progress = TerminalProgress(name)
            try:
                if not SAFE_NAME.fullmatch(name):
                    project.dataset(name)  # it is no partition, so no run can report it
                result = job.execute_in_process(_QUIET, instance, name, raise_on_error=False)
                show_outcome(_outcome_of(result, name, watcher), time.monotonic() - started)
            except RobodataError as error:
                if len(names) == 1:
                    raise
                complain(str(error))
                failed.append(name)
    if failed:
        raise RobodataError(f"{len(failed)} of {len(names)} datasets failed: {some_of(failed)}.")


def _open_instance(project: Project) -> dg.DagsterInstance:
    home = prepare_home(project)
    try:
        return dg.DagsterInstance.from_config(str(home))
    except dg.DagsterError as error:
        raise RobodataError(f"Dagster refuses its settings in {home}: {error}") from None


def _outcome_of(result: dg.ExecuteInProcessResult, name: str, watcher: Watcher) -> Outcome:
    if result.success:
        return watcher.outcomes.pop(name)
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
    raise KeyboardInterrupt  # Dagster catches Ctrl-C and ends only the run
