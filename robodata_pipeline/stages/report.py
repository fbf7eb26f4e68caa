"""Gathers what the UI shows of a dataset into one page."""

from robodata_pipeline.preview.charts import dimension_histograms, length_histogram
from robodata_pipeline.preview.page import render_report
from robodata_pipeline.stages.build import Build
from robodata_pipeline.stages.episodes import count_steps
from robodata_pipeline.stats import tables


def report_page(build: Build) -> str:
    catalog, stats, health = build.episodes(), build.stats(), build.health()
    source, measured = catalog.source, stats.measured
    return render_report(
        name=build.context.name,
        counts={
            "format": source.format,
            "episodes": f"{len(catalog.episodes):,}",
            "for validation": f"{len(catalog.validation):,}",
            "failed, left out": f"{len(catalog.failed):,}",
            "steps": f"{count_steps(catalog.episodes):,}",
            "instructions": f"{sum(map(bool, catalog.tasks.values())):,}",
            "state": catalog.widths[0],
            "action": catalog.widths[1],
            "normalisation": stats.normalization.method,
        },
        checks={
            "Bad episodes": catalog.skipped_lines(),
            "Suspicious dimensions": stats.odd_dimensions,
            "Black or frozen cameras": health.dead_cameras,
            "Duplicate episodes": health.duplicates,
            "Other warnings": catalog.warnings + stats.other_warnings,
        },
        sheets=build.contact_sheets(),
        stats_columns=tables.DIMENSION_COLUMNS,
        stats=tables.by_dimension(measured.table, source),
        histograms={name: dimension_histograms(measured, name, source) for name in measured.motion},
        lengths=length_histogram([accepted.finding.steps for accepted in catalog.episodes]),
        gap_columns=tables.GAP_COLUMNS,
        gaps=tables.of_gaps(stats.gaps),
    )
