"""Reads a shard back, and compares it with what it should hold."""

import hashlib
import io
import operator
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, BinaryIO

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.format import tar
from robodata_pipeline.format.manifest import Normalization
from robodata_pipeline.format.sample import META, TASK, episode_and_step
from robodata_pipeline.ingest.reader import Accepted
from robodata_pipeline.ingest.spans import SpanReader
from robodata_pipeline.media.depth import read_depth
from robodata_pipeline.media.pixels import is_black
from robodata_pipeline.normalize import Normalizer
from robodata_pipeline.shards.rows import RowTable
from robodata_pipeline.storage.folder import Folder

# Another release of FFmpeg or libjpeg rounds pixels a little differently.
_SAME_IMAGE_DECIBELS = 42
EPISODE_PLACES = "episodes.npy"  # in the row table's folder: the columns of `sample_places`


@dataclass(frozen=True)
class Truth:
    """The samples that the shards should hold, according to a fresh reading of the source."""

    table: RowTable
    normalization: Normalization
    chunk: int


@dataclass(frozen=True)
class InspectionJob:
    """A shard that a worker is to read back, and perhaps compare with its source's samples."""

    folder: Folder
    name: str
    truth: Truth | None


@dataclass
class Inspected:
    """What reading a shard back found: its checksum, its samples' sizes, and any differences."""

    sha256: str = ""
    sizes: list[int] = field(default_factory=list)  # of each sample
    differences: dict[int, str] = field(default_factory=dict)  # the first in each episode


def inspect_shard(job: InspectionJob) -> Inspected:
    """Reads and hashes a whole shard, and notes where its samples differ from the source."""
    found = Inspected()
    judge = _Judge(job.truth) if job.truth else None
    with job.folder.open(job.name) as file:
        stream = _Hashing(file)
        read = _by_tarfile(stream) if judge else tar.members(stream.read)
        try:
            for key, members, size in _samples(read):
                found.sizes.append(size)
                if judge:
                    episode, frame = episode_and_step(key)
                    if episode not in found.differences and (
                        why := judge.compare(episode, frame, members)
                    ):
                        found.differences[episode] = why
        except (tarfile.TarError, zipfile.BadZipFile, ValueError, KeyError):
            pass  # the checksum and the count of samples will show the damage
        while stream.read(1 << 20):
            pass
    found.sha256 = stream.checksum.hexdigest()
    return found


class _Hashing(io.RawIOBase):
    def __init__(self, file: BinaryIO) -> None:
        self._file, self.checksum = file, hashlib.sha256()

    def read(self, size: int = -1) -> bytes:
        content = self._file.read(size)
        self.checksum.update(content)
        return content


def _by_tarfile(stream: _Hashing) -> Iterator[tuple[str, bytes]]:
    """Yields a shard's members through `tarfile`: slow, but it shares no code with the writer."""
    with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as archive:
        yield from (
            (member.name, file.read())
            for member in archive
            if (file := archive.extractfile(member))
        )


def _samples(read: Iterator[tuple[str, bytes]]) -> Iterator[tuple[str, dict[str, bytes], int]]:
    """Yields each sample's key, its members by suffix, and the bytes that it takes."""
    for key, group in groupby(read, lambda member: member[0].partition(".")[0]):
        members = {name.partition(".")[2]: content for name, content in group}
        blocks = sum(1 + -(-len(content) // tar.BLOCK) for content in members.values())
        yield key, members, blocks * tar.BLOCK


class _Judge:
    """Compares the samples of a shard with what a fresh reading of the source gives."""

    def __init__(self, truth: Truth) -> None:
        self._table, self._chunk = truth.table, truth.chunk
        self._normalizer, self._tasks = Normalizer(truth.normalization), truth.table.tasks()
        self._places = np.load(truth.table.folder / EPISODE_PLACES)
        self._streams = truth.table.stream_paths()

    def compare(self, episode: int, frame: int, members: Mapping[str, bytes]) -> str | None:
        """Says which parts of a stored sample differ from the source, or returns None."""
        if (steps := self._row(episode, frame)) is None:
            return None  # the lists of episodes are compared as a whole
        step, around = steps[0], self._table.actions(steps, self._chunk)[0]
        ahead, left = np.arange(self._chunk), step["remaining"]
        chunk = around[1 + np.minimum(ahead, left - 1)]
        origins = {"state": step["state"], "previous_action": around[0 if frame else 1]}
        expected = {
            "state": self._normalizer.normalize_state(step["state"]),
            "action_chunk": self._normalizer.normalize_action(chunk, **origins),
            "action_is_pad": ahead >= left,
            **{key: step["columns"][key] for key in self._table.number_columns},
        }
        meta = np.load(io.BytesIO(members[META]))
        wrong = [
            name
            for name, values in expected.items()
            if name not in meta or not np.array_equal(meta[name], values, equal_nan=True)
        ]
        if members[TASK] != self._tasks[step["task"]].encode():
            wrong.append(TASK)
        with SpanReader(self._streams) as reader:
            contents = reader.contents(step["copied"])
        for name, fresh in zip(self._table.copied_members, contents, strict=True):
            is_same = _SAME_BY_SUFFIX[name.rpartition(".")[2]]
            if not is_same(members.get(name, b""), fresh):
                wrong.append(name)
        return f"frame {frame} differs in {', '.join(wrong)}" if wrong else None

    def _row(self, episode: int, frame: int) -> NDArray[Any] | None:
        numbers, starts, stops, rows = self._places
        first, last = np.searchsorted(numbers, [episode, episode + 1])
        at = first + np.searchsorted(stops[first:last], frame, side="right")
        if at == last or frame < starts[at]:
            return None
        return self._table.steps(np.array([rows[at] + frame - starts[at]]))


def sample_places(episodes: Sequence[Accepted]) -> Ints:
    """Returns a table that tells which sample number each episode's steps have before shuffling.

    It has a column for each run of steps that have samples. Its four rows are the episode's number,
    the run's start and stop, and the number of its first sample.
    """
    places = np.array(
        [
            (accepted.number, start, stop)
            for accepted in episodes
            for start, stop in accepted.sample_ranges or [[0, accepted.info.steps]]
        ]
    )
    lengths = places[:, 2] - places[:, 1]
    places = np.c_[places, np.cumsum(lengths) - lengths]
    return np.ascontiguousarray(places[np.argsort(places[:, 0], kind="stable")].T)


def _same_depth(packed: bytes, fresh: bytes) -> bool:
    """Tells whether two PNGs hold the same depth image, even if they are compressed differently."""
    try:
        return packed == fresh or np.array_equal(read_depth(packed), read_depth(fresh))
    except BadEpisode:
        return False


def _same_image(packed: bytes, fresh: bytes) -> bool:
    """Tells whether a shard's JPEG matches one made again from the source, apart from rounding."""
    if packed == fresh:
        return True
    if not packed or not fresh:  # older versions packed a black placeholder where there is none
        return bool(packed) and is_black(packed)
    try:
        first, second = (
            simplejpeg.decode_jpeg(jpeg).astype(np.float32) for jpeg in (packed, fresh)
        )
    except ValueError:
        return False
    most_error = 255**2 / 10 ** (_SAME_IMAGE_DECIBELS / 10)
    return first.shape == second.shape and bool(np.square(first - second).mean() <= most_error)


_SAME_BY_SUFFIX: dict[str, Callable[[bytes, bytes], bool]] = {
    "jpg": _same_image,
    "png": _same_depth,
    "json": operator.eq,
}
