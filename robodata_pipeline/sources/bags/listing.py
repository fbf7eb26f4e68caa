"""Learns what a dataset's topics hold, from the first seconds of a few recordings."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property, partial, update_wrapper
from pathlib import Path
from statistics import median_high, median_low
from typing import Any

import numpy as np

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.gaps import GAP_FROM
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.versions import STEPS_VERSION
from robodata_pipeline.sources.bags import images
from robodata_pipeline.sources.bags.bag import Bag
from robodata_pipeline.sources.bags.clocks import SECOND, Times, rate_of
from robodata_pipeline.sources.bags.containers import Channel
from robodata_pipeline.sources.bags.decoding import decode, stamp_reader
from robodata_pipeline.sources.bags.fields import (
    Names,
    field_of,
    joints_in,
    numeric_fields,
    text_of,
)
from robodata_pipeline.sources.bags.recordings import BagFiles
from robodata_pipeline.sources.base import CachedMap
from robodata_pipeline.storage.fingerprints import mark_if_unsettled, signature_of

_SAMPLED_TIME, _FEWEST_SAMPLED, _MOST_SAMPLED = 2 * SECOND, 5, 5_000
_HOLDERS_SAMPLED = 3  # so that one damaged recording hides no topic
_REALSENSE_UNIT = "/option/Depth Units/value"


@dataclass
class Topic:
    """What the sampled messages of one topic show: its type, its rate and its content."""

    name: str
    type: str
    kind: str = ""  # an `images.Kind`, "text", "numbers", or nothing
    problem: str = ""  # why it cannot be read; follows its name
    has_messages: bool = False
    rate: float | None = None
    has_stamps: bool = False
    fields: dict[str, list[str]] = field(default_factory=dict)  # each path's dimensions
    # For the paths whose dimensions are joints, each joint's rate. Publishers may share a topic.
    joint_rates: dict[str, dict[str, float | None]] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)  # the paths that hold only true or false
    label: str = ""  # an image's encoding
    depth_unit: float | None = None


@dataclass(frozen=True)
class Survey:
    """The ROS topics and the metadata names that were found in a dataset's bags."""

    topics: dict[str, Topic]
    holders: Counter[str]  # by topic, how many recordings have messages of it
    recordings: int  # those whose topics are known
    labels: list[str]
    faults: dict[str, str]  # of the sampled recordings that are bad, by name

    @cached_property
    def usual(self) -> list[str]:
        """Returns the readable ROS topics that at least half of a dataset's bags have."""
        readable = (name for name, topic in self.topics.items() if topic.kind)
        return [name for name in readable if 2 * self.holders[name] >= self.recordings]


def survey_topics(
    root: Path, recordings: Sequence[BagFiles], clock: str, cached_map: CachedMap
) -> Survey:
    """Finds the type, rate and content of each ROS topic from the first messages of a few bags.

    It samples the 1st, 2nd, 3rd, 5th, 9th bag and so on, so that appending bags keeps the earlier
    samples. For a topic that is rare in those, it also samples the first few bags that have it.
    """
    chosen = [recording for at, recording in enumerate(recordings) if at & (at - 1) == 0]
    among_chosen = Counter(topic for recording in chosen for topic in recording.topics)
    common = {topic for topic, count in among_chosen.items() if count > 1}
    holders: Counter[str] = Counter()
    for recording in recordings:
        holders.update(recording.topics)
        if any(holders[name] <= _HOLDERS_SAMPLED for name in set(recording.topics) - common):
            chosen.append(recording)
    listed = read_each(_sample, root, chosen, cached_map, clock)
    if not any(sample.get("topics") for sample in listed.values()):
        listed = read_each(_sample, root, recordings, cached_map, clock)
    sound = [sample for sample in listed.values() if "topics" in sample]
    by_name = defaultdict(list)
    for sample in sound:
        for topic in sample["topics"]:
            by_name[topic["name"]].append(Topic(**topic))
    for name in holders.keys() - by_name.keys() if sound else ():
        by_name[name].append(Topic(name, "", problem="is in no recording that could be sampled"))
    return Survey(
        topics={name: _merged(by_name[name]) for name in sorted(by_name)},
        holders=holders,
        recordings=sum(bool(recording.topics) for recording in recordings),
        labels=list(dict.fromkeys(label for sample in sound for label in sample["labels"])),
        faults={name: sample["fault"] for name, sample in listed.items() if "fault" in sample},
    )


def read_each(
    read: Callable[..., dict[str, Any]],
    root: Path,
    recordings: Sequence[BagFiles],
    cached_map: CachedMap,
    *settings: object,
) -> dict[str, dict[str, Any]]:
    """Runs a function on each ROS bag, and returns its cached or new results by the bags' names.

    It is called as `read(root, recording, *settings)`. An unreadable bag's result is {"fault":
    message}, and a bag with a missing file is left out. A result is cached until a file changes.
    """
    now, keys = time.time_ns(), {}
    for recording in recordings:
        signatures = [signature_of(root, file) for file in recording.files]
        if not recording.fault and None not in signatures:
            key = key_of(STEPS_VERSION, recording.files, signatures, settings)
            keys[recording] = mark_if_unsettled(key, signatures, now)
    jobs = {key: (root, recording, *settings) for recording, key in keys.items()}
    results = cached_map(update_wrapper(partial(_read_or_fault, read), read), jobs)
    return {recording.name: results[key] for recording, key in keys.items()}


def _read_or_fault(read: Callable[..., dict[str, Any]], job: Sequence[object]) -> dict[str, Any]:
    """Runs a function that reads a ROS bag, and returns {"fault": message} on BadEpisode.

    It tries twice, since the error will be cached.
    """
    with suppress(BadEpisode):
        return read(*job)
    try:
        return read(*job)
    except BadEpisode as fault:
        return {"fault": str(fault)}


