"""Lays out episodes and statistics as rows of text, for the terminal, the UI and the report."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from robodata_pipeline.core.arrays import StatsTable
from robodata_pipeline.core.columns import Tags
from robodata_pipeline.core.source import AGE_TAG, SourceIndex
from robodata_pipeline.format.manifest import ACTION_DELTA, STATE
from robodata_pipeline.review.rows import MEASURES, Row
from robodata_pipeline.stats.audit import Gap

DIMENSION_COLUMNS = ("dimension", "mean", "std", "min", "q01", "q50", "q99", "max")
GAP_COLUMNS = ("feature", "statistic", "dimension", "shipped", "true", "off by (std)")

_LONGEST_TAG = 30
_ALWAYS_SHOWN = "length", "idle_start", "idle_end", "pauses", "lag"
UNITS = {
    **dict.fromkeys([*_ALWAYS_SHOWN, "stuck"], "steps"),
    **dict.fromkeys(["black", "frozen", "blurred"], "frames"),
    "length_ratio": "times the median",
    "smoothness": "spectral arc length",
    "jerk": "times the usual",
    "jump": "share of the range",
    "duplicate_of": "episode",
}
_NEVER_SHOWN = ("smoothness_rank",)  # it is for `where`, and the table is wide enough


class TextTable(NamedTuple):
    """The headings and the cells of a table, as text."""

    columns: list[str]
    rows: list[list[str]]
    words: int  # how many columns hold words; the rest hold numbers


def of_episodes(rows: Sequence[Row]) -> TextTable:
    """Lays out episodes' review rows as a text table, omitting optional columns with no content."""
    columns = {"episode": [str(row.handle) for row in rows]}
    if any(row.name not in (row.label, row.handle) for row in rows):
        columns["name"] = [row.name for row in rows]
    if any(row.status != "train" for row in rows):
        columns["status"] = [row.status for row in rows]
    known = {*shared_tags(rows), *_tags_in_names(rows)}
    if any(tags := [tags_text(row.tags, without=known) for row in rows]):
        columns["tags"] = tags
    columns["flags"] = [", ".join(row.kinds) for row in rows]
    words = len(columns)
    for name in MEASURES:
        values = [getattr(row, name) for row in rows]
        if name in _ALWAYS_SHOWN or (any(values) and name not in _NEVER_SHOWN):
            columns[name] = [*map(_number, values)]
    if "duplicate_of" in columns:  # in a collection, the numbers are hashes
        handles = {str(row.episode): str(row.handle) for row in rows}
        columns["duplicate_of"] = [handles.get(cell, cell) for cell in columns["duplicate_of"]]
    return TextTable([*columns], [*map(list, zip(*columns.values(), strict=True))], words)


def shared_tags(rows: Sequence[Row]) -> Tags:
    """Returns the tags that have the same value in all of these episodes."""
    first = rows[0].tags if rows else {}
    return {
        name: tag for name, tag in first.items() if all(row.tags.get(name) == tag for row in rows)
    }


def _tags_in_names(rows: Sequence[Row]) -> list[str]:
    """Lists the tags that episodes' names already show, such as the operator in alice/day#3."""
    return [
        tag
        for tag in (rows[0].tags if rows else ())
        if all(str(row.tags.get(tag)) in row.name.rpartition("#")[0].split("/") for row in rows)
    ]


def tags_text(tags: Tags, without: Container[str] = ()) -> str:
    """Formats an episode's tags as one line of name=value pairs, with long values shortened.

    The tags that record how far ROS topics lag behind the steps are left out.
    """
    shown = {name: repr(tags[name]) for name in tags if name not in without}
    return " ".join(
        f"{name}={text if len(text) <= _LONGEST_TAG else text[: _LONGEST_TAG - 3] + '...'}"
        for name, text in shown.items()
        if not name.startswith(AGE_TAG)
    )


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)


def dimension_labels(feature: str, width: int, source: SourceIndex) -> list[str]:
    """Labels each dimension of the state or the action by its number and any name: "0 x"."""
    names = (source.state if feature == STATE else source.action).names_for(width) or [""] * width
    return [f"{index} {name}".rstrip() for index, name in enumerate(names)]


def by_dimension(table: StatsTable, source: SourceIndex) -> dict[str, list[list[str]]]:
    """Lays out the state's and the action's statistics as tables with a row for each dimension."""
    return {
        feature: [
            [label, *(f"{stats[name][index]:.4g}" for name in DIMENSION_COLUMNS[1:])]
            for index, label in enumerate(dimension_labels(feature, len(stats["mean"]), source))
        ]
        for feature, stats in table.items()
        if feature != ACTION_DELTA
    }


def of_gaps(gaps: Sequence[Gap]) -> list[list[str]]:
    """Lays out how a dataset's shipped statistics differ from measured ones, as table rows."""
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
