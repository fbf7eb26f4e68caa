"""Gathers what the UI shows of a dataset into one page."""

from collections.abc import Sequence

from robodata_pipeline.ingest.catalog import Catalog, count_steps
from robodata_pipeline.review import tables
from robodata_pipeline.review.charts import dimension_histograms, length_histogram
from robodata_pipeline.review.checks import run_checks
from robodata_pipeline.review.health import Health
from robodata_pipeline.review.page import render_report
from robodata_pipeline.review.sheets import Sheet
from robodata_pipeline.stats.stage import Statistics


def report_page(
    name: str, catalog: Catalog, stats: Statistics, health: Health, sheets: Sequence[Sheet]
) -> str:
    source, measured = catalog.source, stats.measured
    return render_report(
        name=name,
        counts={
            "format": source.format,
            "episodes": f"{len(catalog.episodes):,}",
            "for validation": f"{len(catalog.validation):,}",
            "failed, left out": f"{len(catalog.failed):,}",
            **({"dropped by transforms": f"{len(catalog.dropped):,}"} if catalog.dropped else {}),
            "steps": f"{count_steps(catalog.episodes):,}",
            "instructions": f"{sum(map(bool, catalog.tasks.values())):,}",
            "state": catalog.widths[0],
            "action": catalog.widths[1],
            "normalisation": stats.normalization.method,
        },
        checks={
            **{check.title: found for check, found in run_checks(catalog, health, stats).items()},
            "Other warnings": catalog.warnings + stats.other_warnings,
        },
        sheets=sheets,
        stats_columns=tables.DIMENSION_COLUMNS,
        stats=tables.by_dimension(measured.table, source),
        histograms={name: dimension_histograms(measured, name, source) for name in measured.motion},
        lengths=length_histogram([accepted.info.steps for accepted in catalog.episodes]),
        gap_columns=tables.GAP_COLUMNS,
        gaps=tables.of_gaps(stats.gaps),
    )
