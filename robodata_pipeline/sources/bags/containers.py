"""Opens the three kinds of file that hold messages: ROS 1 bags, SQLite and MCAP.

Each is read from front to back, a chunk at a time, and gives its messages undecoded.
"""

import io
import os
import re
import sqlite3
import struct
import tempfile
import textwrap
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import zstandard
from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.stream_reader import StreamReader, get_chunk_data_stream
from rosbags.rosbag1 import reader as rosbag1

from robodata_pipeline.core.damage import raise_if_passing, why_unreadable
from robodata_pipeline.core.errors import BadEpisode

_MCAP_MAGIC = b"\x89MCAP0\r\n"
_MCAP_RECORD = struct.Struct("<BQ")  # its kind and its length
_MCAP_MESSAGE = struct.Struct("<H4xQ8x")  # its channel and its log time
_MCAP_END_SOUGHT_IN = 1 << 20  # bytes
_ROS1_HEADER_BYTES = 4096
_ROS1_BACKUP = ". Then move away the .orig.bag that it leaves"


class Channel(NamedTuple):
    """A ROS topic's name, message type and encoding, as one publisher wrote them to a bag."""

    topic: str
    type: str
    encoding: str  # of its messages
    language: str = ""  # of its type's definition
    definition: bytes = b""


# With its log time in nanoseconds: when the recorder received it.
Message = tuple[Channel, int, bytes | memoryview]


class Container(Protocol):
    """One open file of messages: a ROS 1 bag, an SQLite database or an MCAP file."""

    def channels(self) -> list[Channel]: ...

    def declared(self) -> Counter[str] | None:
        """Returns each topic's message count as the bag file declares it, if it does."""

    def span(self) -> tuple[int, int] | None:
        """Returns the log times of a bag file's first and last message, if its index has them."""

    def labels(self) -> dict[str, str]:
        """Returns the metadata that the recorder stored about the whole bag, as texts by name."""

    def messages(self, topics: Collection[str]) -> Iterator[Message]:
        """Yields a bag file's messages on `topics`, in the order in which they are stored.

        The caller may remove topics from that collection while it iterates.
        """


@contextmanager
def open_container(path: Path) -> Iterator[Container]:
    """Opens a ROS 1 bag, SQLite or MCAP file, and raises BadEpisode if it proves to be damaged.

    That includes damage found while reading. The caller prefixes the message with the file's name.
    """
    try:
        with ExitStack() as stack:
            yield _open(path, stack)
    except BadEpisode:
        raise
    except Exception as error:  # the libraries raise every kind, assertions among them
        raise_if_passing(error, path)
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN")):
            raise OSError(f"{path} could not be read ({error})") from None
        raise BadEpisode(why_unreadable(path, f"a recording ({words_of(error)})")) from None


def words_of(error: Exception) -> str:
    """Returns the message of a library's exception, shortened to one line."""
    return textwrap.shorten(str(error), 200, placeholder=" ...") or type(error).__name__


def _open(path: Path, stack: ExitStack) -> Container:
    file = stack.enter_context(path.open("rb"))
    start = file.read(16)
    file.seek(0)
    if start.startswith(zstandard.FRAME_HEADER):  # neither SQLite nor MCAP can be read in a stream
        unpacked = stack.enter_context(tempfile.NamedTemporaryFile(prefix="robodata-"))  # noqa: SIM115
        zstandard.ZstdDecompressor().copy_stream(file, unpacked)
        unpacked.flush()
        return _open(Path(unpacked.name), stack)
    if start.startswith(_MCAP_MAGIC):
        return _Mcap(file)
    if start.startswith(b"SQLite format 3"):
        # Immutable, so that no journal or lock is written beside it.
        uri = f"{path.absolute().as_uri()}?immutable=1"
        # A bag that was read only in part is closed by whichever thread lets go of it.
        database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        return _Sqlite(stack.enter_context(closing(database)), file)
    if start.startswith(b"#ROSBAG"):
        try:
            return stack.enter_context(_Ros1(path))
        except rosbag1.ReaderError as error:
            raise BadEpisode(_why_not_ros1(file, error)) from None
    if not start:
        raise BadEpisode("was cut off: it is empty")
    raise ValueError("it is no ROS bag, SQLite or MCAP")


