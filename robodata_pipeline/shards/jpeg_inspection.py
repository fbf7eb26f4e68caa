"""Compares the samples of a JPEG shard with index.bin, and with the source."""

import io
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.format import tar
from robodata_pipeline.format.manifest import INDEX, INDEX_TYPE, Manifest, Normalization
from robodata_pipeline.format.sample import META, TASK, episode_and_step
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.reader import Accepted
from robodata_pipeline.ingest.spans import SpanReader
from robodata_pipeline.media.depth import read_depth
from robodata_pipeline.media.pixels import is_black
from robodata_pipeline.normalize import Normalizer
from robodata_pipeline.shards.inspection import (
    HashedFile,
    Inspected,
    Inspection,
    by_tarfile,
    samples_of,
)
from robodata_pipeline.shards.packing import write_rows
from robodata_pipeline.shards.rows import RowTable
from robodata_pipeline.shards.writer import by_shard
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
class JpegInspection(Inspection):
    """A job of verifying one JPEG shard against index.bin, and optionally against the source."""

    sizes: NDArray[Any]  # of each sample
    truth: Truth | None

    def check_samples(self, stream: HashedFile) -> Inspected:
        """Returns a JPEG shard's mismatch with index.bin, or its differences from the source.

        The source is compared only if it was read again.
        """
        judge, sizes, differences = self.truth and _Judge(self.truth), [], dict[int, str]()
        read = by_tarfile(stream) if judge else tar.members(stream.read)
        for key, members, size in samples_of(read):
            sizes.append(size)
            if judge:
                episode, frame = episode_and_step(key)
                if episode not in differences and (why := judge.compare(episode, frame, members)):
                    differences[episode] = why
        if len(sizes) != self.info.samples:
            return Inspected(f"has {len(sizes):,} samples instead of {self.info.samples:,}", {})
        if sizes != self.sizes.tolist():
            return Inspected(f"does not match {INDEX}", {})
        return Inspected(None, differences)


def jpeg_inspections(
    folder: Folder, manifest: Manifest, reread: tuple[Context, Catalog] | None
) -> Iterator[JpegInspection]:
    """Yields a verification job for each JPEG shard of a dataset version.

    With `reread`, the source as it was just read again, the jobs also compare samples with that.
    """
    truth = None
    if reread:
        context, catalog = reread
        table = write_rows(context, catalog, catalog.episodes, context.cache.scratch)
        np.save(table.folder / EPISODE_PLACES, sample_places(catalog.episodes))
        truth = Truth(table, manifest.normalization, manifest.chunk)
    for name, sizes in by_shard(manifest, folder.read(INDEX), INDEX_TYPE).items():
        yield JpegInspection(folder, name, manifest.shard_info[name], sizes, truth)


class _Judge:
    """A checker that tells which parts of a JPEG shard's sample differ from the source.

    It compares with a fresh reading of the source.
    """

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
