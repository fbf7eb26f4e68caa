"""Flags for single dimensions: jumps, jitter and stuck sensors."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Literal

import numpy as np

from robodata_pipeline.core.source import Floats
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.review.measures.motion import Motion
from robodata_pipeline.review.measures.stretches import steps_in
from robodata_pipeline.review.measures.usual import doubt_of, few_of, high
from robodata_pipeline.review.rows import Flag, FlagKind, steps_text
from robodata_pipeline.stats.audit import label

# Each is a multiple of what nine in ten episodes stay within, in that dimension.
JUMP_RATIO, JERK_RATIO, HELD_RATIO, IGNORED_RATIO = 3.5, 2.5, 6, 3
# What is less than these shares of a dimension's usual range is a trifle.
JUMP_SHARE, JERK_SHARE, IGNORED_SHARE = 0.25, 0.01, 0.3
WILD_JUMP = 20  # times the widest usual range: a fault, however many episodes have one
SHORTEST_HOLD_SECONDS = 1
FEWEST_TO_TELL_DEAD = 10  # episodes, to expect a dimension to change in every one
_RESTING_SHARE = 0.05  # a dimension that hardly moves is judged by this share of the others' range

Found = Iterator[tuple[int, Flag]]  # with the episode's position in the catalog
Feature = Literal["state", "action"]


class Dimensions:
    """Compares each dimension of each episode with that dimension in the others."""

    def __init__(self, catalog: Catalog, motion: Motion) -> None:
        self._motion, self._source, self._widths = motion, catalog.source, catalog.widths
        spans = motion.high - motion.low
        span = np.maximum(high(spans), high(motion.high) + high(-motion.low))
        self.unit, widest = np.ones((2, len(span)))
        for part in (slice(self._widths[0]), slice(self._widths[0], None)):
            if len(moving := span[part][span[part] > 0]):
                resting = _RESTING_SHARE * np.quantile(moving, 0.75, method="higher")
                self.unit[part], widest[part] = np.maximum(span[part], resting), moving.max()
        # An episode may be the only one to use a dimension.
        self._units = np.maximum(spans, self.unit, dtype=np.float32)
        self._doubt = doubt = doubt_of(len(spans))

        limit = np.minimum(doubt * JUMP_RATIO * high(motion.jump), WILD_JUMP * widest)
        self._abrupt = np.where(motion.abrupt_at < 0, 0, motion.jump)
        self._jumps = self._abrupt / np.maximum(limit, JUMP_SHARE * self._units)

        usual = np.maximum(high(motion.jerk), JERK_SHARE / JERK_RATIO * self._units)
        self._jerks = motion.jitter / usual

        shortest = max(10, steps_in(SHORTEST_HOLD_SECONDS, catalog.fps))
        self._held = motion.held / np.maximum(doubt * HELD_RATIO * high(motion.held), shortest)
        dead = (motion.jump == 0) & (motion.held >= shortest)
        if len(dead) >= FEWEST_TO_TELL_DEAD:
            self._held[dead & (dead.sum(axis=0) <= few_of(len(dead))) & (self._held < 2)] = 2
        limit = np.maximum(
            doubt * IGNORED_RATIO * high(motion.ignored), doubt**0.5 * IGNORED_SHARE * self.unit
        )
        lasts = motion.ignored_stop - motion.ignored_start >= shortest / 2
        self._ignored = lasts * motion.ignored / limit

    def jerk(self) -> Floats:
        return np.asarray(self._jerks.max(axis=1), np.float64)

    def jump(self) -> Floats:
        return np.asarray((self._abrupt / self.unit).max(axis=1), np.float64)

    def flags(self) -> Found:
        motion = self._motion

        def jump(at: int, column: int) -> tuple[str, int | None, int | None]:
            step = int(motion.abrupt_at[at, column])
            size, span = motion.jump[at, column], self.unit[column]
            text = f"jumps by {size:.3g} at step {step}, where its usual range is {span:.3g}"
            return text, max(step - 1, 0), step + 1

        def jerk(at: int, column: int) -> tuple[str, int | None, int | None]:
            return f"jitters, with {self._jerks[at, column]:.1f} times the usual jerk", None, None

        def stuck(at: int, column: int) -> tuple[str, int | None, int | None]:
            if self._ignored[at, column] > 1:
                ends = motion.ignored_start, motion.ignored_stop
                meanwhile = f"its action moves by {motion.ignored[at, column]:.3g}"
            else:
                ends, meanwhile = (motion.held_start, motion.held_stop), "the robot moves"
            start, stop = (int(end[at, column]) for end in ends)
            return f"is stuck in {steps_text(start, stop)}, while {meanwhile}", start, stop

        yield from self._flag("jump", self._jumps, jump)
        yield from self._flag("jerk", self._jerks / (self._doubt * JERK_RATIO), jerk)
        yield from self._flag("stuck", np.maximum(self._held, self._ignored), stuck)

    def _flag(
        self,
        kind: FlagKind,
        severity: Floats,
        describe: Callable[[int, int], tuple[str, int | None, int | None]],
    ) -> Found:
        """Dimensions that go wrong in the same steps share a flag, which is about the worst."""
        together: dict[tuple[int, Feature, Hashable], list[int]] = defaultdict(list)
        for at, column in np.argwhere(severity > 1).tolist():
            feature: Feature = "state" if column < self._widths[0] else "action"
            together[at, feature, describe(at, column)[1:]].append(column)
        for (at, feature, _), columns in together.items():
            worst = columns[int(severity[at, columns].argmax())]
            first, width = (0, self._widths[0]) if feature == "state" else self._widths
            names = getattr(self._source, feature).names_for(width)
            text, start, stop = describe(at, worst)
            message = f"{feature} dimension {label(worst - first, names)} {text}"
            if others := [str(column - first) for column in columns if column != worst]:
                message += f"; likewise dimension {', '.join(others)}"
            amount = float(severity[at, worst])
            yield at, Flag(kind, message, amount, start, stop, feature, worst - first)
