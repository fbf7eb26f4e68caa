"""The asset checks. They only warn: what must not be packed, the stages refuse themselves."""

import warnings
from collections.abc import Sequence

import dagster as dg

from robodata_pipeline.defs.metadata import as_lines

_CHECKS = {
    "raw_episodes": {
        "no_bad_episodes": "No episode was skipped as bad.",
        "cameras_are_live": "No camera is black or frozen throughout an episode.",
        "no_duplicate_episodes": "No two episodes have the same states and actions.",
    },
    "norm_stats": {
        "no_suspicious_dimensions": "No dimension is constant, seldom moves, or wraps around.",
    },
    "wds_shards": {
        "shards_were_intact": "Every file had its size, and its checksum if it was touched since "
        "it was written. Those that did not have been replaced.",
    },
}


def specs_of(asset: str, datasets: dg.StaticPartitionsDefinition) -> list[dg.AssetCheckSpec]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)  # of checks by partition
        return [
            dg.AssetCheckSpec(name, asset=asset, description=text, partitions_def=datasets)
            for name, text in _CHECKS[asset].items()
        ]


def results(**findings: Sequence[str]) -> list[dg.AssetCheckResult]:
    return [
        dg.AssetCheckResult(
            check_name=name,
            passed=not found,
            severity=dg.AssetCheckSeverity.WARN,
            metadata={"count": len(found)} | ({"findings": as_lines(found)} if found else {}),
        )
        for name, found in findings.items()
    ]
