"""Defines the per-step arrays that a source gives for an episode, and how they are checked."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from robodata_pipeline.core import limits
from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.columns import Columns, Tags
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.gaps import Clock
from robodata_pipeline.core.outcomes import end_early

MOST_FILLER_STEPS = 2
FLOAT32_MAX = float(np.finfo(np.float32).max)

NO_TASK = -1  # the task number of steps whose table has none


class FailedEpisode(BadEpisode):
    """The error that stands for an episode which is left out because its `success` tag is false.

    Such an episode is counted separately from the bad ones.
    """

    def __str__(self) -> str:
        return "the source marks it as failed"


@dataclass(frozen=True)
class Steps:
    """An episode's per-step arrays, such as state and action: un-normalised and in time order."""

    state: Floats  # [T, S]
    action: Floats  # [T, A]
    task: Ints  # [T], keys of `EpisodeRef.tasks`, or else positions in `texts`
    row: Ints  # [T], each step's row in its table
    time: Floats  # [T] by its table's clock, which only in LeRobot must count seconds; or NaN
    trimmed: int = 0  # steps dropped from the end
    trimmed_start: int = 0  # steps before the first, at which some topic had not begun
    skipped: int = 0  # rows that the recorder flagged to be left out
    first_frame: int = 0  # the number that its table gives the first step
    texts: Sequence[str] = ()  # by task, where the table itself holds the instructions
    key_widths: Mapping[str, int] = field(default_factory=dict)  # of the keys that were joined
    # Each camera's frame [T, cameras], where the reader pairs frames with steps.
    frames: Ints = field(default_factory=lambda: np.zeros((0, 0), np.int64))
    grid: Sequence[float] = ()  # where settings place the steps: the first's time, and the period
    clocks: Sequence[Clock] = ()  # of the topics, in place of `time`
    notes: Sequence[str] = ()  # oddities that leave it sound
    columns: Columns = field(default_factory=dict)  # by the source's key
    tags: Tags = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.action)

    @property
    def recorded(self) -> int:
        """Returns how many steps the episode had before its end was trimmed."""
        return len(self) + self.trimmed

    def checked(self) -> "Steps":
        """Returns an episode's steps, validated and without up to two last NaN-action steps.

        Raises BadEpisode if what is left cannot be trained on.
        """
        kept = len(self)
        while (
            kept > max(len(self) - MOST_FILLER_STEPS, 0) and np.isnan(self.action[kept - 1]).any()
        ):
            kept -= 1
        if kept == 0:
            raise BadEpisode("it has no steps")
        if kept > limits.EPISODE_STEPS:
            raise BadEpisode(f"it has {kept:,} steps; the limit is {limits.EPISODE_STEPS:,}")
        check_values("state", self.state[:kept])
        check_values("action", self.action[:kept])
        return self.first(kept)

    def first(self, count: int) -> "Steps":
        """Returns an episode's first `count` steps.

        The rewards and end flags of the steps that are cut off move to the last step that is kept.
        """
        if count == len(self):
            return self
        arrays = {name: array[:count] for name, array in self.arrays().items()}
        columns = end_early(self.columns, count)
        return replace(self, **arrays, columns=columns, trimmed=self.trimmed + len(self) - count)

    def arrays(self) -> dict[str, Any]:
        names = "state", "action", "task", "row", "time", "frames"
        return {name: getattr(self, name) for name in names}


def check_values(name: str, values: Floats) -> None:
    """Raises BadEpisode if a state or an action is too wide, or not finite as float32."""
    if not 0 < values.shape[1] <= limits.DIMENSIONS:
        raise BadEpisode(
            f"its {name} has {values.shape[1]:,} dimensions; 1 to {limits.DIMENSIONS:,} are allowed"
        )
    if not np.abs(values).max() <= FLOAT32_MAX:
        step, dimension = np.argwhere(~(np.abs(values) <= FLOAT32_MAX))[0]
        raise BadEpisode(
            f"its {name} is {values[step, dimension]} at step {step}, dimension {dimension}"
        )


class Readable(Protocol):
    """The base of the readers of steps and frames, whose results are cached until files change."""

    @property
    def files(self) -> tuple[str, ...]:
        """Returns the files that a reader of steps or frames needs, relative to their dataset."""

    @property
    def cache_key(self) -> tuple[object, ...]:
        """Returns what a reader's cached result depends on besides its files, as JSON values."""


class StepReader(Readable, Protocol):
    """Reads the states, actions and other per-step arrays of episodes that are stored together.

    It must be hashable.
    """

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Steps | BadEpisode]:
        """Yields the per-step arrays of each requested episode, or a BadEpisode if it is bad.

        `parts` are the episodes' numbers within this reader, in the order wanted.
        """

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        """Yields a hash of each episode's recorded numbers, to recognise it after renumbering.

        The hash must not depend on which columns are chosen as state and action.
        """


def checked_steps(
    table: StepReader, root: Path, parts: Sequence[int]
) -> Iterator[Steps | BadEpisode]:
    """Reads episodes' per-step arrays, and yields each trimmed and validated, or its BadEpisode."""
    for steps in table.read(root, parts):
        try:
            yield steps.checked() if isinstance(steps, Steps) else steps
        except BadEpisode as fault:
            yield fault


def path_of(readable: Readable) -> str:
    """Returns the path to name in messages: a reader's one file, or the folder of its files."""
    files = readable.files
    return files[0] if len(files) == 1 else f"{posixpath.commonpath(files)}/"
