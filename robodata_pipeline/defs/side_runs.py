"""Starts short runs from within a step, only to record what the step's own run cannot.

Dagster ties a check's result to a materialization only in a step that declares both, and a step
cannot add to what its run was launched with.
"""

import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from robodata_pipeline.defs.checks import check_specs
from robodata_pipeline.defs.liveness import alive
from robodata_pipeline.defs.mount import PARTITION_TAG, Mount
from robodata_pipeline.defs.stages import STAGES, Report, Result, stage_spec
from robodata_pipeline.pipeline.build import Build

# The tags in which Dagster keeps a materialization's version, and the inputs that it was made from.
_VERSION_TAG = "dagster/data_version"
_INPUT_TAG = "dagster/input_event_pointer"
# Keeps a run off the terminal. Everything still reaches its log in the UI.
QUIET: dict[str, Any] = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def update_upstream(
    context: dg.AssetExecutionContext,
    mount: Mount,
    dataset: str,
    build: Build,
    assets: Sequence[str],
) -> dict[str, str]:
    """Runs the build stages that a Dagster step depends on, and reports changed ones to Dagster.

    Returns tags that link the step's result to the new materializations. Without the tags, the UI
    would show the step as out of date with the stages that it has just run.
    """
    reports: dict[str, Report] = {}
    try:
        for asset in assets:
            report = STAGES[asset].run(build, False)
            shown = _shown_version(context.instance, mount.key(asset), dataset)
            if reports or report.did_work or report.version != shown:
                reports[asset] = report
    finally:  # if a stage fails, those before it have still done their work
        if reports:
            _report(context, mount, dataset, reports)
    if not reports:
        return {}
    parent = mount.key(assets[-1])
    (latest,) = context.instance.fetch_materializations(parent, limit=1).records
    return {f"{_INPUT_TAG}/{parent.to_user_string()}": str(latest.storage_id)}


def skip_checks(context: dg.AssetExecutionContext, mount: Mount, assets: Collection[str]) -> None:
    """Marks the Dagster asset checks that a run planned for these assets as skipped.

    Otherwise, if the run fails, Dagster shows each check that never ran as failed for all datasets.
    """
    events = context.instance.all_logs(
        context.run.run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION_PLANNED
    )
    planned = {
        event.get_dagster_event().asset_check_planned_data.asset_check_key for event in events
    }
    specs = [spec for spec in check_specs(mount, *assets) if spec.key in planned]
    if not specs:
        return

    @dg.multi_asset_check(specs=specs, can_subset=True)
    def skipped_checks() -> Iterator[dg.AssetCheckResult]:
        yield from ()

    _run(context, mount, context.partition_key, "mark_checks_skipped", skipped_checks)


def _shown_version(instance: dg.DagsterInstance, key: dg.AssetKey, dataset: str) -> str | None:
    """Returns the data version that the Dagster UI shows for one dataset's asset, if any."""
    wanted = dg.AssetRecordsFilter(key, asset_partitions=[dataset])
    for record in instance.fetch_materializations(wanted, limit=1).records:
        if record.asset_materialization and record.asset_materialization.tags:
            return record.asset_materialization.tags.get(_VERSION_TAG)
    return None


def _report(
    context: dg.AssetExecutionContext, mount: Mount, dataset: str, reports: Mapping[str, Report]
) -> None:
    """Records finished build stages as Dagster materializations and checks, in a separate run."""

    @dg.multi_asset(
        specs=[stage_spec(mount, asset) for asset in reports],
        check_specs=check_specs(mount, *reports),
    )
    def upstream_work() -> Iterator[Result]:
        for asset, report in reports.items():
            yield report.as_result(mount.key(asset))

    run_id = _run(context, mount, dataset, "report_upstream_work", upstream_work)
    context.log.info(f"{dataset}: brought {', '.join(reports)} up to date; see run {run_id[:8]}")


def _run(
    context: dg.AssetExecutionContext,
    mount: Mount,
    dataset: str,
    job: str,
    step: dg.AssetsDefinition,
) -> str:
    """Runs one asset as a Dagster job of its own in this process, and returns the run's id."""
    name, run_id = mount.name(job), str(uuid.uuid4())
    everything = dg.AssetSelection.all() | dg.AssetSelection.all_asset_checks()
    definitions = dg.Definitions(
        assets=[step, *mount.upstream_specs],
        jobs=[dg.define_asset_job(name, everything)],
        resources={"io_manager": dg.mem_io_manager},
    )
    tags = {PARTITION_TAG: dataset, "robodata/for_run": context.run.run_id}
    with alive(mount.project, run_id):
        definitions.resolve_job_def(name).execute_in_process(
            QUIET, context.instance, run_id=run_id, tags=tags
        )
    return run_id
