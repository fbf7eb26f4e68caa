"""Reads a recording in one pass: its cameras' frames as they come, and its rows at the end."""

import math
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.cameras import Frame, FrameSink, FrameStream, Videos
from robodata_pipeline.core.columns import TEXT, ColumnValues
from robodata_pipeline.core.errors import BadEpisode, naming, some_of
from robodata_pipeline.core.source import AGE_TAG
from robodata_pipeline.sources.bags import clocks
from robodata_pipeline.sources.bags.bag import Bag
from robodata_pipeline.sources.bags.cameras import CameraTopic
from robodata_pipeline.sources.bags.clocks import Signal, Timeline, Times
from robodata_pipeline.sources.bags.columns import TopicNumbers, TopicTexts
from robodata_pipeline.sources.bags.containers import Channel
from robodata_pipeline.sources.bags.decoding import decode, stamp_reader
from robodata_pipeline.sources.bags.identity import grid_of, identity_of_files
from robodata_pipeline.sources.bags.losses import check_start, clock_of
from robodata_pipeline.sources.bags.recordings import BagFiles
from robodata_pipeline.sources.bags.series import Key, Series
from robodata_pipeline.sources.bags.tags import tags_of
from robodata_pipeline.sources.description import Placement, Rows

# JSON has no fixed fields, and any time may be too large for 64 bits.
_MALFORMED = BadEpisode, AttributeError, TypeError, ValueError, OverflowError


class ReadPlan(NamedTuple):
    """The columns and cameras to read from every bag, and how messages are matched to steps."""

    state: tuple[Key, ...]
    action: tuple[Key, ...]  # none for the next state
    cameras: tuple[tuple[str, str], ...]  # each one's topic and, for depth, its encoding
    carried: tuple[Key, ...]  # the other columns, which have no say in where the steps lie
    instruction: str | None  # which of those it is
    fps: float
    clock: str
    max_ages: tuple[tuple[str, float], ...]  # by topic, where the settings give one
    trim_start: bool
    trim_end: bool


@dataclass(frozen=True)
class TopicFrames:
    """Reads a camera's frames from a ROS bag, one frame for each message on its topic."""

    recording: BagFiles
    topic: str
    depth_label: str

    @property
    def files(self) -> tuple[str, ...]:
        return self.recording.files

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "topic frames", self.topic, self.depth_label

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        """Yields (NaN, image) for each frame on a camera's ROS topic, with None for a bad image.

        NaN stands for the frame's time. It reads only this topic, for exports of exact pixels.
        """
        camera = CameraTopic(self.depth_label, wants_frames=True)
        for channel, _, data in Bag(root, self.recording).messages({self.topic}):
            with naming(f"at {self.topic}"):
                frames = [*camera.add(decode(channel, data))]
            yield from ((math.nan, None if isinstance(f, BadEpisode) else f) for f in frames)
        yield from ((math.nan, frame) for frame in camera.finish())


@dataclass(frozen=True)
class RecordingReader:
    """Reads one bag as a table of steps, each of which has every topic's latest message."""

    recording: BagFiles
    wanted: ReadPlan

    @property
    def files(self) -> tuple[str, ...]:
        return self.recording.files

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "recording", *self.wanted

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Rows]:
        yield self.read_with_frames(root, {})

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        yield identity_of_files(root, self.recording.parts)

    def read_with_frames(self, root: Path, sinks: Mapping[FrameStream, FrameSink]) -> Rows:
        by_topic = {
            stream.topic: sink for stream, sink in sinks.items() if isinstance(stream, TopicFrames)
        }
        with _Pass(self.wanted, by_topic) as reading:
            return reading.rows_of(Bag(root, self.recording))


