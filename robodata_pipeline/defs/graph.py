"""Puts the definitions of one project together."""

from dataclasses import replace

import dagster as dg

from robodata_pipeline.config.dataset import SAFE_NAME
from robodata_pipeline.config.project import Project
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.defs import automation
from robodata_pipeline.defs.assets import export_assets, training_assets
from robodata_pipeline.defs.mixtures import mixtures_asset
from robodata_pipeline.defs.resources import Watcher, builds_resource


def make_definitions(project: Project, watcher: Watcher | None = None) -> dg.Definitions:
    project, schedules = _schedules(project)
    # An entry with a mistake in it is a partition too: its runs fail and say why.
    datasets = dg.StaticPartitionsDefinition(list(filter(SAFE_NAME.fullmatch, project.entries)))
    assets = training_assets(datasets) + export_assets(datasets)
    jobs = [
        dg.define_asset_job(
            automation.BUILD_JOB, [*assets], description="Brings one dataset up to date."
        )
    ]
    if names := list(filter(SAFE_NAME.fullmatch, project.mixtures)):
        assets.append(mixtures_asset(project, names))
        jobs.append(
            dg.define_asset_job(
                automation.MIXTURE_JOB, assets[-1:], description="Pins one mixture."
            )
        )
    return dg.Definitions(
        assets=assets,
        jobs=jobs,
        schedules=schedules,
        sensors=[automation.watch_sensor(project, jobs), automation.crash_sensor(project)],
        resources={
            "builds": builds_resource(project, watcher or Watcher()),
            "io_manager": dg.mem_io_manager,
        },
        # The steps share a lock and a pool of workers; the parallelism is inside them.
        executor=dg.in_process_executor,
    )


def _schedules(project: Project) -> tuple[Project, list[dg.ScheduleDefinition]]:
    """A schedule that Dagster refuses breaks its own entry, not the project."""
    entries, schedules = dict(project.entries), []
    for name, config in project.sound_datasets().items():
        if config.schedule:
            try:
                schedules.append(automation.dataset_schedule(project, name, config.schedule))
            except dg.DagsterInvalidDefinitionError:
                entries[name] = RobodataError(
                    f"{project.file}: the schedule {config.schedule.cron!r} is not valid cron. "
                    "Its fields are minute, hour, day, month and weekday."
                )
    return replace(project, entries=entries), schedules
