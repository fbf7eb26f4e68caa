"""Defines how every source is described, so that nothing after the sources knows a file format.

A source is listed without reading its bulk. Its index holds small, picklable references that a
worker can read on its own. Their paths are relative to the source's root, so that it can move.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core import limits
from robodata_pipeline.core.columns import Column, Columns, Tags
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.gaps import Clock
from robodata_pipeline.core.outcomes import end_early

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

# An encoded still image, a decoded video frame, RGB uint8 [H, W, 3], or None for no image.
# A depth camera's arrays have one channel, of the values as they are stored.
Frame = Any

# Statistics as files hold them: feature, then statistic, then one value per dimension.
StatsTable = dict[str, dict[str, Any]]

# Where one JPEG lies in the episode cache. A size of 0 stands for no image.
FRAME_ADDRESS = np.dtype([("stream", "<u4"), ("size", "<u4"), ("offset", "<u8"), ("check", "<u8")])

MOST_FILLER_STEPS = 2
FLOAT32_MAX = float(np.finfo(np.float32).max)

NO_TASK = -1  # the task number of steps whose table has none
# With a topic's name after it, the tag of the most seconds by which its value lags a step.
AGE_TAG = "largest_age:"

_ON_ARM = re.compile("wrist|hand|gripper|end_?effector|(?<![a-z])eef?(?![a-z])")


class FailedEpisode(BadEpisode):
    """The error that stands for an episode which is left out because its `success` tag is false.

    Such an episode is counted separately from the bad ones.
    """

    def __str__(self) -> str:
        return "the source marks it as failed"


class UpsideDown(NamedTuple):
    """An image that was stored upside down, with its bottom row first."""

    frame: Frame


class Alignment(NamedTuple):
    """Maps each step of an episode to one camera's frame: which stream, and which frame in it."""

    streams: Ints
    positions: Ints
    note: str = ""  # how they were paired, where that deserves a warning

    @classmethod
    def in_one_stream(cls, positions: Ints, note: str = "") -> "Alignment":
        return cls(np.zeros(len(positions), np.int64), positions, note)

    def take(self, steps: slice | Ints) -> "Alignment":
        return Alignment(self.streams[steps], self.positions[steps], self.note)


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
        """Validates an episode's arrays, and drops up to two last steps whose action is NaN.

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
        """Cuts an episode to `count` steps, moving later rewards and end flags onto the last."""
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
        """Yields the per-step arrays of each requested episode in order, or its BadEpisode.

        `parts` are the episodes' numbers within this reader.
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


class Videos(Protocol):
    """The interface of a video decoder that one worker process shares among all its cameras."""

    def frames(self, path: Path, start: float, end: float | None) -> Iterator[tuple[float, Frame]]:
        """Yields the frames of a stretch of video, each with its seconds after `start`."""


class FrameStream(Readable, Protocol):
    """A hashable reader of a sequence of one camera's frames, such as a clip of a video.

    Its frames are read in one pass and cached together.
    """

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        """Yields each of a camera's frames with its time in seconds, or NaN if it has none.

        A BadEpisode's message is a phrase like "is truncated", for the caller to prefix with the
        file.
        """


# Takes a frame stream's next time and frame. A BadEpisode stands for a frame that is unusable.
FrameSink = Callable[[float, Frame], None]


@runtime_checkable
class InterleavedReader(StepReader, Protocol):
    """Reads an episode whose steps and camera frames are mixed in one file, as in a ROS bag."""

    def read_with_frames(self, root: Path, sinks: Mapping[FrameStream, FrameSink]) -> Steps:
        """Returns an episode's steps, and passes its camera frames to `sinks` while reading them.

        Raises BadEpisode if the episode cannot be read.
        """


class CameraTrack(Protocol):
    """The frames of one camera in one episode, and the rule that matches them to its steps."""

    @property
    def streams(self) -> tuple[FrameStream, ...]: ...

    @property
    def cache_key(self) -> tuple[object, ...]: ...

    def align(self, steps: Steps, times: Sequence[Floats]) -> Alignment:
        """Returns which of a camera's frames each step of an episode shows, given their times.

        If the result covers only the first steps, the episode is cut to those.
        """


