"""Defines the `shift_action` transform, which moves actions in time."""

from pydantic import Field

from robodata_pipeline.core import limits
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.transforms.base import Transform, trimmed


class ShiftAction(Transform):
    """A transform that pairs each observation with a later action, or an earlier one."""

    steps: int = Field(gt=-limits.EPISODE_STEPS, lt=limits.EPISODE_STEPS)

    def __call__(self, episode: Episode) -> Episode | None:
        """Gives step t the action of step t + `steps`, and drops the steps left without one."""
        count, first = len(episode) - abs(self.steps), max(-self.steps, 0)
        if count <= 0:
            return None
        action = episode.action[first + self.steps :][:count]
        return trimmed(episode, first, first + count).replace(action=action)
