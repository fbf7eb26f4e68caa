"""Brings a recording's topics onto one clock, and pairs their messages with a grid of steps.

Times are whole nanoseconds: a float64 holds today's date to a quarter of a microsecond only.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from robodata_pipeline.core import limits
from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.errors import BadEpisode

SECOND = 10**9

# A stamp made from a float, or rounded otherwise than the grid, is not later for that.
_ROUNDING = 1_000
# Delays in transport stay below this. Past it, a clock was reset or is another clock.
_MOST_DELAY = 2 * SECOND
PERIODS_OF_AGE = 4
_LEAST_MAX_AGE = SECOND // 10  # a computer that is not real-time pauses that long

_USE_LOG = "Set `sync: {clock: log}` to go by when the messages were received"


class Times(NamedTuple):
    """The log time and the header stamp of each of a topic's messages, in the file's order."""

    logged: Ints
    stamped: Ints

    @property
    def has_stamps(self) -> bool:
        """Tells whether a topic's header stamps hold real times.

        Many publishers leave them 0, or constant.
        """
        return bool(np.ptp(self.stamped) if len(self.stamped) > 1 else self.stamped.any())


class Signal(NamedTuple):
    """The times of one input's messages, such as a camera's or some joints', in a ROS bag.

    They decide which of those messages each step of the episode takes.
    """

    topic: str
    label: str
    times: Ints  # in any order
    max_age: float | None  # in seconds
    is_camera: bool = False


class Pairing(NamedTuple):
    """The times of a bag's steps, and the message that each step takes from each ROS topic."""

    times: Ints  # of the steps, those that are lost at the start included
    messages: list[Ints]  # for each signal, the message of each step; its first, until it begins
    lost: int  # steps before all signals have begun
    ages: dict[str, float]  # the largest of each topic, in seconds
    trimmed: int  # steps at the end


class Timeline(NamedTuple):
    """The clock that times a bag's steps: one topic's header stamps, or else the log times."""

    topic: str = ""
    reference: Times | None = None

    @classmethod
    def of(cls, topics: Mapping[str, Times], clock: str) -> "Timeline":
        """Returns a ROS bag's clock for steps: the header stamps of the first topic with any.

        If no topic has stamps, or `clock` is "log", the recorder's log times are used.
        """
        stamped = (cls(topic, times) for topic, times in topics.items() if times.has_stamps)
        return cls() if clock == "log" else next(stamped, cls())

    def checked(self, topic: str, times: Times) -> Ints:
        """Returns the times of a ROS topic's messages, on the clock that times the steps.

        Raises BadEpisode if the header stamps jump back, or come from a different clock.
        """
        received = self.received(times.logged)
        if self.reference is None or not times.has_stamps:
            return received
        back = np.maximum.accumulate(times.stamped) - times.stamped
        if back[np.r_[False, np.diff(times.logged) >= 0]].max(initial=0) > _MOST_DELAY:
            when = (times.logged[back.argmax()] - times.logged.min()) / SECOND
            raise BadEpisode(
                f"the stamps of {topic} jump back by {back.max() / SECOND:,.3f} s, {when:.3f} s "
                f"after its first message. {_USE_LOG}"
            )
        apart = abs(float(np.median(times.stamped - received)))
        if apart > _MOST_DELAY and len(received) > 1:  # a lone one may be latched, and old
            raise BadEpisode(
                f"the stamps of {topic} and {self.topic} are of different clocks, "
                f"{apart / SECOND:,.3f} s apart. {_USE_LOG}"
            )
        return times.stamped

    def best(self, times: Times) -> Ints:
        """Returns a time for each ROS message: its header stamp, or else when it was received.

        A stamp is used only if it is close to the time at which the message was received.
        """
        received = self.received(times.logged)
        if self.reference is None or not times.has_stamps:
            return received
        return np.where(np.abs(times.stamped - received) <= _MOST_DELAY, times.stamped, received)

    def received(self, logged: Ints) -> Ints:
        """Converts the times at which a bag's recorder received messages to the robot's own clock.

        It interpolates between one topic's header stamps, since a simulator's clock runs at its own
        speed and so has no fixed offset.
        """
        if (reference := self.reference) is None:
            return logged
        order = np.argsort(reference.logged, kind="stable")
        known, offsets = reference.logged[order], (reference.stamped - reference.logged)[order]
        since, span = logged - known[0], known[-1] - known[0]
        drift = np.interp(since, known - known[0], offsets - offsets[0])
        if span > SECOND:  # beyond its first and last message, the clock keeps its mean speed
            drift += (since - np.clip(since, 0, span)) * ((offsets[-1] - offsets[0]) / span)
        return np.asarray(logged + offsets[0] + np.rint(drift).astype(np.int64))


