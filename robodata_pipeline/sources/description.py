"""Defines what a format says about a source, and how it reads one.

The user's settings play no part.

A format's `scan` returns a `Description`. The resolver applies the dataset's entry to it, and asks
it for a `RowReader` and for the cameras' tracks of each episode.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Floats, Ints, StatsTable
from robodata_pipeline.core.cameras import Camera, CameraTrack
from robodata_pipeline.core.columns import Column, Tag
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.gaps import Clock
from robodata_pipeline.core.source import Verbatim
from robodata_pipeline.core.steps import Readable
from robodata_pipeline.sources.cameras import Sampled, Unfit
from robodata_pipeline.sources.image_arrays import Levels

Keys = tuple[str, ...]

SUCCESS_TAG = "success"  # False for an episode that the source marks as failed


class Placement(NamedTuple):
    """How a ROS bag was resampled into steps: their timing, and which frame each one shows."""

    frames: Ints  # [rows, cameras], the frame that each row shows
    grid: Sequence[float]  # the first row's time, and the period, in seconds
    clocks: Sequence[Clock]  # the rows at which each topic has lost messages
    trimmed_start: int  # rows that were cut before the first
    trimmed_end: int
    notes: Sequence[str]  # oddities that leave the episode sound


class Rows(NamedTuple):
    """One episode's columns and tags as they are stored, before state and action are assembled.

    Each requested key is either in `columns` or, if unreadable, in `faults`. Lengths, shapes and
    types are checked later.
    """

    columns: Mapping[str, NDArray[Any]]
    faults: Mapping[str, BadEpisode] = {}  # why a key cannot be read
    tags: Mapping[str, Tag] = {}
    inherited_tags: Keys = ()  # those of `tags` that it has from a group of episodes
    fault: BadEpisode | None = None  # why the rows, though they were read, are no sound episode
    numbers: Ints | None = None  # each row's place in its table; by default 0, 1, 2, ...
    first_frame: int = 0  # the number that the table's own counter gives the first row
    tasks: Ints | None = None  # each row's key in `Description.tasks`
    seconds: Floats | None = None  # each row's time, where the format defines its clock
    skip: NDArray[np.bool_] | None = None  # the rows that the recorder flagged to be left out
    has_final_observation: bool = False  # the state has one row more than the action
    has_invalid_last_action: bool = False  # the last row's action is only filler
    placement: Placement | None = None

    @classmethod
    def of(cls, keys: Iterable[str], read: Callable[[str], NDArray[Any]]) -> "Rows":
        """Returns an episode's columns as `Rows`, with the error of each unreadable one.

        `read` is called once for each key.
        """
        columns, faults = {}, {}
        for key in keys:
            try:
                columns[key] = read(key)
            except BadEpisode as fault:
                faults[key] = fault
        return cls(columns, faults)


class RowReader(Readable, Protocol):
    """The interface for reading the per-step arrays of episodes that lie in the same files.

    Each episode is requested by a number. A reader must be picklable and hashable.
    """

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Rows | BadEpisode]:
        """Yields the columns of each requested episode in order, or an error naming its file.

        A BadEpisode that it raises stands for all the episodes that it has not yielded yet.
        """

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        """Yields a hash of each episode's recorded numbers, to recognise it after renumbering.

        The hash comes from `identity_of`, and must not depend on which columns were requested.
        If it raises BadEpisode, the remaining episodes have no hash.
        """


class ListedEpisode(NamedTuple):
    """What is known of an episode without reading its rows."""

    name: str  # unchanged when the source moves or grows
    place: Any  # whatever its own format needs to find it again
    number: int | None = None  # unless each has one of its own, they are numbered by position
    fault: str | None = None
    fps: float | None = None
    tags: Mapping[str, Tag] = {}
    length: int | None = None  # in steps, according to the source's metadata
    instruction: str = ""  # of the whole episode
    tasks: tuple[str, ...] = ()  # which texts of `Description.tasks` the metadata gives it
    stem: str | None = None  # names its exported files; by default, its number does
    verbatim: Verbatim | None = None  # its rows as stored, for an export that copies them


class FoundImages(NamedTuple):
    """An array, video or topic in a dataset that looks like a camera's images, usable or not."""

    unfit: Unfit | None = None
    # Returns a few of its frame streams, where black and white must be told from the pixels.
    samples: Callable[[], Sequence[Sampled]] = tuple
    # Returns the camera, where its key does not say all. It may refuse one that has been chosen.
    camera: Callable[[], Camera] | None = None
    may_be_depth: bool = False  # whether only the user can say that it holds depth
    is_apart: bool = False  # whether a column of the same key is something else


