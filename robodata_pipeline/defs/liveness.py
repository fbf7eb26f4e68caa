"""Notices runs whose process died. Dagster would show them as started, and block, for good."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import dagster as dg

from robodata_pipeline.config.project import Project
from robodata_pipeline.defs.mount import Mount


@contextmanager
def alive(project: Project, run_id: str) -> Iterator[None]:
    """Holds a file lock during a Dagster run, so that a file left unlocked reveals a crash."""
    path = project.state / "running" / run_id
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path.with_name(f".{run_id}"), "wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        path.with_name(f".{run_id}").rename(path)  # so that it is never seen unlocked
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def fail_crashed_runs(project: Project, instance: dg.DagsterInstance) -> list[str]:
    """Marks each Dagster run whose process has died as failed, and returns their ids."""
    crashed = []
    for path in project.state.glob("running/[!.]*"):
        # A run that is alive holds the lock, and one that has just ended has removed its file.
        with suppress(BlockingIOError, FileNotFoundError), open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            run = instance.get_run_by_id(path.name)
            if run is None:  # it is in another instance's history
                continue
            path.unlink()
            if not run.is_finished:
                instance.report_run_failed(run, "Its process died. Finished episodes are kept.")
                crashed.append(run.run_id)
    return crashed


def crash_sensor(mount: Mount) -> dg.SensorDefinition:
    @dg.sensor(
        name=mount.name("free_crashed_runs"),
        description="Marks a run whose process died as failed, so that its dataset can run again.",
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def free_crashed_runs(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        crashed = fail_crashed_runs(mount.project, context.instance)
        return dg.SkipReason(f"Marked as failed: {', '.join(crashed) or 'none'}")

    return free_crashed_runs
