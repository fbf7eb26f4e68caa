"""Reads a recording in one pass: its cameras' frames as they come, and its steps at the end."""

import math
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from robodata_pipeline.core.errors import BadEpisode, naming, some_of
from robodata_pipeline.core.source import (
    Alignment,
    Floats,
    Frame,
    FrameSink,
    FrameStream,
    Ints,
    Steps,
    Videos,
)
from robodata_pipeline.sources.bags import clocks
from robodata_pipeline.sources.bags.bag import Bag
from robodata_pipeline.sources.bags.cameras import CameraTopic
from robodata_pipeline.sources.bags.clocks import Signal, Times
from robodata_pipeline.sources.bags.containers import Channel
from robodata_pipeline.sources.bags.decoding import decode, stamp_reader
from robodata_pipeline.sources.bags.identity import grid_of, identity_of_files
from robodata_pipeline.sources.bags.instructions import Instructions
from robodata_pipeline.sources.bags.losses import check_start, clock_of
from robodata_pipeline.sources.bags.recordings import Recording
from robodata_pipeline.sources.bags.series import Key, Series
from robodata_pipeline.sources.next_state import shifted

# These stand among the topics, for the instructions and for the first message that was received.
_TEXTS, _BEGAN = "", " "


@dataclass(frozen=True)
class Selection:
    """What is taken from every recording, and how it is paired."""

    state: tuple[Key, ...]
    action: tuple[Key, ...]  # none for the next state
    cameras: tuple[tuple[str, str], ...]  # each one's topic and, for depth, its encoding
    instruction: str | None  # a topic, or the name of a label
    fps: float
    clock: str
    max_ages: tuple[tuple[str, float], ...]  # by topic, where the settings give one
    trim_start: bool
    trim_end: bool


@dataclass(frozen=True)
class TopicFrames:
    """One frame for each message of a camera's topic. It is its own track."""

    recording: Recording
    topic: str
    depth_label: str
    column: int  # of `Steps.frames`

    @property
    def files(self) -> tuple[str, ...]:
        return self.recording.files

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "topic frames", self.topic, self.depth_label

    @property
    def streams(self) -> tuple[FrameStream, ...]:
        return (self,)

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        """For exports, which want one camera's exact pixels. A bad image is None."""
        camera = CameraTopic(self.depth_label, wants_frames=True)
        for channel, _, data in Bag(root, self.recording).messages({self.topic}):
            with naming(f"at {self.topic}"):
                frames = [*camera.add(decode(channel, data))]
            yield from ((math.nan, None if isinstance(f, BadEpisode) else f) for f in frames)
        yield from ((math.nan, frame) for frame in camera.finish())

    def align(self, steps: Steps, times: Sequence[Floats]) -> Alignment:
        return Alignment.in_one_stream(steps.frames[:, self.column])


@dataclass(frozen=True)
class RecordingReader:
    recording: Recording
    selection: Selection

    @property
    def files(self) -> tuple[str, ...]:
        return self.recording.files

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "recording", *astuple(self.selection)

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Steps | BadEpisode]:
        try:
            steps = self.read_with_frames(root, {})
        except BadEpisode as fault:
            yield fault
        else:
            yield steps

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        yield identity_of_files(root, self.recording.parts)

    def read_with_frames(self, root: Path, sinks: Mapping[FrameStream, FrameSink]) -> Steps:
        by_topic = {one.topic: sink for one, sink in sinks.items() if isinstance(one, TopicFrames)}
        with _Pass(self.selection, by_topic) as reading:
            return reading.steps_of(Bag(root, self.recording))


@dataclass
class _Topic:
    """What has been read of one topic."""

    series: list[Series] = field(default_factory=list)
    camera: CameraTopic | None = None
    sink: FrameSink = lambda time, frame: None
    logged: "array[int]" = field(default_factory=lambda: array("q"))
    stamped: "array[int]" = field(default_factory=lambda: array("q"))
    stamp_readers: dict[Channel, Callable[[Any], int]] = field(default_factory=dict)

    def add(self, channel: Channel, logged: int, data: bytes | memoryview) -> None:
        message = decode(channel, data)
        if not (stamp_of := self.stamp_readers.get(channel)):
            stamp_of = self.stamp_readers[channel] = stamp_reader(message)
        for series in self.series:
            series.add(len(self.logged), channel, message)
        self.logged.append(logged)
        self.stamped.append(stamp_of(message))
        for frame in self.camera.add(message) if self.camera else ():
            self.sink(math.nan, frame)

    def finish(self) -> Times:
        if not self.logged:
            raise BadEpisode("has no message in this recording")
        for frame in self.camera.finish() if self.camera else ():
            self.sink(math.nan, frame)
        return Times(np.asarray(self.logged), np.asarray(self.stamped))


