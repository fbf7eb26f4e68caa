"""Puts the definitions of one project together."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dagster as dg

from robodata_pipeline.config.project import Project
from robodata_pipeline.config.registries import EXPORTERS
from robodata_pipeline.defs.assets import stage_asset
from robodata_pipeline.defs.exports import export_asset, only_where_wanted, wanted_exports
from robodata_pipeline.defs.mistakes import mistake_definitions
from robodata_pipeline.defs.mixtures import mixtures_asset
from robodata_pipeline.defs.mount import BUILD_JOB, MIXTURE_JOB, Mount, partition_keys
from robodata_pipeline.defs.resources import BuildsResource, Watcher
from robodata_pipeline.defs.schedules import dataset_schedules, with_cron_checked
from robodata_pipeline.defs.sensors import crash_sensor, watch_sensor
from robodata_pipeline.defs.stages import STAGES


def standalone_definitions(project: Project) -> dg.Definitions:
    """Returns a project's Dagster definitions with an executor, for a code location of its own."""
    return dg.Definitions.merge(
        make_definitions(Mount(project, standalone=True)),
        dg.Definitions(executor=dg.in_process_executor),
    )


def make_definitions(mount: Mount) -> dg.Definitions:
    """Returns a project's Dagster definitions without executor or IO manager, so they can merge."""
    mount = replace(mount, project=with_cron_checked(mount.project))
    inner = make_jobs(mount)
    # Resolved here, so that the jobs keep their own view of the exports' partitions.
    jobs = [inner.resolve_job_def(job.name) for job in inner.jobs or ()]
    assets = {
        asset.key: asset for asset in inner.assets or () if isinstance(asset, dg.AssetsDefinition)
    }
    for kind in wanted_exports(mount.project):
        key = mount.key(EXPORTERS[kind].asset)
        assets[key] = only_where_wanted(mount, kind, assets[key])
    definitions = dg.Definitions(
        assets=list(assets.values()),
        jobs=jobs,
        schedules=dataset_schedules(mount),
        sensors=[watch_sensor(mount, jobs), crash_sensor(mount)],
        resources={mount.resource_key: BuildsResource(mount=mount, watcher=None)},
    )
    return dg.Definitions.merge(definitions, mistake_definitions(mount))


def make_jobs(mount: Mount, watcher: Watcher | None = None) -> dg.Definitions:
    """Returns a project's Dagster jobs, assets and resources, but no sensor or schedule."""
    assets = [stage_asset(mount, asset) for asset in STAGES]
    assets += [export_asset(mount, kind) for kind in wanted_exports(mount.project)]
    jobs = [_job(mount, BUILD_JOB, assets, "Brings one dataset up to date.")]
    if partition_keys(mount.project.mixtures):
        mixtures = mixtures_asset(mount)
        assets.append(mixtures)
        jobs.append(_job(mount, MIXTURE_JOB, [mixtures], "Publishes one mixture."))
    resources = {
        mount.resource_key: BuildsResource(mount=mount, watcher=watcher),
        "io_manager": dg.mem_io_manager,  # every job needs one, though ours store nothing in it
    }
    return dg.Definitions(assets=[*assets, *mount.upstream_specs], jobs=jobs, resources=resources)


def force_config(mount: Mount, force: bool) -> dict[str, Any]:
    """Returns the Dagster run config that sets `force` on every asset of the build job."""
    assets = [asset for asset, stage in STAGES.items() if stage.can_force]
    assets += [EXPORTERS[kind].asset for kind in wanted_exports(mount.project)]
    return {"ops": {mount.name(asset): {"config": {"force": force}} for asset in assets}}


def _job(mount: Mount, name: str, assets: Sequence[dg.AssetsDefinition], description: str) -> Any:
    """Defines a Dagster job that materializes these assets in one process.

    The return type is `Any` because Dagster's class for such a job is not public.
    """
    return dg.define_asset_job(
        mount.name(name),
        list(assets),
        description=description,
        run_tags=mount.run_tags,
        # The steps share a lock and a pool of workers; the parallelism is inside them.
        executor_def=dg.in_process_executor,
    )
