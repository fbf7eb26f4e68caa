"""Reads a bag's messages across its files, and checks them against its declared counts."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import zstandard

from robodata_pipeline.core.errors import BadEpisode, naming
from robodata_pipeline.sources.bags.containers import Channel, Message, open_container
from robodata_pipeline.sources.bags.recordings import BagFiles, Metadata, read_metadata


class Bag:
    """Reads the messages of one ROS bag, which may be split over several files.

    It learns of the topics and labels on the way, since each file is opened only once.
    """

    def __init__(self, root: Path, recording: BagFiles) -> None:
        self._root, self._recording = root, recording
        self._metadata = Metadata()
        if recording.metadata:
            with naming(recording.metadata):
                self._metadata = read_metadata(root / recording.metadata)
        # Without a metadata file, the counts of each part are added as it is opened.
        self.declared = self._metadata.counts if recording.metadata else Counter[str]()
        self.labels = dict(self._metadata.labels)
        self.channels: dict[str, Channel] = {}  # one of each topic's
        self.faults: dict[str, BadEpisode] = {}  # why an optional topic cannot be used

    def messages(
        self, topics: Collection[str], optional: Collection[str] = ()
    ) -> Iterator[Message]:
        """Yields a bag's messages on `topics` and `optional`, or raises BadEpisode for damage.

        If only `optional` topics have damaged or missing messages, that is noted in `faults`
        instead.
        """
        read, wanted = Counter[str](), {*topics, *optional}
        try:
            for part in self._recording.parts:
                for message in self._in_part(part, wanted, None):
                    read[message[0].topic] += 1
                    yield message
        except BadEpisode as fault:
            if not optional:
                raise
            # The damage may lie in a chunk that `topics` alone would never open.
            self.faults |= dict.fromkeys(optional, fault)
            again = Bag(self._root, self._recording)
            yield from islice(again.messages(topics), sum(read[topic] for topic in topics), None)
            self.labels = again.labels
            return
        for topic in (*topics, *optional):
            if self.declared is not None and read[topic] != self.declared[topic]:
                is_short = read[topic] < self.declared[topic]
                why = (
                    "it was cut off or damaged"
                    if is_short
                    else "its index is stale, cut off or damaged"
                )
                self.faults[topic] = BadEpisode(
                    f"{why}: {self._recording.metadata or 'it'} declares "
                    f"{self.declared[topic]:,} messages of {topic}, and {read[topic]:,} are there"
                )
                if topic in topics:
                    raise self.faults[topic]

    def first_messages(self, wanted: set[str]) -> Iterator[Message]:
        """Yields a bag's messages from its start, so that the caller can sample every ROS topic.

        Each new topic is added to the set `wanted`, and the caller removes it once it has seen
        enough.
        """
        for part in self._recording.parts:
            yield from self._in_part(part, wanted, wanted)
            # Only a metadata file tells which topics the later parts have.
            counts = self._metadata.counts
            if not wanted and counts is not None and self.channels.keys() >= (+counts).keys():
                return

    def _in_part(
        self, part: str, topics: Collection[str], discovered: set[str] | None
    ) -> Iterator[Message]:
        with naming(part), open_container(self._root / part) as container:
            if not self._recording.metadata and self.declared is not None:
                if (counts := container.declared()) is None:
                    self.declared = None
                else:
                    self.declared.update(counts)  # unlike `+`, it keeps the silent topics
            self.labels = container.labels() | self.labels
            if discovered is not None:
                self._discover(container.channels(), discovered)
            messages = container.messages(topics) if topics else ()
            for channel, logged, data in messages:
                if self._metadata.compresses_messages:
                    data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
                yield channel, logged, data
                if not topics:
                    return

    def _discover(self, channels: list[Channel], wanted: set[str]) -> None:
        for channel in channels:
            if channel.topic not in self.channels:
                self.channels[channel.topic] = channel
                if self.declared is None or self.declared[channel.topic]:
                    wanted.add(channel.topic)
