"""Flags single dimensions that jump, jitter or are stuck."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Literal

import numpy as np

from robodata_pipeline.core.arrays import Floats
from robodata_pipeline.core.ranges import as_ranges
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.review.measures.figures import Figures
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
SHORTEST_HOLD_SECONDS, SHORTEST_HOLD_STEPS = 0.5, 8
FEWEST_TO_TELL_DEAD = 10  # episodes, to expect a dimension to change in every one
_RESTING_SHARE = 0.05  # a dimension that hardly moves is judged by this share of the others' range

Found = Iterator[tuple[int, Flag]]  # with the episode's position
Feature = Literal["state", "action"]
Described = tuple[str, int | None, int | None]  # a flag's words, start and stop


class UsualMotion:
    """The range, jumps, jerk and standstills that are usual in a dataset, for each dimension.

    Its arrays are [S + A], which counts the state and action dimensions.
    """

    def __init__(self, figures: Figures, state_width: int) -> None:
        def usual(figure: Callable[[Motion], Floats]) -> Floats:
            return high(figures.of_all(figure))

        self.doubt = doubt_of(len(figures))
        ranges = np.maximum(
            usual(lambda motion: motion.high - motion.low),
            usual(lambda motion: motion.high) + usual(lambda motion: -motion.low),
        )
        self.unit, self.widest = np.ones((2, len(ranges)))  # the usual range; its feature's widest
        for part in (slice(state_width), slice(state_width, None)):
            if len(moving := ranges[part][ranges[part] > 0]):
                resting = _RESTING_SHARE * np.quantile(moving, 0.75, method="higher")
                self.unit[part], self.widest[part] = np.maximum(ranges[part], resting), moving.max()
        self.jump = usual(lambda motion: motion.jump)
        self.held = usual(lambda motion: motion.held)
        self.ignored = usual(lambda motion: motion.ignored)
        # An episode that is too short to have a jerk, or never moves, says nothing of the usual.
        jerks = figures.of_all(lambda motion: motion.jerk[motion.jerk.any(axis=1)])
        self.jerk = high(jerks) if len(jerks) else 0
        unchanged = np.count_nonzero(figures.of_all(lambda motion: motion.jump == 0), axis=0)
        self.should_move = (unchanged <= few_of(len(figures))) & (
            len(figures) >= FEWEST_TO_TELL_DEAD
        )


class DimensionJudge:
    """Flags those of some episodes in which a state or action dimension jumps, jitters or is stuck.

    Each dimension is compared with what is usual in the dataset. Its arrays are [episodes, S + A].
    """

    def __init__(self, catalog: Catalog, usual: UsualMotion, motion: Motion) -> None:
        self._motion, self._usual, self._catalog = motion, usual, catalog
        # An episode may be the only one to use a dimension.
        self._ranges = np.maximum(motion.high - motion.low, usual.unit, dtype=np.float32)
        self._abrupt = np.where(motion.abrupt_at < 0, 0, motion.jump)
        trifle = JERK_SHARE / JERK_RATIO * self._ranges
        self._jerks = motion.jitter / np.maximum(usual.jerk, trifle)

    def jerk(self) -> Floats:
        """Returns each episode's jitter as a multiple of the dataset's usual jerk.

        It is that of the state or action dimension in which this ratio is largest.
        """
        return np.asarray(self._jerks.max(axis=1), np.float64)

    def jump(self) -> Floats:
        """Returns each episode's largest abrupt jump, as a share of its dimension's range."""
        return np.asarray((self._abrupt / self._usual.unit).max(axis=1), np.float64)

    def flags(self) -> Found:
        """Yields a flag for each jump, jitter or stuck sensor, with its episode's index."""
        yield from self._jump_flags()
        yield from self._jerk_flags()
        yield from self._stuck_flags()

    def _jump_flags(self) -> Found:
        def describe(at: int, column: int) -> Described:
            step, size = int(self._motion.abrupt_at[at, column]), self._abrupt[at, column]
            usual = f"where its usual range is {self._usual.unit[column]:.3g}"
            return f"jumps by {size:.3g} at step {step}, {usual}", max(step - 1, 0), step + 1

        limit = self._usual.doubt * JUMP_RATIO * self._usual.jump
        limit = np.maximum(
            np.minimum(limit, WILD_JUMP * self._usual.widest), JUMP_SHARE * self._ranges
        )
        return self._flag("jump", self._abrupt / limit, describe)

    def _jerk_flags(self) -> Found:
        def describe(at: int, column: int) -> Described:
            return f"jitters, with {self._jerks[at, column]:.1f} times the usual jerk", None, None

        return self._flag("jerk", self._jerks / (self._usual.doubt * JERK_RATIO), describe)

    def _stuck_flags(self) -> Found:
        """Flags stuck sensors: state dimensions that keep exactly one value while the robot moves.

        Coarse sensors often repeat a value. So a dimension is flagged only if its own action moves
        meanwhile, or if it stays still far longer than in other episodes.
        """
        motion, doubt = self._motion, self._usual.doubt
        shortest = max(SHORTEST_HOLD_STEPS, steps_in(SHORTEST_HOLD_SECONDS, self._catalog.fps))
        held = motion.held / np.maximum(doubt * HELD_RATIO * self._usual.held, shortest)
        dead = (motion.jump == 0) & (motion.held >= 2 * shortest) & self._usual.should_move
        held = np.maximum(held, 2 * dead)
        limit = doubt * IGNORED_RATIO * self._usual.ignored
        limit = np.maximum(limit, doubt**0.5 * IGNORED_SHARE * self._ranges)
        lasts = motion.ignored_stop - motion.ignored_start >= 2 * shortest
        ignored = lasts * motion.ignored / limit

        def describe(at: int, column: int) -> Described:
            if ignored[at, column] > 1:
                ends = motion.ignored_start, motion.ignored_stop
                meanwhile = f"its action moves by {motion.ignored[at, column]:.3g}"
            else:
                ends, meanwhile = (motion.held_start, motion.held_stop), "the robot moves"
            start, stop = (int(end[at, column]) for end in ends)
            return f"is stuck in {steps_text(start, stop)}, while {meanwhile}", start, stop

        return self._flag("stuck", np.maximum(held, ignored), describe)

    def _flag(
        self, kind: FlagKind, severity: Floats, describe: Callable[[int, int], Described]
    ) -> Found:
        """Yields a quality flag for each episode whose state or action scores above 1 in a check.

        `severity` has the scores, with a row per episode and a column per state or action
        dimension. Dimensions that go wrong in the same steps get one flag, which describes the
        worst of them.
        """
        together: dict[tuple[int, Feature, Hashable], list[int]] = defaultdict(list)
        for at, column in np.argwhere(severity > 1).tolist():
            feature: Feature = "state" if column < self._catalog.widths[0] else "action"
            together[at, feature, describe(at, column)[1:]].append(column)
        for (at, feature, _), columns in together.items():
            worst = columns[int(severity[at, columns].argmax())]
            first, width = (
                (0, self._catalog.widths[0]) if feature == "state" else self._catalog.widths
            )
            names = getattr(self._catalog.source, feature).names_for(width)
            text, start, stop = describe(at, worst)
            message = f"{feature} dimension {label(worst - first, names)} {text}"
            if others := [column - first for column in columns if column != worst]:
                spans = (
                    f"{low} to {end - 1}" if end > low + 1 else str(low)
                    for low, end in as_ranges(np.array(others))
                )
                message += f"; likewise dimension {', '.join(spans)}"
            amount = float(severity[at, worst])
            yield at, Flag(kind, message, amount, start, stop, feature, worst - first)
