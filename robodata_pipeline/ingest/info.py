"""Summarises an episode once it has been read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from robodata_pipeline.core.columns import Tag
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.hashing import KEY_LENGTH
from robodata_pipeline.core.source import AGE_TAG, EpisodeRef
from robodata_pipeline.core.steps import FailedEpisode


class EpisodeInfo(NamedTuple):
    """A summary of an episode that has been read and checked.

    The cache keeps one for every episode, so that an unchanged episode is not opened again.
    """

    fault: str | None = None
    steps: int = 0
    trimmed: int = 0
    state_width: int = 0
    action_width: int = 0
    tasks: Sequence[int] = ()  # in order of appearance
    texts: Sequence[str] = ()
    key_widths: Mapping[str, int] = {}
    digest: str = ""  # of all that reaches a shard. It starts with that of the recorded arrays
    transformed_arrays_digest: str = ""
    image_sizes: Sequence[Sequence[Sequence[int]]] = ()  # by camera, each distinct size
    images: Sequence[int] = ()  # by camera, how many steps have one
    placeholders: Sequence[Sequence[int] | None] = ()  # by camera, the size of a black stand-in
    subsampling: Sequence[int] = ()  # by camera, of its JPEGs; 0 where they are the source's own
    notes: Sequence[str] = ()  # oddities that leave it sound
    trimmed_start: int = 0  # `trimmed` counts those at the end
    repeats_state: bool = False  # whether its action does
    columns_digest: str = ""  # of every column that was read
    tags: Mapping[str, Tag] = {}
    pairings: Sequence[str] = ()  # by camera, a digest of which frame goes with which step
    failed: bool = False  # whether it is left out for its tag `success`. Then it has no fault
    # These four let `robodata diff` tell what has changed in it. A column that is blank, and only
    # there since `segments` set it in another episode, does not count.
    packed_digest: str = ""  # of the columns that reach the samples
    exported_digest: str = ""  # of all columns
    frames_digest: str = ""
    switches_digest: str = ""  # of the steps at which its instruction changes
    column_types: str = "{}"  # as `ingest.columns.column_types` gives them

    @classmethod
    def as_listed(cls, episode: EpisodeRef) -> "EpisodeInfo":
        """Returns the summary of an episode known to be failed or bad before its steps are read."""
        return cls(failed=True) if episode.failed else cls(episode.fault)

    @classmethod
    def of_fault(cls, fault: BadEpisode) -> "EpisodeInfo":
        """Returns an episode summary that records why the episode is left out.

        A FailedEpisode marks it as a failed demonstration. Any other error is kept as its message.
        """
        return cls(failed=True) if isinstance(fault, FailedEpisode) else cls(str(fault))

    @property
    def is_sound(self) -> bool:
        """Tells whether the episode is neither bad nor left out as failed."""
        return not (self.fault or self.failed)

    @property
    def arrays_digest(self) -> str:
        """Returns a hash of the episode's states and actions, after any transforms."""
        return self.transformed_arrays_digest or self.digest[:KEY_LENGTH]

    @property
    def widths(self) -> tuple[int, int]:
        return self.state_width, self.action_width

    @property
    def all_trimmed(self) -> int:
        return self.trimmed_start + self.trimmed


def repeats_state(state: NDArray[Any], action: NDArray[Any]) -> bool:
    """Tells whether most of the action's dimensions that vary are copies of some of the state's."""
    # One of the two may have been stored with fewer digits.
    state, action = state.T.astype(np.float32, "C"), action.T.astype(np.float32, "C")
    varying = action[action.min(axis=1) < action.max(axis=1)]
    measured = {values.tobytes() for values in state}
    return 2 * sum(values.tobytes() in measured for values in varying) > len(varying)


def largest_ages(infos: Iterable[EpisodeInfo]) -> dict[str, float]:
    """Returns, by ROS topic, the most seconds that a message lags its step in these episodes."""
    largest: dict[str, float] = {}
    for info in infos:
        for name, age in info.tags.items():
            if name.startswith(AGE_TAG) and isinstance(age, float):
                topic = name.removeprefix(AGE_TAG)
                largest[topic] = max(age, largest.get(topic, 0.0))
    return largest


def switches_digest(tasks: NDArray[Any]) -> str:
    """Returns a hash of the steps at which an episode's instruction changes, or "" if none.

    It also covers which instructions recur, but not the numbers of their tasks.
    """
    (starts,) = np.nonzero(tasks[1:] != tasks[:-1])
    if not len(starts):
        return ""
    _, first_steps, which = np.unique(tasks, return_index=True, return_inverse=True)
    return digest_of(starts, first_steps[which[starts + 1]])


def digest_of(*arrays: NDArray[Any]) -> str:
    """Hashes the shapes and bytes of some arrays."""
    digest = xxhash.xxh3_128()
    for array in arrays:
        digest.update(str(array.shape).encode() + array.tobytes())
    return digest.hexdigest()
