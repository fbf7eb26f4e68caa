"""Defines a source's cameras, the readers of their frames, and how frames are matched to steps."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.steps import Readable, StepReader, Steps

# An encoded still image, a decoded video frame, RGB uint8 [H, W, 3], or None for no image.
# A depth camera's arrays have one channel, of the values as they are stored.
Frame = Any

# Where one JPEG lies in the episode cache. A size of 0 stands for no image.
FRAME_ADDRESS = np.dtype([("stream", "<u4"), ("size", "<u4"), ("offset", "<u8"), ("check", "<u8")])

_KEY_GROUPS = re.compile(r"^((observations?|obs|images?|data)[/.])+")
_ON_ARM = re.compile("wrist|hand|gripper|end_?effector|(?<![a-z])eef?(?![a-z])")


def plain_name(key: str) -> str:
    """Returns a camera's key as any format might have it: "top" for "observation.images.top"."""
    return re.sub(r"[^\w-]+", "_", _KEY_GROUPS.sub("", key)).strip("_")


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
    pooled_keys: tuple[str, ...] = ()  # in a pool, the sorted keys of the cameras in its slot
    is_renamed: bool = False  # whether `key` is our name for it, and not the source's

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