def _cut_off(tool: str) -> str:
    return f"was cut off before its end (`{tool}` saves what is there)"


def _why_not_ros1(file: io.BufferedReader, error: rosbag1.ReaderError) -> str:
    """Returns the message for a ROS 1 bag that cannot be opened, with the cause and the remedy.

    It calls the bag cut off only if its header points to an index that is not in the file.
    """
    why = f"cannot be read: {words_of(error).rstrip('.')}"
    if "not supported" in why:
        return why
    place = re.search(rb"index_pos=(.{8})", file.read(_ROS1_HEADER_BYTES), re.DOTALL)
    if place and not 0 < int.from_bytes(place[1], "little") < file.seek(0, os.SEEK_END):
        return f"{_cut_off('rosbag reindex')}{_ROS1_BACKUP}"
    return f"{why} (`rosbag reindex` writes a new index){_ROS1_BACKUP}"


class _Mcap:
    """A reader of an MCAP file's topics, messages and metadata.

    It uses the file's index of chunks if there is one, and otherwise scans the whole file.
    """

    def __init__(self, file: io.BufferedReader) -> None:
        self._file, self._reader = file, SeekingReader(file)
        if file.seek(-len(_MCAP_MAGIC), os.SEEK_END) == 0 or file.read() != _MCAP_MAGIC:
            file.seek(max(file.tell() - _MCAP_END_SOUGHT_IN, 1))
            _, end, spare = file.read().rpartition(_MCAP_MAGIC)
            if end:
                raise BadEpisode(f"has {len(spare):,} bytes after its end. Cut them off")
            raise BadEpisode(_cut_off("mcap recover"))
        self._summary = self._reader.get_summary()
        self._channels: dict[int, Channel] = {}
        # A writer may leave out the summary or any part of it. Then the file is read whole.
        if (summary := self._summary) and summary.chunk_indexes and summary.schemas:
            for channel in summary.channels.values():
                self._add(channel, summary.schemas)
        self._is_indexed = bool(self._channels)

    def channels(self) -> list[Channel]:
        if not self._is_indexed:
            for _ in self._scan(()):
                pass
        return list(self._channels.values())

    def declared(self) -> Counter[str] | None:
        summary = self._summary
        if not (summary and summary.statistics and summary.statistics.channel_message_counts):
            return None
        counts: Counter[str] = Counter()
        for id, channel in summary.channels.items():
            counts[channel.topic] += summary.statistics.channel_message_counts.get(id, 0)
        return counts or None

    def span(self) -> tuple[int, int] | None:
        statistics = self._summary and self._summary.statistics
        if not (statistics and statistics.message_count):
            return None
        return statistics.message_start_time, statistics.message_end_time

    def labels(self) -> dict[str, str]:
        found = self._reader.iter_metadata() if self._summary else ()
        labels = {key: text for record in found for key, text in record.metadata.items()}
        labels.pop("serialized_metadata", None)  # rosbag2's own copy of metadata.yaml
        return labels

    def messages(self, topics: Collection[str]) -> Iterator[Message]:
        if not (self._summary and self._is_indexed):
            yield from self._scan(topics)
            return
        channels = self._channels
        for index in sorted(self._summary.chunk_indexes, key=attrgetter("chunk_start_offset")):
            held = index.message_index_offsets or channels
            if not any(channels[id].topic in topics for id in held):
                continue
            self._file.seek(index.chunk_start_offset + _MCAP_RECORD.size)
            chunk = records.Chunk.read(ReadDataStream(self._file))
            stream, size = get_chunk_data_stream(chunk, validate_crc=True)
            # The library's own loop takes five times as long, and copies every message.
            content, end = memoryview(stream.read(size)), 0
            while end < size:
                kind, length = _MCAP_RECORD.unpack_from(content, end)
                start = end + _MCAP_RECORD.size
                end = start + length
                if kind == Opcode.MESSAGE:
                    id, logged = _MCAP_MESSAGE.unpack_from(content, start)
                    if (channel := channels[id]).topic in topics:
                        yield channel, logged, content[start + _MCAP_MESSAGE.size : end]

    def _scan(self, topics: Collection[str]) -> Iterator[Message]:
        self._file.seek(0)
        schemas: dict[int, records.Schema] = {}
        for record in StreamReader(self._file, validate_crcs=True).records:
            if isinstance(record, records.Message):
                if (channel := self._channels[record.channel_id]).topic in topics:
                    yield channel, record.log_time, record.data
            elif isinstance(record, records.Schema):
                schemas[record.id] = record
            elif isinstance(record, records.Channel):
                self._add(record, schemas)

    def _add(self, channel: records.Channel, schemas: dict[int, records.Schema]) -> None:
        schema = schemas.get(channel.schema_id) or records.Schema(0, b"", "", "")
        self._channels[channel.id] = Channel(
            channel.topic, schema.name, channel.message_encoding, schema.encoding, schema.data
        )


