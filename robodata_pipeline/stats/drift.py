"""Measures how far the data has moved away from pinned statistics."""

from dataclasses import dataclass

import numpy as np

from robodata_pipeline.core.arrays import StatsTable
from robodata_pipeline.normalize import CONSTANT_BELOW

PIN_AGAIN_AT = 0.5  # pinned standard deviations


@dataclass(frozen=True)
class Drift:
    """The largest drift of a dataset's state or action from the statistics pinned for it.

    It is a change in one dimension's mean or std, measured in pinned standard deviations.
    """

    stds: float  # by how many pinned standard deviations
    statistic: str  # the "mean" or the "std" has moved
    feature: str
    dimension: int

    def in_short(self) -> str:
        return f"the data has drifted by {self.stds:.2f} standard deviations"

    def __str__(self) -> str:
        where = f"the {self.statistic} of {self.feature} dimension {self.dimension}"
        return f"{self.in_short()} ({where})" if self.stds else self.in_short()

    def warnings(self, name: str) -> list[str]:
        if self.stds < PIN_AGAIN_AT:
            return []
        return [
            f"{self} from the pinned statistics. Run `robodata pin {name}` before you train a new "
            "policy; one that is trained already needs the statistics that it had"
        ]


def largest_drift(pinned: StatsTable, true: StatsTable) -> Drift | None:
    drifts = []
    for feature, given in pinned.items():
        for statistic in ("mean", "std") if {"mean", "std"} <= given.keys() else ():
            unit = np.array(given["std"])
            gaps = np.abs(np.subtract(true[feature][statistic], given[statistic]))
            # A constant that has come to move has a warning of its own.
            stds = gaps / np.where(unit < CONSTANT_BELOW, np.inf, unit)
            drifts.append(Drift(float(stds.max()), statistic, feature, int(stds.argmax())))
    return max(drifts, key=lambda drift: drift.stds, default=None)
