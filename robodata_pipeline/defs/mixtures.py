"""Defines the asset whose partitions are the mixtures of datasets.yaml."""

from collections.abc import Callable, Iterator
from typing import Any

import dagster as dg

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.defs import metadata
from robodata_pipeline.defs.mount import INPUTS_TAG, MIXTURE_JOB, REPORT_TAG, Mount
from robodata_pipeline.defs.steps import QUIET, Watcher, raise_failure, running
from robodata_pipeline.format.manifest import FORMAT_VERSION
from robodata_pipeline.pipeline.mixtures import publish_mixture
from robodata_pipeline.pipeline.status import Status, dataset_status, mixture_status


def mixtures_asset(
    mount: Mount, watcher: Watcher, build_job: Callable[[], dg.JobDefinition]
) -> dg.AssetsDefinition:
    """Defines the Dagster asset that publishes a mixture, after building its outdated datasets."""
    project, status_asset = mount.project, mount.status_assets[MIXTURE_JOB]
    mixtures_of: dict[str, list[str]] = {}
    for name in mount.mixtures.get_partition_keys():
        for member in project.members_of(name):
            mixtures_of.setdefault(member, []).append(name)
    members = dg.StaticPartitionMapping(mixtures_of)

    def build_members(context: dg.AssetExecutionContext) -> None:
        # A step can report only its own partition, so each dataset gets an ordinary run.
        outdated = [
            member
            for member in project.members_of(context.partition_key)
            if dataset_status(project, member).state != "current"
        ]
        for member in outdated:
            context.log.info(f"{member} is out of date. Building it first, in a run of its own.")
            result = build_job().execute_in_process(
                QUIET, context.instance, member, raise_on_error=False
            )
            raise_failure(result, member)
        if outdated:
            # Dagster notes the versions of a step's inputs as it starts.
            raise dg.RetryRequested(max_retries=1)

    @dg.asset(
        key=status_asset.key,
        partitions_def=mount.mixtures,
        group_name=mount.group,
        kinds={"json"},
        deps=[dg.AssetDep(mount.key("manifest"), partition_mapping=members)],
        code_version=str(FORMAT_VERSION),
        check_specs=[status_asset.check_spec],
        output_required=False,
    )
    def mixtures(context: dg.AssetExecutionContext) -> Iterator[Any]:
        """A small file that names some datasets' versions and weights, for the loader."""
        name = context.partition_key
        with running(context, mount, watcher) as progress:
            try:
                if REPORT_TAG in context.run.tags:
                    if (status := mixture_status(project, name)).state != "current":
                        yield from status_asset.report(context.instance, status)
                        return
                # The sensor's runs build no dataset, which may be unwatched or still being copied.
                elif INPUTS_TAG not in context.run.tags and context.retry_number == 0:
                    build_members(context)
                mixed = publish_mixture(project, name, progress)
            except RobodataError:
                yield from status_asset.report(context.instance, mixture_status(project, name))
                raise
        watcher.results.append(mixed)
        yield dg.MaterializeResult(
            metadata=metadata.encodable(metadata.of_mixture(mixed)),
            data_version=dg.DataVersion(key_of(mixed.mixture.model_dump())),
        )
        yield from status_asset.report(context.instance, Status(name, "current"))

    return mixtures
