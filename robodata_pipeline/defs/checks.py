"""Turns the checks of review/checks.py into Dagster's asset checks."""

import warnings

import dagster as dg

from robodata_pipeline.defs.metadata import as_lines
from robodata_pipeline.defs.mount import Mount
from robodata_pipeline.review.checks import CHECKS, Findings


def check_specs(mount: Mount, *assets: str) -> list[dg.AssetCheckSpec]:
    with warnings.catch_warnings():
        # Without the partitions, one dataset's result would stand for all.
        warnings.filterwarnings("ignore", ".*partitions_def.*AssetCheckSpec", dg.PreviewWarning)
        return [
            dg.AssetCheckSpec(
                check.name,
                asset=mount.key(check.asset),
                description=check.description,
                partitions_def=mount.datasets,
            )
            for check in CHECKS
            if check.asset in assets
        ]


def check_results(key: dg.AssetKey, findings: Findings) -> list[dg.AssetCheckResult]:
    return [
        dg.AssetCheckResult(
            asset_key=key,
            check_name=check.name,
            passed=not found,
            description=found.note,
            severity=dg.AssetCheckSeverity.WARN,
            metadata={"count": found.total()} | ({"findings": as_lines([*found])} if found else {}),
        )
        for check, found in findings.items()
    ]
