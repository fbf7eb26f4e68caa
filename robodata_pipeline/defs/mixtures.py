"""Defines the asset whose partitions are the mixtures of datasets.yaml."""

import dagster as dg

from robodata_pipeline.core.errors import about
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.defs import metadata
from robodata_pipeline.defs.mount import Mount, partition_keys
from robodata_pipeline.defs.progress import LoggedProgress
from robodata_pipeline.defs.resources import builds_of, failing_readably
from robodata_pipeline.defs.side_runs import update_upstream
from robodata_pipeline.defs.stages import STAGES, Report, Result
from robodata_pipeline.format.manifest import FORMAT_VERSION
from robodata_pipeline.pipeline.build import open_build
from robodata_pipeline.pipeline.mixtures import publish_mixture
from robodata_pipeline.pipeline.status import dataset_status


def mixtures_asset(mount: Mount) -> dg.AssetsDefinition:
    project, names = mount.project, partition_keys(mount.project.mixtures)
    mixtures_of: dict[str, list[str]] = {}
    for name in names:
        for member in project.members_of(name):
            mixtures_of.setdefault(member, []).append(name)
    members = dg.StaticPartitionMapping(mixtures_of)

    @dg.asset(
        key=mount.key("mixtures"),
        partitions_def=dg.StaticPartitionsDefinition(names),
        group_name=mount.group,
        kinds={"json"},
        deps=[dg.AssetDep(mount.key("manifest"), partition_mapping=members)],
        code_version=str(FORMAT_VERSION),
        required_resource_keys={mount.resource_key},
    )
    def mixtures(context: dg.AssetExecutionContext) -> Result:
        """A small file that names some datasets' versions and weights, for the loader."""
        name, watcher = context.partition_key, builds_of(context, mount).watcher
        progress = LoggedProgress(context.log, watcher.progress)
        tags: dict[str, str] = {}
        with failing_readably(name):
            with about(name):
                for member in project.mixture(name):
                    if dataset_status(project, member).state != "current":
                        with open_build(project, member, progress) as build:
                            tags |= update_upstream(context, mount, member, build, list(STAGES))
            mixed = publish_mixture(project, name, progress)
        watcher.results.append(mixed)
        report = Report(key_of(mixed.mixture.model_dump()), metadata.of_mixture(mixed))
        return report.as_result(context.asset_key, tags)

    return mixtures
