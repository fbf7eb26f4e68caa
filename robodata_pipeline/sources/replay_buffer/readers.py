"""Steps and frames of a replay buffer, whose chunks pay no heed to where episodes end."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from robodata_pipeline.core.errors import BadEpisode, naming
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.identity import UNKNOWN, identity_of
from robodata_pipeline.core.source import (
    MOST_FILLER_STEPS,
    Alignment,
    Floats,
    Frame,
    FrameStream,
    Steps,
    Videos,
)
from robodata_pipeline.sources.arrays import clock_among, steps_from, with_clock
from robodata_pipeline.sources.image_arrays import Levels, Span, as_frames, sampled_span
from robodata_pipeline.sources.replay_buffer.array import Array, RowReader

_FRAMES_AT_ONCE = 32
_CLOCK_SLACK = 0.001


@dataclass(frozen=True)
class BufferSteps:
    """Neighbouring episodes, which share chunks."""

    state: tuple[Array, ...] = field(compare=False)
    action: tuple[Array, ...] = field(compare=False)
    signals: tuple[Array, ...] = field(compare=False)  # chosen or not
    episodes: tuple[range, ...] = field(compare=False)  # the rows of each part
    files: tuple[str, ...] = field(compare=False)
    key: str  # of the above. It is hashed for every episode, so it is made once

    @classmethod
    def of(
        cls,
        state: tuple[Array, ...],
        action: tuple[Array, ...],
        signals: tuple[Array, ...],
        episodes: Sequence[range],
        files: tuple[str, ...],
    ) -> "BufferSteps":
        arrays = [[(one.key, one.encoding) for one in some] for some in (state, action, signals)]
        key = key_of(arrays, [(rows.start, rows.stop) for rows in episodes], _chunks_in(files))
        return cls(state, action, signals, tuple(episodes), files, key)

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "zarr steps", self.key

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Steps | BadEpisode]:
        readers = {array.key: RowReader(array, root) for array in (*self.state, *self.action)}
        clock = clock_among({array.key: array.shape[1:] for array in self.signals})
        clocks = {array: RowReader(array, root) for array in self.signals if array.key == clock}
        for rows in (self.episodes[part] for part in parts):
            try:
                with naming("it"):
                    values = {key: reader.read(rows) for key, reader in readers.items()}
                state, action = (
                    {a.key: values[a.key] for a in s} for s in (self.state, self.action)
                )
                steps = steps_from(state, action, (), {})
                for array, reader in clocks.items():
                    if rows.stop <= len(array):
                        with suppress(BadEpisode):  # only a chosen key can make an episode bad
                            steps = with_clock(steps, reader.read(rows))
                yield steps
            except BadEpisode as fault:
                yield fault

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        readers = {array: RowReader(array, root) for array in self.signals}
        for rows in (self.episodes[part] for part in parts):
            try:
                whole = [array for array in self.signals if rows and rows.stop <= len(array)]
                yield identity_of([readers[array].read(rows) for array in whole])
            except BadEpisode:
                yield UNKNOWN


@dataclass(frozen=True)
class Chunks:
    """A frame stream of whole chunks. One that two episodes share is a stream of its own."""

    array: Array
    rows: range
    files: tuple[str, ...] = field(compare=False)
    levels: Levels | None = None

    @property
    def cache_key(self) -> tuple[object, ...]:
        rows, chunks = self.rows, _chunks_in(self.files) if self.array.may_fill else None
        return (
            "zarr",
            self.array.key,
            self.array.encoding,
            rows.start,
            rows.stop,
            self.levels,
            chunks,
        )

    def span(self, root: Path, frames: int) -> Span | None:
        return sampled_span(self.array.read(root, self.rows), frames)

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        step = max(_FRAMES_AT_ONCE // self.array.chunk[0], 1) * self.array.chunk[0]
        for start in range(0, len(self.rows), step):
            values = self.array.read(root, self.rows[start : start + step])
            for frame in as_frames(partial(iter, values), self.levels):
                yield math.nan, frame


def cut_at_chunks(array: Array, rows: range) -> list[range]:
    """The chunks of an episode: the first and the last apart, where a neighbour shares them."""
    wide, size = array.widened(rows), array.chunk[0]
    cuts = {wide.start, wide.stop}
    if wide.start < rows.start:
        cuts.add(min(wide.start + size, wide.stop))
    if rows.stop < wide.stop:
        cuts.add(rows.stop // size * size)
    edges = sorted(cuts)
    return list(map(range, edges, edges[1:]))


@dataclass(frozen=True)
class InChunks:
    """A camera track that is a stretch of its streams, laid end to end."""

    streams: tuple[Chunks, ...]
    rows: range

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "in chunks", self.rows.start

    def align(self, steps: Steps, times: Sequence[Floats]) -> Alignment:
        starts = np.array([stream.rows.start for stream in self.streams])
        rows = self.rows.start + steps.row
        which = np.searchsorted(starts, rows, side="right") - 1
        return Alignment(which, rows - starts[which])


@dataclass(frozen=True)
class SampledVideo:
    """A video that starts with its episode, and is usually faster than the steps.

    A step takes the first frame at or after its time, as Diffusion Policy trains. The frames in
    between are decoded, but not encoded or cached.
    """

    file: str
    times: bytes  # of the steps: float64 seconds from the first

    @property
    def files(self) -> tuple[str, ...]:
        return (self.file,)

    @property
    def streams(self) -> tuple[FrameStream, ...]:
        return (self,)

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "sampled video", key_of(self.times.hex())

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        wanted, step = np.frombuffer(self.times), 0
        for time, frame in videos.frames(root / self.file, 0.0, None):
            while wanted[step] <= time + _CLOCK_SLACK:
                yield time, frame
                if (step := step + 1) == len(wanted):
                    return

    def align(self, steps: Steps, times: Sequence[Floats]) -> Alignment:
        wanted, (shown,) = np.frombuffer(self.times), times
        if len(shown) < max(len(wanted) - MOST_FILLER_STEPS, 1):
            raise BadEpisode(
                f"{self.file} ends before step {len(shown):,} of {len(wanted):,}, at "
                f"{wanted[len(shown)]:.2f} s"
            )
        period = np.median(np.diff(wanted)) if len(wanted) > 1 else math.inf
        if (late := shown - wanted[: len(shown)] > period + _CLOCK_SLACK).any():
            step = late.argmax()
            raise BadEpisode(f"{self.file} has no frame near step {step}, at {wanted[step]:.2f} s")
        return Alignment.in_one_stream(np.arange(min(len(shown), len(steps))))


def _chunks_in(files: Sequence[str]) -> list[str]:
    """Which chunks have files, wherever the buffer lies."""
    return [file.rpartition("data/")[2] for file in files if "data/" in file]