def _full_rate(rates: Iterable[float | None]) -> float | None:
    """Returns a topic's median rate over several bags, ignoring those that lost most messages."""
    if not (known := [rate for rate in rates if rate]):
        return None
    least = median_high(known) / GAP_FROM
    return median_low(rate for rate in known if rate > least)


def _merged(alike: Sequence[Topic]) -> Topic:
    """Combines what several bags show of one ROS topic into a single description of it.

    Each field gets the set of names that most bags have, in the order of the first such bag.
    """
    alike = [topic for topic in alike if topic.kind] or alike
    fields, joint_rates = {}, {}
    for path in dict.fromkeys(path for topic in alike for path in topic.fields):
        names = [topic.fields[path] for topic in alike if path in topic.fields]
        commonest = Counter(map(frozenset, names)).most_common(1)[0][0]
        fields[path] = next(some for some in names if set(some) == commonest)
        if rates := [topic.joint_rates[path] for topic in alike if path in topic.joint_rates]:
            joint_rates[path] = {
                joint: _full_rate(known.get(joint) for known in rates) for joint in fields[path]
            }
    rate = _full_rate(topic.rate for topic in alike)
    return replace(alike[0], fields=fields, rate=rate, joint_rates=joint_rates)


def _sample(root: Path, recording: BagFiles, clock: str) -> dict[str, Any]:
    bag, wanted = Bag(root, recording), set[str]()
    samples: dict[str, _Sample] = {}
    for channel, logged, data in bag.first_messages(wanted):
        if not (sample := samples.get(channel.topic)):
            sample = samples[channel.topic] = _Sample(Topic(channel.topic, channel.type))
        sample.add(channel, logged, data)
        if sample.is_enough or (bag.declared and len(sample.logged) == bag.declared[channel.topic]):
            wanted.discard(channel.topic)
    topics = [
        samples[name].finished(clock)
        if name in samples
        else Topic(name, channel.type, "", "has no messages")
        for name, channel in bag.channels.items()
    ]
    for name, sample in samples.items():  # RealSense's recorder states the unit
        if name.endswith(_REALSENSE_UNIT) and "data" in sample.topic.fields:
            for topic in topics:
                if topic.kind == "depth" and topic.name.startswith(
                    name[: 1 - len(_REALSENSE_UNIT)]
                ):
                    topic.depth_unit = float(f"{sample.first.data:.6g}")
    return {"topics": [asdict(topic) for topic in topics], "labels": list(bag.labels)}


class _Sample:
    """Inspects a ROS topic's first messages in one bag, to learn its type, rate and content."""

    def __init__(self, topic: Topic) -> None:
        self.topic = topic
        self.logged: list[int] = []
        self.first: Any = None
        self._stamped: list[int] = []
        # The joints and the sizes of the messages looked into. A field may be empty at first.
        self._seen: set[tuple[Names, int]] = set()
        # By path and joints, the places of the messages that have values of those.
        self._places: dict[tuple[str, Names], list[int]] = defaultdict(list)

    @property
    def is_enough(self) -> bool:
        count, span = len(self.logged), self.logged[-1] - self.logged[0]
        is_long = span >= _SAMPLED_TIME and count >= _FEWEST_SAMPLED
        return is_long or count >= _MOST_SAMPLED

    def add(self, channel: Channel, logged: int, data: bytes | memoryview) -> None:
        self.logged.append(logged % 2**63)
        self._stamped.append(0)
        try:
            message = decode(channel, data)
            self._stamped[-1] = stamp_reader(message)(message) % 2**63
            joints = joints_in(message)
            if (
                shape := (joints, len(data) if joints else 0)
            ) not in self._seen or not self.topic.kind:
                self._seen.add(shape)
                self._look_into(message)
            for path in self.topic.joint_rates:
                names, _ = field_of(message, path).read(message)
                self._places[path, names].append(len(self.logged) - 1)
        except BadEpisode as fault:
            self.topic.problem = str(fault)
        except (AttributeError, TypeError, ValueError) as error:
            self.topic.problem = f"has a malformed message ({error})"

    def _look_into(self, message: Any) -> None:
        topic = self.topic
        if kind := images.kind_of(message):
            topic.kind, topic.label = kind, images.label_of(message)
            topic.depth_unit = images.depth_unit(topic.label)
        elif text_of(message) is not None:
            topic.kind = "text"
        else:
            self.first = self.first or message
            for path, (names, of_joints, are_flags) in numeric_fields(message).items():
                topic.kind = "numbers"
                topic.fields[path] = list(dict.fromkeys([*topic.fields.get(path, ()), *names]))
                if are_flags:
                    topic.flags.append(path)
                if of_joints:
                    topic.joint_rates.setdefault(path, {})

    def finished(self, clock: str) -> Topic:
        topic, recorded = self.topic, Times(np.array(self.logged), np.array(self._stamped))
        topic.has_messages, topic.has_stamps = True, recorded.has_stamps
        times = recorded.stamped if topic.has_stamps and clock == "header" else recorded.logged
        topic.rate = rate_of(times)
        of_joints: dict[tuple[str, str], list[int]] = defaultdict(list)
        for (path, joints), places in self._places.items():
            for joint in joints:
                of_joints[path, joint] += places
        rate_at = cache(lambda places: rate_of(times[list(places)]))  # most joints come together
        for (path, joint), places in of_joints.items():
            topic.joint_rates[path][joint] = rate_at(tuple(places))
        return topic
