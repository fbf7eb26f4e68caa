"""The four assets. Each calls one stage and reports what it found."""

from typing import Any

import dagster as dg

from robodata_pipeline.defs import metadata
from robodata_pipeline.defs.resources import Builds
from robodata_pipeline.manifest import FORMAT_VERSION
from robodata_pipeline.stages.plan import FINDINGS_VERSION, REELS_VERSION, STEPS_VERSION
from robodata_pipeline.stages.shards import SHARDS_VERSION
from robodata_pipeline.stages.stats import STATS_VERSION

Shared = dg.ResourceParam[Builds]
Result = dg.MaterializeResult[Any]


def make_assets(datasets: dg.StaticPartitionsDefinition) -> list[dg.AssetsDefinition]:
    @dg.asset(
        partitions_def=datasets,
        group_name="training_data",
        kinds={"python", "parquet"},
        code_version=f"{STEPS_VERSION}.{REELS_VERSION}.{FINDINGS_VERSION}",
    )
    def raw_episodes(context: dg.AssetExecutionContext, builds: Shared) -> Result:
        """Every episode, checked and cached: its arrays, instructions and frames as JPEG."""
        with builds.of(context) as build:
            catalog = build.episodes()
        return _result(catalog.key, metadata.of_episodes(catalog))

    @dg.asset(
        partitions_def=datasets,
        group_name="training_data",
        kinds={"numpy"},
        deps=[raw_episodes],
        code_version=str(STATS_VERSION),
    )
    def norm_stats(context: dg.AssetExecutionContext, builds: Shared) -> Result:
        """Exact statistics of the training episodes, and the normalisation to apply."""
        with builds.of(context) as build:
            stats = build.stats()
        return _result(stats.key, metadata.of_stats(stats))

    @dg.asset(
        partitions_def=datasets,
        group_name="training_data",
        kinds={"webdataset"},
        deps=[raw_episodes, norm_stats],
        code_version=str(SHARDS_VERSION),
    )
    def wds_shards(context: dg.AssetExecutionContext, builds: Shared) -> Result:
        """Shuffled WebDataset tars of self-contained samples, in a version folder."""
        with builds.of(context) as build:
            packed = build.shards()
        return _result(packed.manifest.version, metadata.of_shards(packed))

    @dg.asset(
        partitions_def=datasets,
        group_name="training_data",
        kinds={"json"},
        deps=[wds_shards],
        code_version=str(FORMAT_VERSION),
    )
    def manifest(context: dg.AssetExecutionContext, builds: Shared) -> Result:
        """The manifest.json that training reads. Replacing it publishes a version."""
        with builds.of(context) as build:
            outcome = builds.watcher.outcomes[context.partition_key] = build.publish()
        return _result(outcome.packed.manifest.version, metadata.of_outcome(outcome))

    return [raw_episodes, norm_stats, wds_shards, manifest]


def _result(version: str, facts: dict[str, Any]) -> Result:
    return dg.MaterializeResult(data_version=dg.DataVersion(version), metadata=facts)
