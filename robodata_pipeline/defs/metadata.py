"""What the UI shows of each asset. A dataset's own text goes only where it is shown as text."""

from typing import Any

import dagster as dg

from robodata_pipeline.stages import summary
from robodata_pipeline.stages.build import Outcome
from robodata_pipeline.stages.episodes import Catalog, count_steps
from robodata_pipeline.stages.shards import Packed
from robodata_pipeline.stages.stats import Statistics

MOST_LISTED = 100


def of_episodes(catalog: Catalog) -> dict[str, Any]:
    source = catalog.source
    facts = {
        "work": summary.episodes_work(catalog),
        "source": dg.MetadataValue.path(source.root),
        "format": source.format,
        "episodes": len(catalog.episodes),
        "steps": count_steps(catalog.episodes),
        "decoded_episodes": catalog.decoded,
        "skipped_episodes": len(catalog.skipped),
        "cameras": [source.cameras[index].key for index in catalog.cameras],
    }
    if catalog.skipped:
        facts["skipped"] = [skipped.model_dump() for skipped in catalog.skipped[:MOST_LISTED]]
    return facts


def of_stats(stats: Statistics) -> dict[str, Any]:
    normalization = stats.normalization
    return {
        "work": summary.stats_work(stats),
        "method": normalization.method,
        "stats_from": normalization.stats,
        "constant_state_dimensions": normalization.state.scale.count(0),
        "constant_action_dimensions": normalization.action.scale.count(0),
    }


def of_shards(packed: Packed) -> dict[str, Any]:
    manifest = packed.manifest
    return {
        "work": summary.shards_work(packed),
        "folder": dg.MetadataValue.path(str(packed.folder)),
        "shards": len(manifest.shard_info),
        "written_shards": packed.written,
        "samples": manifest.samples,
        "validation_samples": manifest.validation.samples,
        "bytes": sum(info.size for info in manifest.shard_info.values()),
    }


def of_outcome(outcome: Outcome) -> dict[str, Any]:
    manifest = outcome.packed.manifest
    facts: dict[str, Any] = {
        "work": "published" if outcome.is_new else "reused",
        "path": dg.MetadataValue.path(str(outcome.manifest_file)),
        "version": manifest.version,
        "samples": manifest.samples,
    }
    if manifest.warnings:
        facts["warnings"] = manifest.warnings[:MOST_LISTED]
    return facts
