"""Gathers what the UI shows of a dataset into one page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from robodata_pipeline.ingest.catalog import Catalog, count_steps
from robodata_pipeline.review import tables
from robodata_pipeline.review.charts import dimension_histograms, length_histogram
from robodata_pipeline.review.checks import run_checks
from robodata_pipeline.review.episodes import Review
from robodata_pipeline.review.page import render_report
from robodata_pipeline.review.previews import Preview
from robodata_pipeline.review.rows import worst_first
from robodata_pipeline.review.sheets import Sheet
from robodata_pipeline.stats.audit import Gap, gap_warnings
from robodata_pipeline.stats.stage import Statistics

MOST_LISTED = 1000  # a browser is slow to lay out more


def report_page(
    review: Review,
    catalog: Catalog,
    stats: Statistics,
    gaps: Sequence[Gap],
    sheets: Sequence[Sheet],
    previews: Sequence[Preview],
) -> str:
    """Returns the HTML report of a dataset: its counts, checks, pictures and statistics."""
    source, measured = catalog.source, stats.measured
    instructions = {
        text for accepted in catalog.episodes for text in accepted.texts.values() if text
    }
    checks = {check.title: found for check, found in run_checks(catalog, review, stats).items()}
    others = catalog.warnings + stats.other_warnings + ([] if stats.gaps else gap_warnings(gaps))
    return _page(
        review,
        counts={
            "format": source.format,
            "episodes": f"{len(catalog.episodes):,}",
            "flagged": f"{len(review.flagged):,}",
            "for validation": f"{len(catalog.validation):,}",
            **_left_out(review),
            "steps": f"{count_steps(catalog.episodes):,}",
            "instructions": f"{len(instructions):,}",
            "state": catalog.widths[0],
            "action": catalog.widths[1],
            "normalisation": stats.normalization.method,
        },
        checks=checks | {"Other warnings": Counter(others)},
        previews=previews,
        sheets=sheets,
        stats=tables.by_dimension(measured.table, source),
        histograms={name: dimension_histograms(measured, name, source) for name in measured.motion},
        lengths=length_histogram([accepted.info.steps for accepted in catalog.episodes]),
        gaps=tables.of_gaps(gaps),
    )


def empty_report_page(review: Review, format: str) -> str:
    """Returns the HTML report of a dataset of which no episode is left to pack."""
    bad = Counter(f"{row.label}: {row.reason}" for row in review.rows if row.status == "bad")
    counts = {"format": format, "episodes": 0, **_left_out(review)}
    nothing = dict.fromkeys(("previews", "sheets", "lengths", "gaps"), ())
    return _page(review, counts=counts, checks={"Bad episodes": bad}, stats={}, **nothing)


def _left_out(review: Review) -> Mapping[str, str]:
    return {status: f"{count:,}" for status, count in review.left_out.items()}


def _page(review: Review, **values: Any) -> str:
    return render_report(
        name=review.name,
        review=review,
        episodes=tables.of_episodes(worst_first(review.rows, MOST_LISTED)),
        most=MOST_LISTED,
        stats_columns=tables.DIMENSION_COLUMNS,
        gap_columns=tables.GAP_COLUMNS,
        **values,
    )
