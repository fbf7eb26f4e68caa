"""Finds what could ruin a policy silently: odd dimensions, and a source's wrong statistics."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from robodata_pipeline.core.arrays import Floats, StatsTable
from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.core.quantities import named_grippers
from robodata_pipeline.core.source import SourceIndex
from robodata_pipeline.format.manifest import ACTION, STATE, Normalization
from robodata_pipeline.normalize import CONSTANT_BELOW
from robodata_pipeline.stats.exact import STATISTICS
from robodata_pipeline.stats.measure import Measured

SELDOM_SHARE = 0.001  # of the steps
OUTLYING_VALUE = 20  # once normalised
WRAP_SHARE = 0.9  # of a full turn, in one step
JITTER_RATIO = 100  # how much further the other dimensions must move
JITTER_RANGE = 0.002  # no task moves so little, be the unit a metre, a radian or a smaller one
JITTER_RANGE_IN_DEGREES = math.degrees(JITTER_RANGE)
JITTER_JUMP = 1 / 3  # of its range, in one step
WRONG_BY_STDS = 0.05
MISFIT_STDS, MISFIT_RATIO = 2, 10


def dimension_warnings(
    measured: Measured, normalization: Normalization, source: SourceIndex
) -> Counter[str]:
    """Returns warnings about state and action dimensions that are constant or behave oddly.

    Each warning's text maps to the number of dimensions that it is about.
    """
    warnings: Counter[str] = Counter()
    for feature, packed, scaling, vector in (
        (STATE, STATE, normalization.state, source.state),
        (ACTION, normalization.action_form.feature, normalization.action, source.action),
    ):
        stats, names = measured.table[packed], vector.names_for(len(scaling.scale))
        offset, scale = np.array(scaling.offset), np.array(scaling.scale)
        reach = np.maximum(stats["max"] - offset, offset - stats["min"])
        largest = np.divide(reach, scale, out=np.zeros_like(reach), where=scale != 0)
        constant = np.flatnonzero(np.array(stats["std"]) < CONSTANT_BELOW).tolist()
        if constant:
            warnings[
                f"{packed} is constant in dimension "
                f"{', '.join(label(index, names) for index in constant)}; "
                f"the largest normalised value is {largest[constant].max():.3g}"
            ] = len(constant)
        grippers = named_grippers(vector, len(scale))
        scaled = np.where((offset == 0) & (scale == 1), 0, largest)  # raw values may be any size
        warnings.update(
            f"{feature} dimension {label(index, names)} {oddity}; "
            f"its largest normalised value is {largest[index]:.3g}"
            for index in range(len(scale))
            if index not in constant
            and (oddity := _oddity(measured, feature, index, scaled[index], grippers))
        )
    return warnings


def label(dimension: int, names: Sequence[str]) -> str:
    return f"{dimension} ({names[dimension]})" if names else str(dimension)


def _oddity(
    measured: Measured, feature: str, index: int, largest: float, grippers: list[int]
) -> str:
    """Says if a state or action dimension wraps, seldom moves or jitters. Else returns ""."""
    stats, motion = measured.table[feature], measured.motion[feature]
    low, high, jump = stats["min"][index], stats["max"][index], motion["jump"][index]
    for turn in (2 * math.pi, 360):
        for start in (-turn / 2, 0):
            within_a_turn = start - turn / 200 <= low and high <= start + turn + turn / 200
            if within_a_turn and jump >= WRAP_SHARE * turn:
                return f"jumps by {jump:.3g} in one step, like an angle that wraps around"
    moves, steps = motion["moves"][index], stats["count"]
    resting = stats["q99"][index] - stats["q01"][index] < CONSTANT_BELOW
    if resting or moves <= SELDOM_SHARE * steps:
        return f"seldom moves: it changes in {moves:,} of {steps:,} steps"
    if others := _dwarfing_range(measured, feature, index, index in grippers):
        return (
            f"only jitters: it spans {high - low:.3g} where others span {others:.3g}, so its "
            "values are noise"
        )
    if largest > OUTLYING_VALUE:
        return "seldom moves, or has outliers"
    return ""


def _dwarfing_range(measured: Measured, feature: str, index: int, is_gripper: bool) -> float | None:
    """Returns the other dimensions' usual range if this one holds only sensor noise, else None.

    A state or action dimension counts as noise if its range is far below the others'. As that also
    holds for a gripper in metres beside joints in degrees, the range must also be tiny in any unit,
    or else tiny in degrees with values that jump back and forth.
    """
    stats, motion = measured.table[feature], measured.motion[feature]
    ranges = np.subtract(stats["max"], stats["min"])
    moving = np.array(stats["std"]) >= CONSTANT_BELOW
    own, others = ranges[index], np.delete(ranges, index)[np.delete(moving, index)]
    is_restless = motion["moves"][index] > stats["count"] / 2
    is_noisy = is_restless and motion["jump"][index] >= JITTER_JUMP * own
    if own < JITTER_RANGE:
        share = 3 / 4  # against the larger ones, since a whole arm may stand idle
    elif own < JITTER_RANGE_IN_DEGREES and is_noisy and not is_gripper:
        share = 1 / 3  # against the smaller ones, which may share its unit
    else:
        return None
    usual = float(np.quantile(others, share, method="lower")) if len(others) else 0
    return usual if usual > JITTER_RATIO * own else None


@dataclass(frozen=True)
class Gap:
    """The largest difference between a statistic shipped with a dataset and its measured value."""

    feature: str
    statistic: str
    dimension: int
    shipped: float
    true: float
    stds: float


def shipped_gaps(source: SourceIndex, table: StatsTable) -> tuple[list[Gap], list[str]]:
    """Returns the errors in the statistics that came with a source, or why none can be checked."""
    if source.shipped_stats is None:
        return [], []
    try:
        return list(_gaps(source.shipped_stats(), table)), []
    except RobodataError as error:
        return [], [f"the source's own statistics were not audited: {error}"]


def _gaps(shipped: StatsTable, table: StatsTable) -> Iterator[Gap]:
    for feature in (STATE, ACTION):
        truth = table[feature]
        # A constant's std is 0, yet float32 may round its value.
        unit = np.maximum(truth["std"], 1e-3 * np.maximum(np.abs(truth["mean"]), 1e-3))
        for name in STATISTICS:
            if shipped[feature].get(name) is not None:
                values = _as_numbers(shipped[feature][name], len(unit), f"{name} of {feature}")
                stds = np.nan_to_num(np.abs(values - truth[name]) / unit, nan=math.inf)
                worst = int(stds.argmax())
                yield Gap(feature, name, worst, values[worst], truth[name][worst], stds[worst])


def _as_numbers(values: object, width: int, what: str) -> Floats:
    try:
        return np.array(values, np.float64).reshape(width)
    except (ValueError, TypeError):
        raise RobodataError(f"its {what} is not {width} numbers") from None


def misfit_warnings(origin: str, applied: StatsTable, true: StatsTable) -> list[str]:
    """Warns where pinned or source statistics are so far from the data that units may differ."""
    warnings = []
    for feature, given in applied.items():
        if "mean" in given and "std" in given:
            ours, theirs = np.array(true[feature]["std"]), np.array(given["std"])
            apart = np.abs(np.subtract(given["mean"], true[feature]["mean"])) > MISFIT_STDS * theirs
            stretched = (ours > MISFIT_RATIO * theirs) | (theirs > MISFIT_RATIO * ours)
            moving = np.minimum(ours, theirs) >= CONSTANT_BELOW
            if far := np.flatnonzero(moving & (apart | stretched)).tolist():
                warnings.append(
                    f"the {origin} statistics are far from {feature} in dimension {some_of(far)}; "
                    "check that they have the same units and action form"
                )
    return warnings


def gap_warnings(gaps: Sequence[Gap]) -> list[str]:
    wrong = [gap for gap in gaps if gap.stds > WRONG_BY_STDS]
    if not wrong:
        return []
    worst = max(wrong, key=lambda gap: gap.stds)
    return [
        f"{len(wrong)} of the {len(gaps)} statistics that the source ships are off; the furthest "
        f"is the {worst.statistic} of {worst.feature} dimension {worst.dimension}: "
        f"{worst.shipped:.4g} where the truth is {worst.true:.4g}"
    ]
