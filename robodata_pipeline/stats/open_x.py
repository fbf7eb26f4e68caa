"""Makes a dataset_statistics.json, as OpenVLA and Octo read it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from robodata_pipeline.config.dataset import StatsFileSettings
from robodata_pipeline.core.dimensions import dimension_numbers
from robodata_pipeline.core.errors import some_of
from robodata_pipeline.core.quantities import named_grippers
from robodata_pipeline.core.source import Vector
from robodata_pipeline.format.manifest import ACTION, STATE
from robodata_pipeline.stats.measure import Measured


class _Trainer(NamedTuple):
    quantile_letter: str
    layout: str  # of the file that a fine-tuned model loads
    grippers: Mapping[int, list[int]]  # where its own action encodings have them, by width


TRAINERS = {
    "openvla": _Trainer("q", "nested", {7: [6], 8: [7], 10: [9]}),
    "octo": _Trainer("p", "flat", {7: [6], 8: [7], 14: [6, 13], 16: [6, 13]}),
}


def render(
    format: str, settings: StatsFileSettings, measured: Measured, action: Vector, name: str
) -> dict[str, Any]:
    trainer, table = TRAINERS[format], measured.table

    def figures(feature: str) -> dict[str, Any]:
        names = ("mean", "std", "min", "max", "q01", "q99")
        return {
            figure.replace("q", trainer.quantile_letter): table[feature][figure] for figure in names
        }

    raw, _ = _grippers(trainer, settings, table[ACTION], action)
    mask = [index not in raw for index in range(len(table[ACTION]["mean"]))]
    content = {
        "action": figures(ACTION) | {"mask": mask},
        "proprio": figures(STATE),
        "num_transitions": table[ACTION]["count"],
        "num_trajectories": measured.episodes,
    }
    return {name: content} if (settings.layout or trainer.layout) == "nested" else content


def warnings(
    format: str, settings: StatsFileSettings, measured: Measured, action: Vector
) -> Iterator[str]:
    stats = measured.table[ACTION]
    raw, is_guess = _grippers(TRAINERS[format], settings, stats, action)
    remedy = f"`stats_formats: {{{format}: {{grippers: [...]}}}}` (or --grippers)"
    if is_guess:
        left = f"dimension {some_of(raw)}" if raw else "no dimension"
        yield (
            f"no name tells the gripper, so {format}'s mask leaves {left} raw. If it is "
            f"elsewhere, set {remedy}"
        )
    wide = [index for index in raw if max(-stats["min"][index], stats["max"][index]) > 1.01]
    if wide and settings.grippers is None:
        yield (
            f"{format}'s mask leaves dimension {some_of(wide)} raw, though it goes beyond -1 to 1. "
            f"If training normalises it, leave it out of {remedy}"
        )


def _grippers(
    trainer: _Trainer, settings: StatsFileSettings, stats: Mapping[str, Any], action: Vector
) -> tuple[list[int], bool]:
    """Returns the action's gripper dimensions, and whether they are only a guess."""
    width = len(stats["mean"])
    if settings.grippers is not None:
        return dimension_numbers(settings.grippers, action.names_for(width), width, "action"), False
    if named := named_grippers(action, width):
        return named, False
    switches = [index for index in range(width) if _is_switch(stats, index)]
    return switches or trainer.grippers.get(width, []), True


def _is_switch(stats: Mapping[str, Any], index: int) -> bool:
    """Tells from its statistics whether a dimension holds only 0 and 1, or only -1 and 1."""
    low, high, mean, std = (stats[name][index] for name in ("min", "max", "mean", "std"))
    # The variance reaches this bound only where every value lies at one of the two ends.
    at_the_ends = math.isclose(std**2, (high - mean) * (mean - low), rel_tol=1e-9)
    return low in (-1, 0) and high == 1 and at_the_ends