@dataclass
class _Topic:
    """Collects the times, the values and the frames of one topic's messages."""

    series: list[Series] = field(default_factory=list)  # of the state and the action
    carried: list[TopicNumbers | TopicTexts] = field(default_factory=list)
    faults: dict[Key, BadEpisode] = field(default_factory=dict)  # of the carried columns
    camera: CameraTopic | None = None
    sink: FrameSink = lambda time, frame: None
    logged: "array[int]" = field(default_factory=lambda: array("q"))
    stamped: "array[int]" = field(default_factory=lambda: array("q"))
    stamp_readers: dict[Channel, Callable[[Any], int]] = field(default_factory=dict)

    @property
    def times(self) -> Times:
        return Times(np.asarray(self.logged), np.asarray(self.stamped))

    def add(self, channel: Channel, logged: int, data: bytes | memoryview) -> None:
        message, index = decode(channel, data), len(self.logged)
        if not (stamp_of := self.stamp_readers.get(channel)):
            stamp_of = self.stamp_readers[channel] = stamp_reader(message)
        for series in self.series:
            series.add(index, channel, message)
        for column in self.carried:
            try:
                column.add(index, channel, message)
            except _MALFORMED as error:
                self.faults.setdefault(column.key, _fault_of(channel.topic, error))
        self.logged.append(logged)
        self.stamped.append(stamp_of(message))
        for frame in self.camera.add(message) if self.camera else ():
            self.sink(math.nan, frame)

    def finish(self) -> None:
        if not self.logged:
            raise BadEpisode("has no message in this recording")
        for frame in self.camera.finish() if self.camera else ():
            self.sink(math.nan, frame)


