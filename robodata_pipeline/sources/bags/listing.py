"""What the topics of a dataset's recordings hold, from the first seconds of a few recordings."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.versions import STEPS_VERSION
from robodata_pipeline.sources.bags import images
from robodata_pipeline.sources.bags.bag import Bag
from robodata_pipeline.sources.bags.clocks import SECOND, Times, rate_of
from robodata_pipeline.sources.bags.containers import Channel
from robodata_pipeline.sources.bags.decoding import decode, stamp_reader
from robodata_pipeline.sources.bags.fields import joints_in, numeric_fields
from robodata_pipeline.sources.bags.instructions import text_of
from robodata_pipeline.sources.bags.recordings import Recording
from robodata_pipeline.sources.base import UNSETTLED, CachedMap
from robodata_pipeline.storage.fingerprints import SETTLED_AFTER_NS, signature_of

_SAMPLED_TIME, _FEWEST_SAMPLED, _MOST_SAMPLED = 2 * SECOND, 5, 5_000
_REALSENSE_UNIT = "/option/Depth Units/value"


@dataclass
class Topic:
    name: str
    type: str
    kind: str = ""  # an `images.Kind`, "text", "numbers", or nothing
    problem: str = ""  # why it cannot be read; follows its name
    rates: dict[str, float | None] = field(default_factory=dict)  # by clock
    has_stamps: bool = False
    fields: dict[str, list[str]] = field(default_factory=dict)  # each path's dimensions
    joint_fields: list[str] = field(default_factory=list)  # the paths whose dimensions are joints
    label: str = ""  # an image's encoding
    depth_unit: float | None = None


@dataclass(frozen=True)
class Contents:
    topics: dict[str, Topic]
    usual: list[str]  # those that at least half of the sampled recordings have
    labels: list[str]
    faults: dict[str, str]  # of the sampled recordings that are bad, by name


def list_contents(root: Path, recordings: Sequence[Recording], cached_map: CachedMap) -> Contents:
    """Of the 1st, 2nd, 3rd, 5th, 9th recording and so on, which stay the same as more are added."""
    chosen = [one for at, one in enumerate(recordings) if at & (at - 1) == 0]
    listed = _list_all(root, chosen, cached_map)
    if not any(one.get("topics") for one in listed.values()):
        listed = _list_all(root, recordings, cached_map)
    sound = [one for one in listed.values() if "topics" in one]
    by_name = defaultdict(list)
    for one in sound:
        for topic in one["topics"]:
            by_name[topic["name"]].append(Topic(**topic))
    return Contents(
        topics={name: _merged(by_name[name]) for name in sorted(by_name)},
        usual=[
            name
            for name in sorted(by_name)
            if 2 * sum(bool(topic.kind) for topic in by_name[name]) >= len(sound)
        ],
        labels=list(dict.fromkeys(label for one in sound for label in one["labels"])),
        faults={name: one["fault"] for name, one in listed.items() if "fault" in one},
    )


def _list_all(root: Path, recordings: Sequence[Recording], cached_map: CachedMap) -> dict[str, Any]:
    now, jobs = time.time_ns(), {}
    for recording in recordings:
        signatures = [signature_of(root, file) for file in recording.files]
        if not recording.fault and None not in signatures:
            is_settled = all(one and now - one[2] > SETTLED_AFTER_NS for one in signatures)
            key = key_of("topics", STEPS_VERSION, recording.files, signatures)
            jobs[key if is_settled else UNSETTLED + key] = root, recording
    results = cached_map(_list, jobs)
    return {recording.name: results[key] for key, (_, recording) in jobs.items()}


def _merged(alike: Sequence[Topic]) -> Topic:
    """One topic as most recordings have it. Its joints keep the order of the first."""
    alike = [topic for topic in alike if topic.kind] or alike
    fields = {}
    for path in dict.fromkeys(path for topic in alike for path in topic.fields):
        names = [topic.fields[path] for topic in alike if path in topic.fields]
        commonest = Counter(map(frozenset, names)).most_common(1)[0][0]
        fields[path] = next(some for some in names if set(some) == commonest)
    rates = {
        clock: median_low(known)
        if (known := [*filter(None, (t.rates[clock] for t in alike))])
        else None
        for clock in alike[0].rates
    }
    joint_fields = [path for path in fields if any(path in one.joint_fields for one in alike)]
    return replace(alike[0], fields=fields, rates=rates, joint_fields=joint_fields)


def _list(job: tuple[Path, Recording]) -> dict[str, Any]:
    """A fault counts only if a second reading meets it too, since it is cached."""
    try:
        return _sample(*job)
    except BadEpisode:
        try:
            return _sample(*job)
        except BadEpisode as fault:
            return {"fault": str(fault)}


def _sample(root: Path, recording: Recording) -> dict[str, Any]:
    bag, wanted = Bag(root, recording), set[str]()
    samples: dict[str, _Sample] = {}
    for channel, logged, data in bag.first_messages(wanted):
        if not (sample := samples.get(channel.topic)):
            sample = samples[channel.topic] = _Sample(Topic(channel.topic, channel.type))
        sample.add(channel, logged, data)
        if sample.is_enough or (bag.declared and len(sample.logged) == bag.declared[channel.topic]):
            wanted.discard(channel.topic)
    topics = [
        samples[name].finished()
        if name in samples
        else Topic(name, one.type, "", "has no messages")
        for name, one in bag.channels.items()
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
    def __init__(self, topic: Topic) -> None:
        self.topic = topic
        self.logged: list[int] = []
        self.first: Any = None
        self._stamped: list[int] = []
        self._seen: set[tuple[str, ...]] = set()  # the joints of the messages looked into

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
            if (joints := joints_in(message)) not in self._seen or not self.topic.kind:
                self._seen.add(joints)
                self._look_into(message)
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
            for path, (names, of_joints) in numeric_fields(message).items():
                topic.kind = "numbers"
                topic.fields[path] = list(dict.fromkeys([*topic.fields.get(path, ()), *names]))
                topic.joint_fields += [path] * (of_joints and path not in topic.joint_fields)

    def finished(self) -> Topic:
        times = Times(np.array(self.logged), np.array(self._stamped))
        self.topic.has_stamps = times.has_stamps
        by_header = times.stamped if times.has_stamps else times.logged
        self.topic.rates = {"header": rate_of(by_header), "log": rate_of(times.logged)}
        return self.topic
