"""Puts the definitions of one project together."""

from dataclasses import replace
from typing import Any

import dagster as dg

from robodata_pipeline.config.project import Project
from robodata_pipeline.defs.assets import dataset_assets, with_exports_narrowed
from robodata_pipeline.defs.liveness import crash_sensor
from robodata_pipeline.defs.mistakes import mistake_definitions
from robodata_pipeline.defs.mixtures import mixtures_asset
from robodata_pipeline.defs.mount import BUILD_JOB, MIXTURE_JOB, Mount
from robodata_pipeline.defs.schedules import dataset_schedules, with_cron_checked
from robodata_pipeline.defs.sensors import watch_sensor
from robodata_pipeline.defs.steps import Watcher


def standalone_definitions(project: Project) -> dg.Definitions:
    """Returns a project's Dagster definitions with an executor, for a code location of its own."""
    return dg.Definitions.merge(
        make_definitions(Mount(project, standalone=True)),
        dg.Definitions(executor=dg.in_process_executor),
    )


def make_definitions(mount: Mount) -> dg.Definitions:
    """Returns a project's Dagster definitions without executor or IO manager, so they can merge."""
    mount = replace(mount, project=with_cron_checked(mount.project))
    inner = make_jobs(mount, Watcher())
    # Resolved here, so that the jobs keep their own view of the exports' partitions.
    jobs = [inner.resolve_job_def(job.name) for job in inner.jobs or ()]
    assets = [asset for asset in inner.assets or () if isinstance(asset, dg.AssetsDefinition)]
    definitions = dg.Definitions(
        assets=[with_exports_narrowed(mount, asset) for asset in assets],
        jobs=jobs,
        schedules=dataset_schedules(mount),
        sensors=[watch_sensor(mount, jobs), crash_sensor(mount)],
    )
    return dg.Definitions.merge(definitions, mistake_definitions(mount))


def make_jobs(mount: Mount, watcher: Watcher) -> dg.Definitions:
    """Returns a project's Dagster jobs and assets, but no sensor or schedule."""
    assets = [dataset_assets(mount, watcher)]
    jobs = [_job(mount, BUILD_JOB, assets[0], "Brings one dataset up to date.")]
    if mount.mixtures.get_partition_keys():
        build_job = mount.name(BUILD_JOB)
        assets.append(mixtures_asset(mount, watcher, lambda: inner.resolve_job_def(build_job)))
        jobs.append(_job(mount, MIXTURE_JOB, assets[1], "Publishes one mixture."))
    resources = {"io_manager": dg.mem_io_manager}  # every job needs one, though ours store nothing
    # Without these, Dagster would confuse an upstream asset named `manifest` with our own.
    upstream = [dg.AssetSpec(dep.asset_key) for dep in mount.upstream_deps]
    inner = dg.Definitions(assets=[*assets, *upstream], jobs=jobs, resources=resources)
    return inner


def _job(mount: Mount, name: str, assets: dg.AssetsDefinition, description: str) -> Any:
    """Defines a Dagster job that materializes these assets, without a further process.

    The return type is `Any` because Dagster's class for such a job is not public.
    """
    return dg.define_asset_job(
        mount.name(name),
        [assets],
        description=description,
        run_tags=mount.run_tags,
        executor_def=dg.in_process_executor,
    )
