"""Finds the steps at which the robot stands still, whatever its units."""

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.episode import Episode


def idle_steps(episode: Episode) -> NDArray[np.bool_]:
    """[T]: true where neither the state nor the action is about to change."""
    values = np.hstack([episode.state, episode.action])
    change = np.abs(np.diff(values, axis=0, append=values[-1:]))
    return np.asarray((change <= 0.004 * np.ptp(values, axis=0)).all(axis=1))
