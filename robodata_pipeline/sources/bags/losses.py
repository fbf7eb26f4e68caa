"""Finds what a recording loses on its way onto the steps: its start, and missing messages."""

import numpy as np

from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.errors import BadEpisode, counted, some_of
from robodata_pipeline.core.gaps import Clock, TimeGap, losses, usual_interval
from robodata_pipeline.sources.bags.clocks import (
    PERIODS_OF_AGE,
    SECOND,
    Signal,
    latest_at,
    period_of,
)
from robodata_pipeline.transforms.idle import idle_among, window_of

# A recorder finds its topics one after another, and a video begins at a key frame.
_START_UP = SECOND
_FIRST_MESSAGES = 20
_LONGEST_PERIOD = SECOND  # of a topic that streams


def check_start(
    signals: list[Signal], times: Ints, lost: int, state: Floats, action: Floats, fps: float
) -> None:
    """Raises BadEpisode if the robot moves in the steps that would be cut from a bag's start.

    Steps are cut until every topic has begun. `lost` counts those steps, which `times`, `state` and
    `action` still include. Motion in the first second is ignored.
    """
    since, window = times - times[0], window_of(fps)
    # A step counts as moving if the robot does within its window, which must be lost too.
    (judged,) = np.nonzero(since[: max(lost - window + 1, 0)] >= _START_UP)
    if not len(judged):
        return
    moving = ~idle_among(state, action, fps)
    # A robot that is under way at the state's first message has been before.
    first_known = min(np.searchsorted(times, signals[0].times.min()), len(times) - 1)
    moving[:first_known] |= moving[first_known]
    if moving[judged].any():
        begins = {signal.label: int(signal.times.min() - times[0]) for signal in signals}
        late = [
            f"{label} begins at {time / SECOND:.1f} s"
            for label, time in begins.items()
            if time >= min(_START_UP, max(begins.values()))
        ]
        raise BadEpisode(
            f"{some_of(late)}, which cuts off {counted(lost, 'step')} though the robot moves in "
            "them. Leave that out of `state`, `action`, `cameras` or `depth`, or set "
            "`sync: {trim_start: true}` to lose those steps"
        )


def clock_of(signal: Signal, steps: Ints, fps: float) -> Clock | None:
    """Finds the steps that repeat a ROS topic's message because the next ones were dropped.

    Returns None for a topic that is not published at a steady rate, such as only on a change.
    """
    times = np.unique(signal.times)
    intervals = np.diff(times).astype(np.float64)
    # By its first messages too, as the rate of the steps is: a recorder falls behind later on.
    usual = filter(None, map(usual_interval, (intervals, intervals[:_FIRST_MESSAGES])))
    if not (period := min(usual, default=period_of(times))):
        return None
    streaming = intervals[intervals <= PERIODS_OF_AGE * np.median(intervals)].sum()
    is_steady = period <= _LONGEST_PERIOD and 2 * streaming >= steps[-1] - steps[0]
    if not (signal.is_camera or is_steady):
        return None
    if (silence := steps[-1] - times[-1]) > PERIODS_OF_AGE * period:
        intervals = np.r_[intervals, silence + period]
    shown = latest_at(times, steps)
    gaps = []
    for at, lost in losses(intervals, period):
        first, after = np.searchsorted(shown, [at, at + 1]).tolist()
        if (repeats := after - first - 1) > 0:
            gaps.append(TimeGap(first, min(after + 1, len(steps)), min(lost, repeats)))
    return Clock(signal.label, max(period * fps / SECOND, 1), gaps)
