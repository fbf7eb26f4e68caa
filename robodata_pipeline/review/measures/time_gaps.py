"""Counts and flags the steps that a recorder lost, by whatever clocks the source has."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import counted
from robodata_pipeline.core.gaps import GAP_FROM, Clock, TimeGap, losses, usual_interval
from robodata_pipeline.core.steps import Steps
from robodata_pipeline.ingest.reader import Accepted
from robodata_pipeline.review.measures.stretches import steps_in
from robodata_pipeline.review.rows import Flag, steps_text

FEW = 3  # episodes, below which nothing is a habit; gaps, above which they share one flag
HABIT_RATIO, LONGEST_HABIT_SECONDS = 2, 0.25
MOST_SHARE = 0.05  # of an episode's steps, that it may lose without a flag
WORST = 5  # the severity of the longest gap
OTHER_UNIT_FROM = 10  # a clock this much slower than the stated rate does not count seconds


def clocks_of(episode: Episode, recorded: Steps) -> list[Clock]:
    """Finds the gaps in an episode's timestamps, ignoring steps that were trimmed away.

    A ROS bag gives one result for each topic.
    """
    first, last = int(episode.source_steps.min()), int(episode.source_steps.max())
    if recorded.clocks:
        return [
            clock._replace(
                gaps=[gap for gap in clock.gaps if first + 1 < gap.stop and gap.start < last]
            )
            for clock in map(Clock.from_json, recorded.clocks)
        ]
    with np.errstate(invalid="ignore", over="ignore"):
        intervals = np.diff(recorded.time[first : last + 1])
    is_known = np.isfinite(intervals)
    if recorded.skipped:  # the time in which the recorder waited is not lost
        is_known &= np.diff(recorded.row[first : last + 1]) == 1
    intervals = np.where(is_known, intervals, np.nan)
    if not (usual := usual_interval(intervals)):
        return []
    gaps = [TimeGap(first + at, first + at + 2, lost) for at, lost in losses(intervals, usual)]
    return [Clock("", usual, gaps)]


def judge_clocks(
    episodes: Sequence[Accepted], clocks: Sequence[Sequence[Clock]]
) -> tuple[list[int | None], list[tuple[int, Flag]]]:
    """Counts each episode's lost steps from gaps in its timestamps, and flags unusual losses."""
    alike: dict[tuple[str, float | None], dict[int, Clock]] = defaultdict(dict)
    for at, of_episode in enumerate(clocks):
        for clock in of_episode:
            alike[clock.topic, episodes[at].episode.fps][at] = clock
    missing: list[int | None] = [None] * len(episodes)
    flags = []
    for (topic, fps), found in alike.items():
        # A steady loss leaves no gap. It shows only beside the other episodes, or the stated rate.
        period = sorted(clock.period for clock in found.values())[(len(found) - 1) // 4]
        if fps and not topic and GAP_FROM < period * fps < OTHER_UNIT_FROM:
            period = 1 / fps
        limit = _habit([*found.values()], fps)
        for at, clock in found.items():
            length, slower = episodes[at].info.steps, clock.period / period
            lost = sum(gap.missing for gap in clock.gaps)
            if slower > GAP_FROM:
                kept = length / clock.period if topic else length - 1
                lost += round(kept * (slower - 1))
                what = f"the messages of {topic}" if topic else "its timestamps"
                text = f"{what} lie {slower:.2g} times as far apart as they should"
                flags.append((at, Flag("time_gap", text, min(slower, WORST))))
            elif lost:
                flags += [(at, flag) for flag in _gap_flags(clock, limit, lost / length)]
            missing[at] = max(missing[at] or 0, lost)
    return missing, flags


def _habit(clocks: Sequence[Clock], fps: float | None) -> float:
    """Returns how many steps may be missing at a timestamp gap before the episode is flagged.

    The limit rises if a tenth of the episodes have short gaps, since they are then normal.
    """
    longest = sorted(max((gap.missing for gap in clock.gaps), default=0) for clock in clocks)
    rank = max(len(longest) // 10, FEW)
    usual = longest[-1 - rank] if rank < len(longest) else 0
    return max(min(HABIT_RATIO * usual, steps_in(LONGEST_HABIT_SECONDS, fps)), 0.5)


def _gap_flags(clock: Clock, limit: float, share: float) -> Iterator[Flag]:
    """Yields flags for the gaps in one episode's timestamps that lose more than `limit` steps.

    `share` is the fraction of the episode lost to gaps. If it is large, short gaps are flagged too.
    """
    gaps = [gap for gap in clock.gaps if gap.missing > limit or share > MOST_SHARE]
    what = f"{clock.topic} skips" if clock.topic else "its timestamps skip"
    for some in [gaps] if len(gaps) > FEW else [[gap] for gap in gaps]:
        start, stop, lost = some[0].start, some[-1].stop, sum(gap.missing for gap in some)
        where = f"after step {start}"
        if len(some) > 1:
            where = f"in {len(some):,} gaps within {steps_text(start, stop)}"
        severity = min(max(lost / limit, share / MOST_SHARE), WORST)
        yield Flag("time_gap", f"{what} {counted(lost, 'step')} {where}", severity, start, stop)