class _Pass(ExitStack):
    """Reads a ROS bag in one pass, and resamples its messages into an episode's steps.

    It holds the messages' values until the steps' times are known.
    """

    def __init__(self, wanted: ReadPlan, sinks: Mapping[str, FrameSink]) -> None:
        super().__init__()
        self._wanted = wanted
        self._topics: dict[str, _Topic] = {}  # the state's first, since it sets the clock
        self._series: dict[Key, Series] = {}
        for key in dict.fromkeys((*wanted.state, *wanted.action)):
            self._series[key] = self.enter_context(Series(key))
            self._topics.setdefault(key.topic, _Topic()).series.append(self._series[key])
        for name, depth_label in wanted.cameras:
            topic = self._topics.setdefault(name, _Topic())
            topic.camera = CameraTopic(depth_label, wants_frames=name in sinks)
            topic.sink = sinks.get(name, topic.sink)
        self._placing = dict(self._topics)  # those that decide where the steps lie
        for key in wanted.carried:
            carried = self._topics.setdefault(key.topic, _Topic()).carried
            if key.dtype == TEXT:
                carried.append(TopicTexts(key, is_instruction=key.text == wanted.instruction))
            else:
                carried.append(self.enter_context(TopicNumbers(key)))

    def rows_of(self, bag: Bag) -> Rows:
        wanted, fps = self._wanted, self._wanted.fps
        self._read(bag)
        recorded = {name: topic.times for name, topic in self._placing.items()}
        timeline = Timeline.of(recorded, wanted.clock)
        times = {name: timeline.checked(name, own) for name, own in recorded.items()}
        parts = []
        for key, series in self._series.items():
            with naming(key.topic):
                parts += [(key, part) for part in series.parts()]
        signals = [
            self._signal(key.topic, times[key.topic][part.messages], key, part.columns)
            for key, part in parts
        ]
        cameras = [(name, self._topics[name].camera) for name, _ in wanted.cameras]
        firsts = [(camera and camera.first) or 0 for _, camera in cameras]
        for (name, _), first in zip(cameras, firsts, strict=True):
            signals.append(self._signal(name, times[name][first:])._replace(is_camera=True))
        began = timeline.received(np.array([min(own.logged.min() for own in recorded.values())]))
        pairing = clocks.pair(signals, int(began[0]), fps, wanted.trim_end)

        values = {key: np.empty((len(pairing.times), len(key.names))) for key in self._series}
        for (key, part), taken in zip(parts, pairing.messages, strict=False):
            values[key][:, part.columns] = of_part = self._series[key].values(part, taken)
            with naming(key.topic):
                self._series[key].check_one_publisher(part, taken, of_part)
        lost = pairing.lost
        if lost and not wanted.trim_start:
            state = np.hstack([values[key] for key in wanted.state])
            action = np.hstack([values[key] for key in wanted.action or wanted.state])
            check_start(signals, pairing.times, lost, state, action, fps)

        frames = np.array(pairing.messages[len(parts) :], np.int64).reshape(-1, len(pairing.times))
        steps, leader = pairing.times[lost:], wanted.state[0].topic
        # Several keys may take the same messages of one topic.
        distinct = {signal.label: signal for signal in signals}.values()
        columns, faults = self._carried(bag, timeline, steps)
        return Rows(
            columns=columns | {key.text: own[lost:] for key, own in values.items()},
            faults=faults,
            tags=tags_of(bag.labels) | {AGE_TAG + name: age for name, age in pairing.ages.items()},
            placement=Placement(
                frames=frames.T[lost:] + np.array(firsts, np.int64),
                grid=grid_of(recorded[leader].logged, times[leader], int(steps[0]), fps),
                clocks=[clock for signal in distinct if (clock := clock_of(signal, steps, fps))],
                trimmed_start=lost,
                trimmed_end=pairing.trimmed,
                notes=self._notes(),
            ),
        )

    def _read(self, bag: Bag) -> None:
        """Reads a ROS bag's messages, and passes each to the object that collects its topic.

        A malformed message raises BadEpisode if the steps are aligned to its topic. On any other
        topic, the error is only noted in the bag's `faults`.
        """
        others = self._topics.keys() - self._placing.keys()
        for channel, logged, data in bag.messages(self._placing, others):
            try:
                self._topics[channel.topic].add(channel, logged, data)
            except _MALFORMED as error:
                if channel.topic in self._placing:
                    raise _fault_of(channel.topic, error) from None
                bag.faults.setdefault(channel.topic, _fault_of(channel.topic, error))
        for name, topic in self._placing.items():
            with naming(name):
                topic.finish()

    def _carried(
        self, bag: Bag, timeline: Timeline, steps: Ints
    ) -> tuple[dict[str, ColumnValues], dict[str, BadEpisode]]:
        """Returns a bag's extra columns, like a reward, at each step, and why any are missing."""
        columns, faults = {}, {}
        for name, topic in self._topics.items():
            for column in topic.carried:
                key, is_instruction = column.key, column.key.text == self._wanted.instruction
                if fault := bag.faults.get(name) or topic.faults.get(key):
                    faults[key.text] = fault
                elif is_instruction:  # without a message, the recording may have it as a tag
                    if topic.logged:
                        received = timeline.received(topic.times.logged)
                        columns[key.text] = column.at_steps(received, steps)
                elif not topic.logged and name not in (bag.declared or ()):
                    faults[key.text] = BadEpisode(f"{name} has no message in this recording")
                else:
                    try:
                        columns[key.text] = column.at_steps(timeline.best(topic.times), steps)
                    except BadEpisode as error:
                        faults[key.text] = _fault_of(name, error)
        return columns, faults

    def _signal(
        self, topic: str, times: Ints, key: Key | None = None, columns: Sequence[int] = ()
    ) -> Signal:
        label = topic
        if key and len(columns) < len(key.names):
            label += f" ({some_of([key.names[at] for at in columns], 3)})"
        return Signal(topic, label, times, dict(self._wanted.max_ages).get(topic))

    def _notes(self) -> list[str]:
        return [
            f"{key.topic} also has {some_of(others)}, which the first messages lack; a key "
            f"like {key.topic}.{key.path}.{others[0]} takes one in"
            for key, series in self._series.items()
            if key.takes_all and (others := series.other_names())
        ]


def _fault_of(topic: str, error: Exception) -> BadEpisode:
    """Wraps an error from one ROS message in a BadEpisode that names the message's topic."""
    if isinstance(error, BadEpisode):
        return BadEpisode(f"{topic} {error}")
    return BadEpisode(f"{topic} has a malformed message ({error})")
