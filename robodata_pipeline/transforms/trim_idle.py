"""Defines the `trim_idle` transform, which cuts the waits at an episode's ends."""

from pydantic import Field

from robodata_pipeline.core.episode import Episode
from robodata_pipeline.transforms.base import Transform, known_fps, trimmed
from robodata_pipeline.transforms.idle import idle_ends, idle_steps


class TrimIdle(Transform):
    """A transform that cuts the wait before the robot moves, and on request the one after."""

    start: bool = True
    end: bool = False  # those steps teach a policy to stop
    margin: float = Field(0, ge=0, le=3600)  # seconds of the wait that stay

    def __call__(self, episode: Episode) -> Episode | None:
        idle = idle_steps(episode)
        if idle.all():
            return None
        margin = round(self.margin * known_fps(episode, "`margin`")) if self.margin else 0
        before, after = idle_ends(idle)
        first = max(before - margin, 0) if self.start else 0
        cut = max(after - margin, 0) if self.end else 0
        return trimmed(episode, first, len(episode) - cut)
