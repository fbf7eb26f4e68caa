"""Lists the four stages of a dataset's build: how to run each, and what Dagster is told of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import dagster as dg
from pydantic import Field

from robodata_pipeline.core import versions
from robodata_pipeline.defs import metadata
from robodata_pipeline.defs.checks import check_results
from robodata_pipeline.defs.mount import Mount
from robodata_pipeline.format.manifest import FORMAT_VERSION
from robodata_pipeline.pipeline.build import Build
from robodata_pipeline.review.checks import Findings, run_checks

if TYPE_CHECKING:
    Result = dg.MaterializeResult[Any]
else:  # Dagster refuses the subscripted type on an asset with checks
    Result = dg.MaterializeResult


class ForceConfig(dg.Config):
    force: bool = Field(False, description="Do all of this asset's work again, reusing nothing.")


@dataclass(frozen=True)
class Report:
    """The result of one stage of a dataset's build, as Dagster and the terminal are to show it."""

    version: str
    facts: dict[str, Any]
    findings: Findings = field(default_factory=dict)
    for_terminal: object = None  # what `robodata build` sums up at the end

    @property
    def did_work(self) -> bool:
        return bool(self.facts["work"] != "reused")

    def as_result(self, key: dg.AssetKey, tags: Mapping[str, str] | None = None) -> Result:
        """Converts a stage's result to a Dagster materialization that calls no IO manager."""
        return dg.MaterializeResult(
            asset_key=key,
            data_version=dg.DataVersion(self.version),
            metadata=metadata.encodable(self.facts),
            check_results=check_results(key, self.findings),
            tags=tags,
        )


@dataclass(frozen=True)
class Stage:
    """One stage of a dataset's build: its Dagster asset's description, and the function to run."""

    description: str
    kinds: set[str]
    code_version: str
    run: Callable[[Build, bool], Report]  # the flag is `force`
    can_force: bool = True


def _episodes(build: Build, force: bool) -> Report:
    catalog = build.episodes(force)
    review = build.review()
    facts = metadata.of_episodes(catalog, review, build.contact_sheets())
    return Report(catalog.key, facts, run_checks(catalog, review), for_terminal=review)


def _stats(build: Build, force: bool) -> Report:
    stats = build.stats(force)
    return Report(stats.key, metadata.of_stats(stats, build.episodes().source), run_checks(stats))


def _shards(build: Build, force: bool) -> Report:
    packed = build.shards(force)
    return Report(packed.manifest.version, metadata.of_shards(packed), run_checks(packed))


def _manifest(build: Build, force: bool) -> Report:
    built = build.publish()
    return Report(built.packed.manifest.version, metadata.of_build(built), for_terminal=built)


# By asset name. Each depends on the one before it.
STAGES = {
    "raw_episodes": Stage(
        "Every episode, checked and cached: its arrays, instructions and any JPEGs.",
        {"python", "parquet"},
        f"{versions.STEPS_VERSION}.{versions.STREAMS_VERSION}.{versions.INFOS_VERSION}"
        f".{versions.TRANSFORMS_VERSION}",
        _episodes,
    ),
    "norm_stats": Stage(
        "Exact statistics of the training episodes, and the normalisation to apply.",
        {"numpy"},
        str(versions.STATS_VERSION),
        _stats,
    ),
    "wds_shards": Stage(
        "WebDataset tars in a version folder: shuffled JPEG samples, or episodes as video.",
        {"webdataset"},
        f"{versions.SHARDS_VERSION}.{versions.VIDEOS_VERSION}",
        _shards,
    ),
    "manifest": Stage(
        "The manifest.json that training reads. Replacing it publishes a version.",
        {"json"},
        str(FORMAT_VERSION),
        _manifest,
        can_force=False,
    ),
}


def stages_before(asset: str) -> list[str]:
    names = list(STAGES)
    return names[: names.index(asset)]


def stage_spec(mount: Mount, asset: str) -> dg.AssetSpec:
    stage, before = STAGES[asset], stages_before(asset)
    return dg.AssetSpec(
        mount.key(asset),
        deps=[mount.key(before[-1])] if before else mount.upstream_deps,
        description=stage.description,
        kinds=stage.kinds,
        code_version=stage.code_version,
        group_name=mount.group,
        partitions_def=mount.datasets,
    )
