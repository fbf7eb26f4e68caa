"""Reads a replay buffer's rows and frames, whose chunks pay no heed to where episodes end."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.cameras import Frame, Videos
from robodata_pipeline.core.errors import BadEpisode, naming
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.identity import UNKNOWN, identity_of
from robodata_pipeline.core.steps import MOST_FILLER_STEPS
from robodata_pipeline.sources.description import Rows
from robodata_pipeline.sources.image_arrays import Levels, PixelRange, as_frames, sampled_span
from robodata_pipeline.sources.replay_buffer.array import ArrayCursor, ZarrArray
from robodata_pipeline.sources.replay_buffer.store import Store

_FRAMES_AT_ONCE = 32
_CLOCK_SLACK = 0.001


@dataclass(frozen=True)
class BufferRows:
    """Reads the columns of neighbouring episodes in a Zarr replay buffer, which share chunks."""

    arrays: Mapping[str, ZarrArray] = field(compare=False)  # by the column's key
    signals: tuple[ZarrArray, ...] = field(compare=False)  # those that identify, chosen or not
    episodes: tuple[range, ...] = field(compare=False)  # the rows of each part
    files: tuple[str, ...] = field(compare=False)
    key: str  # of the above. It is hashed for every episode, so it is made once

    @classmethod
    def of(
        cls,
        store: Store,
        arrays: Mapping[str, ZarrArray],
        signals: tuple[ZarrArray, ...],
        episodes: Sequence[range],
        files: tuple[str, ...],
    ) -> Self:
        bounds, end = [(rows.start, rows.stop) for rows in episodes], episodes[-1].stop
        layouts = [
            [(array.key, array.encoding, min(len(array), end)) for array in group]
            for group in (arrays.values(), signals)
        ]
        key = key_of(layouts, bounds, _chunks_in(store, files))
        return cls(arrays, signals, tuple(episodes), files, key)

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "zarr rows", self.key

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Rows]:
        cursors = {key: ArrayCursor(array, root) for key, array in self.arrays.items()}

        def read(rows: range, key: str) -> NDArray[Any]:
            with naming("it"):
                return cursors[key].read(rows)

        return (Rows.of(cursors, partial(read, self.episodes[part])) for part in parts)

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        cursors = {array: ArrayCursor(array, root) for array in self.signals}
        for rows in (self.episodes[part] for part in parts):
            try:
                whole = [array for array in self.signals if rows and rows.stop <= len(array)]
                yield identity_of([cursors[array].read(rows) for array in whole])
            except BadEpisode:
                yield UNKNOWN


@dataclass(frozen=True)
class ChunkFrames:
    """Reads a camera's frames from whole chunks of a Zarr array.

    A chunk that spans two episodes gets a reader of its own, so that it is decoded only once.
    """

    array: ZarrArray
    rows: range
    files: tuple[str, ...] = field(compare=False)
    levels: Levels | None = None

    @property
    def cache_key(self) -> tuple[object, ...]:
        array, rows = self.array, self.rows
        chunks = _chunks_in(array.store, self.files) if array.may_fill else None
        return "zarr", array.key, array.encoding, rows.start, rows.stop, self.levels, chunks

    def span(self, root: Path, frames: int) -> PixelRange | None:
        return sampled_span(self.array.read(root, self.rows), frames)

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        step = max(_FRAMES_AT_ONCE // self.array.chunk[0], 1) * self.array.chunk[0]
        for start in range(0, len(self.rows), step):
            values = self.array.read(root, self.rows[start : start + step])
            for frame in as_frames(partial(iter, values), self.levels):
                yield math.nan, frame


def cut_at_chunks(array: ZarrArray, rows: range) -> list[range]:
    """Returns the ranges of rows, in whole Zarr chunks, that cover an episode.

    A first or last chunk that also holds another episode's rows gets a range of its own.
    """
    wide, size = array.widened(rows), array.chunk[0]
    cuts = {wide.start, wide.stop}
    if wide.start < rows.start:
        cuts.add(min(wide.start + size, wide.stop))
    if rows.stop < wide.stop:
        cuts.add(rows.stop // size * size)
    edges = sorted(cuts)
    return list(map(range, edges, edges[1:]))


@dataclass(frozen=True)
class SampledVideo:
    """Reads one frame for each step from an episode's video, which usually has a higher rate.

    The video starts with its episode. A step takes the first frame at or after its time, as
    Diffusion Policy trains. The frames in between are decoded, but not encoded or cached.
    """

    file: str
    times: bytes  # of the steps: float64 seconds from the first

    @property
    def files(self) -> tuple[str, ...]:
        return (self.file,)

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "video at times", key_of(self.times.hex())

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        wanted, step = np.frombuffer(self.times), 0
        period = np.median(np.diff(wanted)) if len(wanted) > 1 else math.inf
        for time, frame in videos.frames(root / self.file, 0.0, None):
            while wanted[step] <= time + _CLOCK_SLACK:
                if time - wanted[step] > period + _CLOCK_SLACK:
                    raise BadEpisode(f"has no frame near step {step}, at {wanted[step]:.2f} s")
                yield time, frame
                if (step := step + 1) == len(wanted):
                    return
        if step < max(len(wanted) - MOST_FILLER_STEPS, 1):
            raise BadEpisode(
                f"ends before step {step:,} of {len(wanted):,}, at {wanted[step]:.2f} s"
            )


def _chunks_in(store: Store, files: Sequence[str]) -> list[str]:
    """Returns Zarr chunk files' paths relative to their store, or none for a zipped store.

    They go into cache keys, which must stay the same when the store is moved.
    """
    return [file.removeprefix(store.prefix) for file in files if not store.zip]
