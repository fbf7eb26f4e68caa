"""Defines the checks that the UI, the report and the terminal show.

They only warn: what must not be packed, the stages refuse themselves.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.review.episodes import Review
from robodata_pipeline.shards.stage import Packed
from robodata_pipeline.stats.stage import Statistics

T = TypeVar("T")


@dataclass(frozen=True)
class Check(Generic[T]):
    """A data-quality check on a built dataset: its names, and the function that finds problems."""

    name: str
    asset: str  # the asset that it is shown on
    title: str  # what it finds
    description: str  # what holds if it finds nothing
    reads: type[T]  # the result of a build that it looks at
    find: Callable[[T], Sequence[str] | Mapping[str, int]]  # lines, or how much each is about
    note: Callable[[T], str | None] = lambda result: None  # what it measured, even if it passes


CHECKS: tuple[Check[Any], ...] = (
    Check(
        name="no_bad_episodes",
        asset="raw_episodes",
        title="Bad episodes",
        description="No episode was skipped as bad.",
        reads=Catalog,
        find=lambda catalog: catalog.skipped_lines(),
    ),
    Check(
        name="cameras_are_live",
        asset="raw_episodes",
        title="Camera faults",
        description="No camera is black, frozen or blurred for a stretch of an episode.",
        reads=Review,
        find=lambda review: review.findings(("black", "frozen", "blurred", "undecodable")),
    ),
    Check(
        name="signals_are_sound",
        asset="raw_episodes",
        title="Signal faults",
        description="No dimension jumps, jitters or sticks, no state is late, no step is lost.",
        reads=Review,
        find=lambda review: review.findings(("jump", "jerk", "stuck", "lag", "time_gap")),
    ),
    Check(
        name="no_unusual_timing",
        asset="raw_episodes",
        title="Unusual waits and lengths",
        description="No episode idles far longer than the others, or is far shorter or longer.",
        reads=Review,
        find=lambda review: review.findings(
            ("idle_start", "idle_end", "pause", "still", "short", "long")
        ),
    ),
    Check(
        name="no_duplicate_episodes",
        asset="raw_episodes",
        title="Duplicate episodes",
        description="No two episodes have the same states and actions, or nearly so.",
        reads=Review,
        find=lambda review: review.findings(("duplicate",)),
    ),
    Check(
        name="no_suspicious_dimensions",
        asset="norm_stats",
        title="Suspicious dimensions",
        description="No dimension is constant, seldom moves, or wraps around.",
        reads=Statistics,
        find=lambda stats: stats.odd_dimensions,
    ),
    Check(
        name="pinned_stats_still_fit",
        asset="norm_stats",
        title="Drift from pinned statistics",
        description="The data is within half a standard deviation of any pinned statistics.",
        reads=Statistics,
        find=lambda stats: stats.misfits,
        note=lambda stats: str(stats.drift) if stats.drift else None,
    ),
    Check(
        name="shards_were_intact",
        asset="wds_shards",
        title="Damaged files",
        description="Every file had its size, and its checksum if it was touched since it was "
        "written. Those that did not have been replaced.",
        reads=Packed,
        find=lambda packed: packed.damage_lines(),
    ),
)


class Found(Counter[str]):
    """The findings of one data-quality check, as a Counter of messages.

    A message's count is how many items, such as episodes or dimensions, it reports.
    """

    note: str | None = None


Findings = dict[Check[Any], Found]


def run_checks(*results: object) -> Findings:
    """Runs the data-quality checks that apply to these build results, and returns the findings."""
    findings = {}
    for check in CHECKS:
        for result in results:
            if isinstance(result, check.reads):
                findings[check] = Found(check.find(result))
                findings[check].note = check.note(result)
    return findings