class Selection(NamedTuple):
    """The keys of the state, action, cameras and other columns that are to be read of a dataset."""

    columns: Keys  # all that are to be read, including the state's and the action's
    state: Keys = ()
    action: Keys = ()  # empty where the action is the next state
    cameras: Keys = ()
    depth: Keys = ()  # those of `cameras` that are read as distances
    instruction: str | None = None  # a column or a tag


class Description(ABC):
    """The episodes, columns and images found in a dataset. Each format has a subclass."""

    root: Path  # the paths of readers and frame streams are relative to it
    episodes: Sequence[ListedEpisode]
    columns: Mapping[str, Column]
    usual_state: Sequence[Keys]  # the first whose keys are all among `columns` is the default
    usual_action: Sequence[Keys]  # (NEXT_STATE,) may be one of them

    hint: str = ""  # is added to a message about the keys of the state or the action
    images: Mapping[str, FoundImages] = {}  # in the source's own order
    unreadable_columns: Mapping[str, str] = {}  # by key, a reason such as "holds bytes"
    bookkeeping: Keys = ()  # columns such as row counters, which are read only if they are named
    has_nested_keys: bool = True  # whether "obs/pos" is best known as "pos"
    tasks: Mapping[int, str] | None = None  # None unless `Rows.tasks` gives the instructions
    instruction_key: str | None = None  # of the column with the instruction, where that is fixed
    text_tags: Keys = ()  # the tags of `Rows` that may hold the instruction
    texts_vary: bool = False  # whether each episode is searched for its instruction by itself
    clock: str | None = None  # the column of timestamps, where its name is no usual one
    # Whether the recorder writes its mark of success even when nobody sets it.
    infers_failure: bool = False
    success_column: str | None = None  # such a mark, which a successful episode sets in some row
    solved_tag: str | None = None  # such a mark among the listed tags, beside a sure `success`
    robot_type: str | None = None
    # The named stretches of a key's dimensions, such as "left_arm", by role and key.
    groups: Mapping[tuple[str, str], Mapping[str, tuple[int, int]]] = {}
    # The following are passed on to `SourceIndex`, which explains them.
    listed_from: Mapping[str, tuple[int, ...] | None] = {}
    stats_by_key: Callable[[], StatsTable] | None = None
    float_features: Mapping[str, Mapping[str, Any]] = {}
    prefers_shipped_stats: bool = False
    carried_over: Mapping[str, Any] = {}
    is_interleaved: bool = False  # then its `RowReader`s have `read_with_frames` too
    overview: Sequence[tuple[str, ...]] = ()

    def spell_out(self, state: Keys, action: Keys, columns: Keys) -> tuple[Keys, Keys]:
        """Returns the column keys that the user's names for the state and the action stand for.

        A format with too many possible keys to list, such as patterns of ROS joints, adds the named
        ones to its `columns` here. Empty `state` or `action` means the format's default.
        """
        return state, action

    def place_steps(self, selection: Selection) -> float | None:
        """Sets the steps' times for a format that has no steps of its own, such as a ROS bag.

        The times depend on the selected columns. Returns the fps that it chose, or None. It is
        called once, before any steps or frames are read.
        """
        return None

    @abstractmethod
    def reader(self, episode: ListedEpisode, selection: Selection) -> tuple[RowReader, int]:
        """Returns a reader of an episode's selected columns, and the episode's number within it.

        One reader may serve several episodes that share files. This is called for episodes with a
        fault too, since their files may only need to be fetched.
        """

    def track(self, episode: ListedEpisode, key: str, levels: Levels | None) -> CameraTrack | None:
        """Returns one camera's frames in an episode, with the rule that pairs them with steps.

        `levels` are the pixel values of black and white. It returns None if the episode was
        recorded without this camera, and raises BadEpisode if frames are missing that should be
        there.
        """
        return None

    def warnings(self, selection: Selection) -> list[str]:
        """Returns the warnings about a dataset. It is called after all cameras' tracks are made."""
        return []

    def shipped_stats(self, selection: Selection) -> Callable[[], StatsTable] | None:
        """Returns a function that reads the statistics that a dataset came with, if it has any."""
        return None
