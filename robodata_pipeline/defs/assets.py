"""The assets of a dataset. Each calls one stage and reports what it found."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import dagster as dg

from robodata_pipeline.core import versions
from robodata_pipeline.core.errors import readable
from robodata_pipeline.defs import checks, metadata
from robodata_pipeline.defs.resources import Builds
from robodata_pipeline.format.manifest import FORMAT_VERSION

Shared = dg.ResourceParam[Builds]
if TYPE_CHECKING:
    Result = dg.MaterializeResult[Any]
else:  # Dagster refuses the subscripted type on an asset with checks
    Result = dg.MaterializeResult

GROUP = "training_data"  # one for all: with several, the UI folds the graph away
EXPORT_ASSETS = {"tfrecord": "tfrecords", "processed_demos": "processed_demos"}
FORCEABLE_ASSETS = ("raw_episodes", "norm_stats", "wds_shards", *EXPORT_ASSETS.values())


def _force(what: str) -> dict[str, dg.Field]:
    return {"force": dg.Field(bool, default_value=False, description=f"{what}, reusing nothing.")}


def _is_forced(context: dg.AssetExecutionContext) -> bool:
    return bool(context.op_execution_context.op_config["force"])


def training_assets(datasets: dg.StaticPartitionsDefinition) -> list[dg.AssetsDefinition]:
    @dg.asset(
        partitions_def=datasets,
        group_name=GROUP,
        kinds={"python", "parquet"},
        code_version=f"{versions.STEPS_VERSION}.{versions.STREAMS_VERSION}.{versions.INFOS_VERSION}",
        config_schema=_force("Read and decode the source again"),
        check_specs=checks.specs_of("raw_episodes", datasets),
    )
    def raw_episodes(context: dg.AssetExecutionContext, builds: Shared) -> Result:
        """Every episode, checked and cached: its arrays, instructions and frames as JPEG."""
        with builds.of(context) as build:
            catalog = build.episodes(_is_forced(context))
            health, sheets = build.health(), build.contact_sheets()
        builds.watcher.results.append(health)
        found = checks.results(
            no_bad_episodes=catalog.skipped_lines(),
            cameras_are_live=health.dead_cameras,
            no_duplicate_episodes=health.duplicates,
        )
        return result(catalog.key, metadata.of_episodes(catalog, sheets), found)

    @dg.asset(
        partitions_def=datasets,
        group_name=GROUP,
        kinds={"numpy"},
        deps=[raw_episodes],
        code_version=str(versions.STATS_VERSION),
        config_schema=_force("Compute the statistics again"),
        check_specs=checks.specs_of("norm_stats", datasets),
    )
    def norm_stats(context: dg.AssetExecutionContext, builds: Shared) -> Result:
        """Exact statistics of the training episodes, and the normalisation to apply."""
        with builds.of(context) as build:
            stats, source = build.stats(_is_forced(context)), build.episodes().source
        found = checks.results(no_suspicious_dimensions=stats.odd_dimensions)
        return result(stats.key, metadata.of_stats(stats, source), found)

    @dg.asset(
        partitions_def=datasets,
        group_name=GROUP,
        kinds={"webdataset"},
        deps=[norm_stats],
        code_version=str(versions.SHARDS_VERSION),
        config_schema=_force("Write every shard again"),
        check_specs=checks.specs_of("wds_shards", datasets),
    )
    def wds_shards(context: dg.AssetExecutionContext, builds: Shared) -> Result:
        """Shuffled WebDataset tars of self-contained samples, in a version folder."""
        with builds.of(context) as build:
            packed = build.shards(_is_forced(context))
        found = checks.results(shards_were_intact=packed.damage_lines())
        return result(packed.manifest.version, metadata.of_shards(packed), found)

    @dg.asset(
        partitions_def=datasets,
        group_name=GROUP,
        kinds={"json"},
        deps=[wds_shards],
        code_version=str(FORMAT_VERSION),
    )
    def manifest(context: dg.AssetExecutionContext, builds: Shared) -> Result:
        """The manifest.json that training reads. Replacing it publishes a version."""
        with builds.of(context) as build:
            built = build.publish()
        builds.watcher.results.append(built)
        return result(built.packed.manifest.version, metadata.of_build(built))

    return [raw_episodes, norm_stats, wds_shards, manifest]


def export_assets(datasets: dg.StaticPartitionsDefinition) -> list[dg.AssetsDefinition]:
    def export(kind: str, tool: str, description: str) -> dg.AssetsDefinition:
        @dg.asset(
            name=EXPORT_ASSETS[kind],
            description=f"{description}, for the datasets that ask for it under `exports`.",
            partitions_def=datasets,
            group_name=GROUP,
            kinds={tool},
            op_tags={"dagster/priority": -1},  # hours of embedding should not hold up the shards
            deps=["raw_episodes"],
            code_version=str(versions.EXPORTS_VERSION),
            config_schema=_force("Write every file again"),
        )
        def asset(context: dg.AssetExecutionContext, builds: Shared) -> Result:
            with builds.of(context) as build:
                # Skipping the step instead would make a backfill end as failed.
                if kind not in build.context.config.exports:
                    return result("none", {"work": "not asked for"})
                exported = build.export(kind, _is_forced(context))
            builds.watcher.results.append(exported)
            return result(exported.key, metadata.of_export(exported))

        return asset

    return [
        export("tfrecord", "tensorflow", "A TFRecord file for each episode"),
        export("processed_demos", "pytorch", "Each episode's frames with their DINOv2 embeddings"),
    ]


def result(
    version: str, facts: dict[str, Any], found: Sequence[dg.AssetCheckResult] = ()
) -> Result:
    shown = {readable(label): metadata.encodable(fact) for label, fact in facts.items()}
    return dg.MaterializeResult(
        data_version=dg.DataVersion(version), metadata=shown, check_results=found
    )
