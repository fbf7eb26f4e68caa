"""The asset whose partitions are the mixtures of datasets.yaml."""

import dagster as dg

from robodata_pipeline.config.project import Project
from robodata_pipeline.core.errors import about
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.defs import metadata
from robodata_pipeline.defs.assets import GROUP, Result, Shared, result
from robodata_pipeline.defs.resources import LoggedProgress, failing_readably
from robodata_pipeline.format.manifest import FORMAT_VERSION
from robodata_pipeline.pipeline.build import open_build
from robodata_pipeline.pipeline.mixtures import publish_mixture
from robodata_pipeline.pipeline.status import dataset_status


def mixtures_asset(project: Project, names: list[str]) -> dg.AssetsDefinition:
    mixtures_of: dict[str, list[str]] = {}
    for name in names:
        for member in project.members_of(name):
            mixtures_of.setdefault(member, []).append(name)

    @dg.asset(
        partitions_def=dg.StaticPartitionsDefinition(names),
        group_name=GROUP,
        kinds={"json"},
        deps=[dg.AssetDep("manifest", partition_mapping=dg.StaticPartitionMapping(mixtures_of))],
        code_version=str(FORMAT_VERSION),
    )
    def mixtures(context: dg.AssetExecutionContext, builds: Shared) -> Result:
        """A small file that pins some datasets' versions and weights, for the loader."""
        name, progress = context.partition_key, LoggedProgress(context.log, builds.watcher.progress)
        with failing_readably(name):
            with about(name):
                for member in project.mixture(name):
                    if dataset_status(project, member).state != "current":
                        with open_build(project, member, progress) as build:
                            build.publish()
            mixed = publish_mixture(project, name, progress)
        builds.watcher.results.append(mixed)
        return result(key_of(mixed.mixture.model_dump()), metadata.of_mixture(mixed))

    return mixtures
