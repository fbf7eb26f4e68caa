"""Defines the `skip_pauses` transform, which keeps a policy from learning to freeze."""

import numpy as np
from pydantic import Field

from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.ranges import as_ranges
from robodata_pipeline.transforms.base import Transform
from robodata_pipeline.transforms.idle import USUAL_FPS, idle_steps


class SkipPauses(Transform):
    """A transform that lets no sample start while the robot pauses for `seconds` or longer."""

    seconds: float = Field(0.5, ge=0, le=3600)  # a shorter halt is part of the motion

    def __call__(self, episode: Episode) -> Episode:
        starts = np.array(episode.starts_sample)
        for start, stop in as_ranges(np.flatnonzero(idle_steps(episode))):
            if stop - start >= self.seconds * (episode.fps or USUAL_FPS):
                starts[start:stop] = False
        return episode.replace(starts_sample=starts)
