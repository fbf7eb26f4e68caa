"""Statistics as rows of text, for the terminal, the UI and the report."""

from collections.abc import Sequence

from robodata_pipeline.core.source import SourceIndex, StatsTable
from robodata_pipeline.format.manifest import ACTION_DELTA, STATE
from robodata_pipeline.stats.audit import Gap

DIMENSION_COLUMNS = ("dimension", "mean", "std", "min", "q01", "q50", "q99", "max")
GAP_COLUMNS = ("feature", "statistic", "dimension", "shipped", "true", "off by (std)")


def dimension_labels(feature: str, width: int, source: SourceIndex) -> list[str]:
    names = (source.state if feature == STATE else source.action).names_for(width) or [""] * width
    return [f"{index} {name}".rstrip() for index, name in enumerate(names)]


def by_dimension(table: StatsTable, source: SourceIndex) -> dict[str, list[list[str]]]:
    """Rows of DIMENSION_COLUMNS, by feature."""
    return {
        feature: [
            [label, *(f"{stats[name][index]:.4g}" for name in DIMENSION_COLUMNS[1:])]
            for index, label in enumerate(dimension_labels(feature, len(stats["mean"]), source))
        ]
        for feature, stats in table.items()
        if feature != ACTION_DELTA
    }


def of_gaps(gaps: Sequence[Gap]) -> list[list[str]]:
    return [
        [
            g.feature,
            g.statistic,
            str(g.dimension),
            f"{g.shipped:.4g}",
            f"{g.true:.4g}",
            f"{g.stds:.2f}",
        ]
        for g in gaps
    ]
