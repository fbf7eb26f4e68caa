"""Defines the base classes of transforms, and the helpers that several of them share."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import model_validator

from robodata_pipeline.config.settings import Settings
from robodata_pipeline.core.arrays import Floats
from robodata_pipeline.core.columns import take_steps
from robodata_pipeline.core.dimensions import dimension_numbers
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.outcomes import end_early
from robodata_pipeline.core.source import Vector


class Transform(Settings):
    """The base class of transforms, each of which changes a dataset's episodes one at a time.

    A subclass's fields are its options. Its result may depend only on those and on the episode.
    """

    reads_every_column: ClassVar[bool] = False  # else it gets only the entry's `columns`

    @abstractmethod
    def __call__(self, episode: Episode) -> Episode | None:
        """Applies this transform to an episode, and returns the result, or None to drop it.

        Raising RobodataError stops the build.
        """

    def doubts(self, episode: Episode) -> bool:
        """Tells whether an episode suggests that this transform is wrong for the dataset.

        Such episodes are later passed together to `check_doubted`, which may stop the build.
        """
        return False

    def check_doubted(self, episodes: Sequence[Episode], action: Vector) -> None:
        """Raises RobodataError if suspect episodes show that this transform is wrong for the data.

        `episodes` are some of those for which `doubts` returned true, as they were before this
        transform. The check must not change any result, so that adding an episode does not require
        transforming the others again.
        """


class NamedVector(NamedTuple):
    """An episode's state or action, [T, dimensions], with the names of its dimensions."""

    what: str
    values: Floats
    names: tuple[str, ...]

    @classmethod
    def of(cls, episode: Episode, what: str) -> "NamedVector":
        return cls(what, getattr(episode, what), getattr(episode, f"{what}_names"))

    def numbers(self, chosen: Iterable[int | str]) -> list[int]:
        """Returns the indices of the state or action dimensions chosen by number or name."""
        return dimension_numbers(list(chosen), self.names, self.values.shape[1], self.what)

    def put_in(self, episode: Episode) -> Episode:
        """Returns a copy of the episode that has these values as its state or action."""
        changes: dict[str, Any] = {self.what: self.values, f"{self.what}_names": self.names}
        return episode.replace(**changes)


class OfDimensions(Transform):
    """A base class for transforms that change chosen dimensions of the state or the action.

    Its fields `state` and `action` name those dimensions.
    """

    @model_validator(mode="after")
    def _check_some(self) -> Self:
        if not self._chosen():
            raise ValueError("it needs `state` or `action`, with the dimensions")
        return self

    def _chosen(self) -> dict[str, Any]:
        return {what: chosen for what in ("state", "action") if (chosen := getattr(self, what))}

    def __call__(self, episode: Episode) -> Episode:
        for what in self._chosen():
            vector = NamedVector.of(episode, what)
            episode = self.change(vector, self.dimensions(vector)).put_in(episode)
        return episode

    def dimensions(self, vector: NamedVector) -> list[int]:
        """Returns the indices of the state or action dimensions that this transform changes."""
        return vector.numbers(getattr(self, vector.what))

    @abstractmethod
    def change(self, vector: NamedVector, dimensions: list[int]) -> NamedVector: ...


def trimmed(episode: Episode, start: int, stop: int) -> Episode:
    """Cuts an episode to the steps from `start` to `stop`.

    Rewards and flags such as `done` in the steps cut from the end move to the new last step.
    """
    columns = take_steps(end_early(episode.columns, stop), slice(start, None))
    return episode.take(slice(start, stop)).replace(columns=columns)


def known_fps(episode: Episode, purpose: str) -> float:
    """Returns an episode's fps, or raises an error that says that `purpose` needs one."""
    if not episode.fps:
        raise RobodataError(
            f"{purpose} needs the source's rate, which it does not state. Set the dataset's `fps`."
        )
    return episode.fps
