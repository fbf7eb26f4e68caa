"""Defines each dataset's schedule, which launches a build only if `status` finds one due."""

import time
from dataclasses import replace

import dagster as dg

from robodata_pipeline.config.project import Project, load_project
from robodata_pipeline.config.schedule import ScheduleSettings
from robodata_pipeline.core.errors import RobodataError, about
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.defs.history import History
from robodata_pipeline.defs.mount import BUILD_JOB, SETTLE_TAG, Mount
from robodata_pipeline.pipeline.status import dataset_status
from robodata_pipeline.pipeline.tree_fingerprint import fingerprint_tree


def with_cron_checked(project: Project) -> Project:
    """Returns the project with each dataset whose cron schedule Dagster refuses marked broken."""
    entries = dict(project.entries)
    for name, config in project.sound_datasets().items():
        if config.schedule:
            try:
                _schedule(Mount(project), name, config.schedule)
            except dg.DagsterInvalidDefinitionError:
                entries[name] = RobodataError(
                    f"{project.file}, datasets.{name}.schedule: {config.schedule.cron!r} is not "
                    'valid cron. Its fields are minute, hour, day, month and weekday: "0 2 * * *".'
                )
    return replace(project, entries=entries)


def dataset_schedules(mount: Mount) -> list[dg.ScheduleDefinition]:
    datasets = mount.project.sound_datasets()
    return [
        _schedule(mount, name, config.schedule)
        for name, config in datasets.items()
        if config.schedule
    ]


def _schedule(mount: Mount, name: str, when: ScheduleSettings) -> dg.ScheduleDefinition:
    # Dagster's names have no hyphen, and a-b must not collide with a_b.
    plain = name.replace("-", "_") + (f"_{key_of(name)[:4]}" if "-" in name else "")

    @dg.schedule(
        name=mount.name(f"repack_{plain}"),
        description=f"Builds {name} if it is out of date.",
        job_name=mount.name(BUILD_JOB),
        cron_schedule=when.cron,
        execution_timezone=when.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def repack(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        # Dagster keeps to the schedule that it loaded, whatever the file says by now.
        try:
            project = load_project(mount.project.file)
        except RobodataError as error:
            return dg.SkipReason(str(error))
        written = project.dataset(name).schedule if name in project.entries else None
        if written != when:
            return dg.SkipReason(
                f"{name}: its schedule was {'changed' if written else 'removed'} in "
                f"{project.file.name}. Press Reload definitions."
            )
        with about(name):
            tree = fingerprint_tree(project.dataset(name))
        present = replace(mount, project=project)
        history = History(context.instance, present, BUILD_JOB, name)
        if reason := history.reason_to_wait(tree.key, pause=0, current_at=time.time()):
            return dg.SkipReason(f"{name}: {reason}")
        status = dataset_status(project, name, tree)
        history.observe(context.instance, status)
        present.status_assets[BUILD_JOB].sum_up(context.instance)
        if status.state == "current":
            return history.correction(status.version) or dg.SkipReason(f"{name}: up to date")
        # The next tick may be a day away, so it is the run that waits for the source.
        return history.request(tree.key, {SETTLE_TAG: "true"})

    return repack