class Verbatim(Readable, Protocol):
    """A reader of each step's arrays in their stored types, for RoboSet's TFRecord export."""

    def rows(self, root: Path) -> Iterator[Mapping[str, NDArray[Any]]]: ...


def as_fps(value: object) -> float | None:
    """Returns a value from a dataset's metadata as a frame rate, or None if it cannot be one."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return None
    return float(value) if 0 < float(value) < limits.FPS else None


def path_of(readable: Readable) -> str:
    """Returns the path to name in messages: a reader's one file, or the folder of its files."""
    files = readable.files
    return files[0] if len(files) == 1 else f"{posixpath.commonpath(files)}/"


@dataclass(frozen=True, slots=True)
class EpisodeRef:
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
    member: str = ""  # in a pool, the dataset that it comes from
    tags: Tags = field(default_factory=dict)  # from the listing. Its steps may bring more

    @property
    def is_usable(self) -> bool:
        """Tells whether an episode is worth reading: not known to be broken or marked failed."""
        return not (self.fault or self.failed)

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
        """Returns the episode's files, with one folder in place of a camera's many images."""
        return list(dict.fromkeys([*self.step_reader.files, *map(path_of, self.streams())]))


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


class DepthCodes(NamedTuple):
    """The range and scale by which LeRobot encodes depth in metres as a 12-bit video."""

    near: float  # of code 0, which holes get too
    far: float  # of the last code
    shift: float
    is_log: bool


@dataclass(frozen=True)
class Camera:
    """One colour or depth camera of a source, with the settings that its frames are read by."""

    key: str
    required: bool = True  # whether a step without an image makes its episode bad
    one_size: bool = True  # whether an image of an unusual size makes its episode bad
    on_arm: bool | None = None  # where its key does not tell
    orientation: str = "upright"  # as in the settings
    swap_red_blue: bool | None = False  # None where only the user can tell
    trusted: bool = False  # whether its JPEGs may be copied without being decoded
    upside_down: bool | None = False  # whether its frames come so; None if only some episodes' do
    crop: tuple[int, int, int, int] | None = None  # top, left, height, width, of the turned frame
    frame_size: tuple[int, int] | None = None  # of the frames that the crop is meant for
    crop_of: str | None = None  # the colour camera whose crop this depth takes
    is_depth: bool = False
    depth_unit: float | None = None  # the metres that a value of 1 stands for, where that is known
    depth_codes: DepthCodes | None = None  # in place of a unit

    @property
    def cache_key(self) -> tuple[object, ...]:
        """Returns those of the camera's settings that its cached frames depend on."""
        depth = self.is_depth and (self.depth_codes or self.depth_unit)
        return self.orientation, self.swap_red_blue, self.trusted, self.crop, self.frame_size, depth

    @property
    def is_as_stored(self) -> bool:
        """Tells whether a camera gives colour images whose pixels no setting changes."""
        is_turned = self.orientation != "upright"
        return not (is_turned or self.swap_red_blue or self.crop or self.is_depth)

    @property
    def is_on_arm(self) -> bool:
        """Tells whether the camera rides on the arm, by its format or else by its key."""
        return bool(_ON_ARM.search(self.key.lower())) if self.on_arm is None else self.on_arm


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
    infers_failure: bool = False  # whether by a flag that its recorder may just have left unset
    # Raises RobodataError, with the reason, where there are none to use.
    shipped_stats: Callable[[], StatsTable] | None = None
    prefers_shipped_stats: bool = False
    # The statistics that it ships, by its own keys. Set only where trainers look them up so.
    stats_by_key: Callable[[], StatsTable] | None = None
    # The `dtype` and `shape` that it declares for each key of floats, for trainers that check them.
    float_features: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # Returns a reader that takes other columns for the state, and the part that is this episode.
    reader_of: Callable[[EpisodeRef, tuple[str, ...]], tuple[StepReader, int]] | None = None
    carried_over: Mapping[str, Any] = field(default_factory=dict)  # into the manifest
    origin: Mapping[str, str | None] | None = None  # the `url` and `commit` of a remote source
    # The signatures of the data files that the listing read, to notice a change since.
    listed_from: Mapping[str, tuple[int, ...] | None] = field(default_factory=dict)