class _Sqlite:
    """Reads a ROS 2 bag's SQLite file.

    rosbags is not used, since it silently gives no message of a topic whose QoS it misreads.
    """

    def __init__(self, database: sqlite3.Connection, file: io.BufferedReader) -> None:
        self._query = database.execute
        header = file.read(32)
        page, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:32])
        if file.seek(0, os.SEEK_END) < (1 << 16 if page == 1 else page) * pages:
            raise BadEpisode(_cut_off("sqlite3 FILE .recover"))
        definitions: dict[str, Any] = {}
        if self._query("PRAGMA table_info(message_definitions)").fetchall():  # since Iron
            columns = "topic_type, encoding, CAST(encoded_message_definition AS BLOB)"
            for type, *rest in self._query(f"SELECT {columns} FROM message_definitions"):
                definitions[type] = rest
        topics = self._query("SELECT id, name, type, serialization_format FROM topics")
        self._channels = {
            id: Channel(name, type, encoding, *definitions.get(type, ()))
            for id, name, type, encoding in topics
        }

    def channels(self) -> list[Channel]:
        return list(self._channels.values())

    def declared(self) -> Counter[str] | None:
        return None

    def span(self) -> tuple[int, int] | None:
        (first,), (last,) = (
            self._query(f"SELECT {end}(timestamp) FROM messages").fetchone()
            for end in ("min", "max")
        )
        return None if first is None else (first, last)

    def labels(self) -> dict[str, str]:
        return {}

    def messages(self, topics: Collection[str]) -> Iterator[Message]:
        for row, id, logged in self._query("SELECT id, topic_id, timestamp FROM messages"):
            if (channel := self._channels[id]).topic in topics:
                (data,) = self._query("SELECT data FROM messages WHERE id = ?", (row,)).fetchone()
                yield channel, logged, data


class _Ros1(rosbag1.Reader):
    """Reads a ROS 1 bag chunk by chunk, where rosbags would hold an index of every message."""

    def read_index_data(self, pos: int, indexes: Any) -> None:
        pass

    @cached_property
    def _channels(self) -> dict[int, Channel]:
        return {
            link.id: Channel(link.topic, link.msgtype, "ros1", "ros1msg", link.msgdef.data.encode())
            for link in self.connections
        }

    def channels(self) -> list[Channel]:
        return list(self._channels.values())

    def declared(self) -> Counter[str] | None:
        counts: Counter[str] = Counter()
        for chunk in self.chunk_infos:
            for id, count in chunk.connection_counts.items():
                counts[self._channels[id].topic] += count
        return counts

    def span(self) -> tuple[int, int] | None:
        return (self.start_time, self.end_time) if self.chunk_infos else None

    def labels(self) -> dict[str, str]:
        return {}

    def messages(self, topics: Collection[str]) -> Iterator[Message]:  # type: ignore[override]
        assert self.bio
        for info in sorted(self.chunk_infos):
            if not any(self._channels[id].topic in topics for id in info.connection_counts):
                continue
            chunk = self.chunks[info.pos]
            self.bio.seek(chunk.datapos)
            content = chunk.decompressor(rosbag1.read_bytes(self.bio, chunk.datasize))
            stream = io.BytesIO(content)
            while stream.tell() < len(content):
                header = rosbag1.Header.read(stream)
                data = rosbag1.read_bytes(stream, rosbag1.read_uint32(stream))
                if header.get_uint8("op") == rosbag1.RecordType.MSGDATA:
                    channel = self._channels[header.get_uint32("conn")]
                    if channel.topic in topics:
                        yield channel, header.get_time("time"), data