def period_of(times: Ints) -> float | None:
    """Returns the usual nanoseconds between messages, which a few lost ones do not change."""
    gaps = np.diff(np.sort(times))
    if not gaps.any():
        return None
    median = np.median(gaps)
    regular = gaps[np.abs(gaps - median) < median / 2]
    if len(regular) >= 0.7 * len(gaps):
        return float(regular.mean())
    # They come in bursts. The longest gap stays out, lest an outage pass for the period.
    return float((gaps.sum() - gaps.max()) / max(len(gaps) - 1, 1) or gaps.mean())


def rate_of(times: Ints) -> float | None:
    """Returns a topic's messages per second, rounded so that the bags of one robot agree."""
    if not (period := period_of(times)):
        return None
    rate = SECOND / period
    for near in (round(rate, -1), round(rate)):
        if abs(rate - near) <= 0.01 * rate:
            return float(near)
    return float(f"{rate:.3g}")


def latest_at(times: Ints, steps: Ints) -> Ints:
    """Returns for each step the index of the last message at or before it, or -1 if there is none.

    `times` are the messages' times, which must be sorted.
    """
    return np.searchsorted(times, steps + _ROUNDING, "right") - 1


def pair(signals: Sequence[Signal], began: int, fps: float, trim_end: bool) -> Pairing:
    """Resamples a ROS bag at `fps`: finds each step's time and its latest message on each topic.

    Steps start once all topics have begun. Raises BadEpisode if a step's message is too old.
    """
    orders = [np.argsort(signal.times, kind="stable") for signal in signals]
    sorted_times = [signal.times[order] for signal, order in zip(signals, orders, strict=True)]
    start = max(int(times[0]) for times in sorted_times)
    end = max(int(times[-1]) for times in sorted_times)
    cameras = [np.sort(signal.times) for signal in signals if signal.is_camera]
    start += max((_jitter(times - start, SECOND / fps) for times in cameras), default=0)
    count = max(int((end - start + _ROUNDING) * fps / SECOND) + 1, 1)
    lost = max(int((start - began + _ROUNDING) * fps / SECOND), 0)
    if lost + count > limits.EPISODE_STEPS:
        raise BadEpisode(
            f"it lasts {(lost + count) / fps:,.0f} s, which makes {lost + count:,} steps; the "
            f"limit is {limits.EPISODE_STEPS:,}"
        )
    grid = start + np.rint(np.arange(-lost, count) * (SECOND / fps)).astype(np.int64)
    steps = grid[lost:]

    latest = [latest_at(times, steps) for times in sorted_times]
    ages = [steps - times[at] for times, at in zip(sorted_times, latest, strict=True)]
    allowed = [_max_age(signal) for signal in signals]
    stale = np.array([age > most + _ROUNDING for age, most in zip(ages, allowed, strict=True)])
    if trim_end:
        stopped = [times[-1] for times, late in zip(sorted_times, stale, strict=True) if late[-1]]
        count = max(int(np.searchsorted(steps, min(stopped, default=end) + _ROUNDING, "right")), 1)
    if stale[:, :count].any():
        step, which = np.argwhere(stale.T)[0]
        origin = min(int(times[0]) for times in sorted_times)
        times = sorted_times[which] - origin
        raise _too_old(signals[which], times, latest[which][step], end - origin, allowed[which])

    largest: dict[str, float] = {}
    for signal, age in zip(signals, ages, strict=True):
        seconds = round(int(age[:count].max()) / SECOND, 6)
        largest[signal.topic] = max(largest.get(signal.topic, 0.0), seconds)
    grid = grid[: lost + count]
    messages = [
        order[np.maximum(latest_at(times, grid), 0)]
        for order, times in zip(orders, sorted_times, strict=True)
    ]
    return Pairing(grid, messages, lost, largest, len(steps) - count)


def _jitter(times: Ints, period: float) -> int:
    """Returns the nanoseconds by which to delay a bag's steps to allow for a camera's jitter.

    A step takes the latest frame. If frames arrive sometimes just before a step and sometimes just
    after it, some would be shown twice and others never.
    """
    late = times - np.rint(times / period) * period
    straddles = late.min() <= _ROUNDING < late.max() and np.abs(late).max() < period / 4
    return int(np.ceil(late.max())) if straddles else 0


def _max_age(signal: Signal) -> float:
    if signal.max_age:
        return signal.max_age * SECOND
    return max(PERIODS_OF_AGE * (period_of(signal.times) or 0), _LEAST_MAX_AGE)


def _too_old(signal: Signal, times: Ints, last: int, end: int, allowed: float) -> BadEpisode:
    has_stopped = last == len(times) - 1
    since, until = times[last], end if has_stopped else times[last + 1]
    longest = math.ceil(np.diff(times, append=end).max() * 10 / SECOND) / 10
    remedy = f"Set `sync: {{max_age: {{{signal.topic}: {longest:g}}}}}` to repeat its last one"
    if has_stopped:
        remedy += ", or `sync: {trim_end: true}` to end the episode there"
    return BadEpisode(
        f"{signal.label} has no message from {since / SECOND:.3f} s to "
        f"{'the end at ' if has_stopped else ''}{until / SECOND:.3f} s, and a value may be "
        f"{allowed / SECOND:.3g} s old. {remedy}"
    )
