"""Defines how every source is described, so that nothing after the sources knows a file format.

A source is listed without reading its bulk. Its index holds small, picklable references that a
worker can read on its own. Their paths are relative to the source's root, so that it can move.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from robodata_pipeline.core import limits
from robodata_pipeline.core.arrays import StatsTable
from robodata_pipeline.core.cameras import Camera, CameraTrack, FrameStream
from robodata_pipeline.core.columns import Column, Tags
from robodata_pipeline.core.labels import NO_LABELS, Labels
from robodata_pipeline.core.records import Slotted
from robodata_pipeline.core.steps import NO_TASK, Readable, StepReader, path_of

# With a topic's name after it, the tag of the most seconds by which its value lags a step.
AGE_TAG = "largest_age:"


class Verbatim(Readable, Protocol):
    """A reader of each step's arrays in their stored types, for RoboSet's TFRecord export."""

    def rows(self, root: Path) -> Iterator[Mapping[str, NDArray[Any]]]: ...


def as_fps(value: object) -> float | None:
    """Returns a value from a dataset's metadata as a frame rate, or None if it cannot be one."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return None
    return float(value) if 0 < float(value) < limits.FPS else None


def handle_of(number: int, name: str) -> int | str:
    """Returns an episode's number for a message, or its name if the number is a long hash."""
    is_hashed = number // limits.EPISODES_OF_A_SOURCE in limits.SOURCE_HASHES
    return name if is_hashed and "#" in name else number


def label_of(number: int, name: str) -> str:
    """Names an episode for people, as "episode 3", "episode 3 (demo_7)" or "episode monday#3"."""
    plain = f"episode {handle_of(number, name)}"
    return plain if name in (plain, handle_of(number, name)) else f"{plain} ({name})"


@dataclass(frozen=True, slots=True)
class EpisodeRef(Slotted):
    """A reference to an unread episode: its names, and the readers of its steps and frames."""

    number: int  # goes into sample keys
    name: str  # unchanged when the source moves or grows
    step_reader: StepReader
    part: int  # which of the step reader's episodes
    tracks: tuple[CameraTrack | None, ...]  # one for each camera; None where it was not mounted
    tasks: Mapping[int, str]
    fault: str | None = None  # already known from the listing
    failed: bool = False  # whether it is left out for its tag `success`, whatever its fault
    stem: str | None = None  # names its exported files; default: its number
    verbatim: Verbatim | None = None
    instruction: str = ""  # of the whole episode, from outside its table
    listed_steps: int | None = None  # its length according to the source's metadata
    listed_tasks: tuple[str, ...] = ()  # likewise, which of `tasks` it shows
    fps: float | None = None  # steps in a second, where the source says
    member: str = ""  # in a pool or a collection, the source that it comes from
    member_folder: str = ""  # in a collection, that source's folder, with which its files start
    tags: Tags = field(default_factory=dict)  # from the listing. Its steps may bring more
    labels: Labels = NO_LABELS  # the user's, which outrank those

    @property
    def is_usable(self) -> bool:
        """Tells whether an episode is worth reading: not known to be broken or marked failed."""
        return not (self.fault or self.failed)

    @property
    def handle(self) -> int | str:
        return handle_of(self.number, self.name)

    def text_of(self, task: int, in_table: Sequence[str]) -> str | None:
        """Returns the instruction for a task number, or None if the source has none."""
        if task in self.tasks:
            return self.tasks[task]
        if self.instruction and (task == NO_TASK or not self.tasks):
            return self.instruction
        return in_table[task] if 0 <= task < len(in_table) else None

    def streams(self) -> list[FrameStream]:
        return [stream for track in self.tracks if track for stream in track.streams]

    def files(self) -> list[str]:
        """Returns every file that the episode's steps and frames are read from."""
        of_streams = (file for stream in self.streams() for file in stream.files)
        return list(dict.fromkeys([*self.step_reader.files, *of_streams]))

    def paths(self) -> list[str]:
        """Lists the files that an episode is read from, with one folder for a camera's many images.

        The paths are relative to the episode's source dataset, so they stay the same if that moves.
        """
        paths = dict.fromkeys([*self.step_reader.files, *map(path_of, self.streams())])
        return [path.removeprefix(self.member_folder) for path in paths]


@dataclass(frozen=True)
class Vector:
    """The makeup of the state or action vector: its keys in the source, and its dimension names."""

    keys: tuple[str, ...]
    names: tuple[str, ...] = ()  # of the dimensions, where the source gives them
    groups: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # such as "left_arm"
    renamed: bool = False  # by a transform, so that the keys no longer say what it measures

    def names_for(self, width: int) -> list[str]:
        """Returns the state's or action's dimension names if there are `width` of them, else []."""
        return list(self.names) if len(self.names) == width else []


@dataclass(frozen=True)
class SourceIndex:
    """The episodes, cameras and columns found in a source dataset, without steps or frames."""

    format: str
    root: Path
    episodes: Sequence[EpisodeRef]
    state: Vector
    action: Vector
    cameras: tuple[Camera, ...]  # colour first, then depth
    tasks: Mapping[int, str]  # the numbering that the output keeps
    warnings: tuple[str, ...] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)  # other images, each with the reason
    # Every column that can be read, by key. The format's own bookkeeping is not among them.
    columns: Mapping[str, Column] = field(default_factory=dict)
    left_out_columns: Mapping[str, str] = field(default_factory=dict)  # the others, each with why
    robot_type: str | None = None
    is_interleaved: bool = False  # whether its step readers are each an `InterleavedReader`
    overview: Sequence[tuple[str, ...]] = ()  # a table of what it holds, for people, with a heading
    numbers_shift: bool = False  # whether episode numbers are positions, which new files shift
    is_collection: bool = False  # whether it joins the sources that a pattern or `sources` finds
    unlisted: tuple[str, ...] = ()  # a collection's sources that are excluded, and unreadable too
    infers_failure: bool = False  # whether by a flag that its recorder may just have left unset
    # Raises RobodataError, with the reason, where there are none to use.
    shipped_stats: Callable[[], StatsTable] | None = None
    prefers_shipped_stats: bool = False
    # The statistics that it ships, by its own keys. Set only where trainers look them up so.
    stats_by_key: Callable[[], StatsTable] | None = None
    # The `dtype` and `shape` that it declares for each key of floats, for trainers that check them.
    float_features: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # Returns a reader that takes other columns for the state, and the part that is this episode.
    # Set only where every column is to be measured, since it keeps the whole listing in memory.
    reader_of: Callable[[EpisodeRef, tuple[str, ...]], tuple[StepReader, int]] | None = None
    carried_over: Mapping[str, Any] = field(default_factory=dict)  # into the manifest
    origin: Mapping[str, str | None] | None = None  # the `url` and `commit` of a remote source
    # The signatures of the data files that the listing read, to notice a change since.
    listed_from: Mapping[str, tuple[int, ...] | None] = field(default_factory=dict)
