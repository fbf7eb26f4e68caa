"""Defines an asset for each kind of export."""

from collections.abc import Iterator

import dagster as dg

from robodata_pipeline.config.project import Project
from robodata_pipeline.config.registries import EXPORTERS
from robodata_pipeline.core.versions import EXPORTS_VERSION
from robodata_pipeline.defs import metadata
from robodata_pipeline.defs.mount import Mount
from robodata_pipeline.defs.resources import builds_of
from robodata_pipeline.defs.stages import ForceConfig, Report, Result
from robodata_pipeline.exports.base import Exporter
from robodata_pipeline.pipeline.build import Build

_PARENT = "raw_episodes"


def datasets_wanting(project: Project, kind: str) -> list[str]:
    return [name for name, config in project.sound_datasets().items() if kind in config.exports]


def wanted_exports(project: Project) -> list[str]:
    """Lists the export formats that some dataset asks for. Only those get a Dagster asset."""
    return [kind for kind in EXPORTERS if datasets_wanting(project, kind)]


def export_asset(mount: Mount, kind: str) -> dg.AssetsDefinition:
    """Defines the Dagster asset that writes one kind of export, such as LeRobot.

    Its job needs a partition for every dataset. Those that do not ask for the export are skipped.
    """
    export: type[Exporter] = EXPORTERS[kind]
    wanting = datasets_wanting(mount.project, kind)

    @dg.asset(
        key=mount.key(export.asset),
        description=f"{export.description}, for the datasets that ask for it under `exports`.",
        partitions_def=mount.datasets,
        group_name=mount.group,
        kinds={export.tool},
        op_tags={"dagster/priority": -1},  # hours of embedding should not hold up the shards
        deps=[mount.key(_PARENT)],
        code_version=str(EXPORTS_VERSION),
        required_resource_keys={mount.resource_key},
        output_required=False,
    )
    def asset(context: dg.AssetExecutionContext, config: ForceConfig) -> Iterator[Result]:
        def run(build: Build) -> Report:
            exported = build.export(kind, config.force)
            return Report(exported.key, metadata.of_export(exported), for_terminal=exported)

        if context.partition_key in wanting:
            yield builds_of(context, mount).materialize(context, export.asset, [_PARENT], run)

    return asset


def only_where_wanted(mount: Mount, kind: str, asset: dg.AssetsDefinition) -> dg.AssetsDefinition:
    """Narrows an export asset's Dagster partitions to the datasets that ask for that export.

    Otherwise a backfill would report the other datasets as failed, since they produce nothing.
    """
    wanting = datasets_wanting(mount.project, kind)
    same_name = dg.StaticPartitionMapping({name: name for name in wanting})
    return asset.map_asset_specs(
        lambda spec: spec.replace_attributes(
            partitions_def=dg.StaticPartitionsDefinition(wanting),
            deps=[dg.AssetDep(mount.key(_PARENT), partition_mapping=same_name)],
        )
    )