class _Pass(ExitStack):
    def __init__(self, selection: Selection, sinks: Mapping[str, FrameSink]) -> None:
        super().__init__()
        self._selection = selection
        self._topics: dict[str, _Topic] = {}  # the state's first, since it sets the clock
        self._series: dict[Key, Series] = {}
        for key in dict.fromkeys((*selection.state, *selection.action)):
            self._series[key] = self.enter_context(Series(key))
            self._topics.setdefault(key.topic, _Topic()).series.append(self._series[key])
        for name, depth_label in selection.cameras:
            topic = self._topics.setdefault(name, _Topic())
            topic.camera = CameraTopic(depth_label, wants_frames=name in sinks)
            topic.sink = sinks.get(name, topic.sink)
        self._instructions = Instructions(selection.instruction)

    def steps_of(self, bag: Bag) -> Steps:
        selection = self._selection
        times = self._read(bag)
        parts = []
        for key, series in self._series.items():
            with naming(key.topic):
                parts += [(key, part) for part in series.parts()]
        signals = [
            self._signal(key.topic, times[key.topic][part.messages], key, part.columns)
            for key, part in parts
        ]
        cameras = [(name, self._topics[name].camera) for name, _ in selection.cameras]
        firsts = [(camera and camera.first) or 0 for _, camera in cameras]
        for (name, _), first in zip(cameras, firsts, strict=True):
            signals.append(self._signal(name, times[name][first:])._replace(is_camera=True))
        pairing = clocks.pair(signals, int(times[_BEGAN][0]), selection.fps, selection.trim_end)

        values = {key: np.empty((len(pairing.times), len(key.names))) for key in self._series}
        for (key, part), taken in zip(parts, pairing.messages, strict=False):
            values[key][:, part.columns] = self._series[key].values(part, taken)
        state = np.hstack([values[key] for key in selection.state])
        action = np.hstack([values[key] for key in selection.action or selection.state])
        lost, fps = pairing.lost, selection.fps
        if not selection.trim_start:
            check_start(signals, pairing.times, lost, state, action, fps)

        frames = np.array(pairing.messages[len(parts) :], np.int64).reshape(-1, len(pairing.times))
        kept, leader = pairing.times[lost:], selection.state[0].topic
        tasks, texts = self._instructions.by_step(times[_TEXTS], kept, bag.labels)
        # Several keys may take the same messages of one topic.
        distinct = {signal.label: signal for signal in signals}.values()
        steps = Steps(
            state=state[lost:],
            action=action[lost:],
            task=tasks,
            row=np.arange(len(kept)),
            time=np.full(len(kept), np.nan),
            trimmed=pairing.trimmed,
            trimmed_start=lost,
            texts=texts,
            key_widths={key.text: len(key.names) for key in values},
            frames=frames.T[lost:] + np.array(firsts, np.int64),
            ages=pairing.ages,
            grid=grid_of(np.asarray(self._topics[leader].logged), times[leader], int(kept[0]), fps),
            clocks=[clock for signal in distinct if (clock := clock_of(signal, kept, fps))],
            notes=self._notes(),
        )
        return steps if selection.action else shifted(steps)

    def _read(self, bag: Bag) -> dict[str, Ints]:
        """The times of each topic's messages and of the instructions, on the chosen clock."""
        topics, instructions = self._topics, self._instructions
        for channel, logged, data in bag.messages(dict.fromkeys([*topics, *instructions.topics])):
            try:
                if topic := topics.get(channel.topic):
                    topic.add(channel, logged, data)
                else:
                    instructions.add(logged, decode(channel, data))
            except BadEpisode as fault:
                raise BadEpisode(f"{channel.topic} {fault}") from None
            except (AttributeError, TypeError, ValueError, OverflowError) as error:
                # JSON has no fixed fields, and any time may be too large for 64 bits.
                raise BadEpisode(f"{channel.topic} has a malformed message ({error})") from None
        recorded = {}
        for name, topic in topics.items():
            with naming(name):
                recorded[name] = topic.finish()
        logged_texts = np.array(instructions.logged, np.int64)
        began = np.array([min(times.logged.min() for times in recorded.values())])
        for name, received in ((_TEXTS, logged_texts), (_BEGAN, began)):
            recorded[name] = Times(received, np.zeros_like(received))
        return clocks.on_one_clock(recorded, self._selection.clock)

    def _signal(
        self, topic: str, times: Ints, key: Key | None = None, columns: Sequence[int] = ()
    ) -> Signal:
        label = topic
        if key and len(columns) < len(key.names):
            label += f" ({some_of([key.names[at] for at in columns], 3)})"
        return Signal(topic, label, times, dict(self._selection.max_ages).get(topic))

    def _notes(self) -> list[str]:
        return [
            f"{key.topic} also has {some_of(others)}, which the first messages lack; a key "
            f"like {key.topic}.{key.path}.{others[0]} takes one in"
            for key, series in self._series.items()
            if key.takes_all and (others := series.other_names())
        ]
