"""What a transform provides."""

from abc import abstractmethod

from robodata_pipeline.config.settings import Settings
from robodata_pipeline.core.episode import Episode


class Transform(Settings):
    """Its fields are its options. They and the episode alone must decide the result."""

    @abstractmethod
    def __call__(self, episode: Episode) -> Episode | None:
        """None drops the episode. A RobodataError stops the build."""
