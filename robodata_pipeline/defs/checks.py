"""Turns the checks of review/checks.py into Dagster's asset checks."""

import warnings
from collections.abc import Container, Iterator

import dagster as dg

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.defs.metadata import literal, of_findings
from robodata_pipeline.defs.mount import Mount
from robodata_pipeline.defs.stages import Report
from robodata_pipeline.review.checks import CHECKS


def check_specs(mount: Mount) -> list[dg.AssetCheckSpec]:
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
        ]


def check_results(key: dg.AssetKey, report: Report) -> Iterator[dg.AssetCheckResult]:
    for check, found in report.findings.items():
        yield dg.AssetCheckResult(
            asset_key=key,
            check_name=check.name,
            passed=not found,
            description=found.note,
            severity=dg.AssetCheckSeverity.WARN,
            metadata={"count": found.total()} | of_findings([*found], report.links),
        )


def unchecked(
    mount: Mount, done: Container[str], error: Exception
) -> Iterator[dg.AssetCheckResult]:
    """Fails the Dagster checks of the stages that a failed build did not finish, giving the cause.

    They would otherwise keep the results of an earlier build.
    """
    cause = f": {literal(str(error))}" if isinstance(error, RobodataError) else "."
    for check in CHECKS:
        if check.asset not in done:
            yield dg.AssetCheckResult(
                asset_key=mount.key(check.asset),
                check_name=check.name,
                passed=False,
                description=f"Not checked, since the build failed{cause}",
            )
