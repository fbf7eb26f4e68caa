"""The steps and frames of one episode's group."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.errors import BadEpisode, naming
from robodata_pipeline.core.identity import UNKNOWN, identity_of
from robodata_pipeline.core.source import (
    Alignment,
    Floats,
    Frame,
    FrameStream,
    Steps,
    UpsideDown,
    Videos,
)
from robodata_pipeline.sources.arrays import steps_from, with_clock, with_final_observation
from robodata_pipeline.sources.cameras import is_encoded_image
from robodata_pipeline.sources.hdf5.files import (
    check_rows,
    dataset,
    each_row,
    find,
    holds_numbers,
    names_under,
    numbers,
    open_hdf5,
    shape_of,
    signals,
)
from robodata_pipeline.sources.hdf5.instructions import named_texts, usual_texts
from robodata_pipeline.sources.hdf5.places import Seat
from robodata_pipeline.sources.image_arrays import Levels, Span, as_frames, sampled_span
from robodata_pipeline.sources.tracks import InOneFile


@dataclass(frozen=True)
class _InGroup(InOneFile):
    group: str

    def _group_in(self, file: Any) -> Any:
        group = find(file, self.group)
        if group is None:
            raise BadEpisode(f"has no group '{self.group}'")
        return group


@dataclass(frozen=True)
class Hdf5Steps(_InGroup):
    state: tuple[str, ...]
    action: tuple[str, ...]  # empty for the next state
    instruction: str | None = None  # a key or an attribute; by default, the usual ones
    final_observation: bool = False  # whether the state has a row after the last action
    skip: str | None = None  # the key that flags rows to drop
    seat: Seat = field(default_factory=Seat)
    clock: str | None = None  # the key of the timestamps, which an episode may lack

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Steps | BadEpisode]:
        result: Steps | BadEpisode
        try:
            with naming(self.file), open_hdf5(root / self.file) as file:
                group = self._group_in(file)
                state, action, skip = (
                    {key: numbers(group, key) for key in keys if key}
                    for keys in (self.state, self.action, [self.skip])
                )
                texts = self._texts(group, len(next(iter((action or state).values()))))
                join = with_final_observation if self.final_observation else steps_from
                result = join(state, action, texts, skip)
                if self.clock:
                    with suppress(BadEpisode):
                        result = with_clock(result, numbers(group, self.clock))
        except BadEpisode as fault:
            result = fault
        yield from [result] * len(parts)

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        identity = UNKNOWN
        with suppress(BadEpisode), open_hdf5(root / self.file) as file:
            group = self._group_in(file)
            keys = names_under(group)
            if self.seat.number:  # the group holds other episodes too
                own = re.compile(rf"(?<!\d){self.seat.number}\D*$")
                keys = [*filter(own.search, keys), *self.state, *self.action]
            identity = identity_of(signals(group, keys))
        return iter([identity] * len(parts))

    def _texts(self, group: Any, rows: int) -> list[str]:
        if self.instruction:
            texts = named_texts(group, self.seat, self.instruction)
        else:
            texts = usual_texts(group, self.seat, rows)
        return texts[:rows] if len(texts) == rows + 1 else texts  # one for each observation


@dataclass(frozen=True)
class ImageRows(_InGroup):
    """A frame stream of raw frames, or of encoded ones that may be padded with zeros."""

    key: str
    upside_down: bool = False
    levels: Levels | None = None

    def span(self, root: Path, frames: int) -> Span | None:
        with open_hdf5(root / self.file) as file:
            found = dataset(self._group_in(file), self.key)
            if not _holds_arrays(found) or found.dtype.base == np.uint8:
                return None
            check_rows(found)
            return sampled_span(found, frames)

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        with open_hdf5(root / self.file) as file:
            found = dataset(self._group_in(file), self.key)
            frames: Iterator[Frame]
            if _holds_arrays(found):
                frames = as_frames(lambda: each_row(found), self.levels)
            elif _holds_bytes(found):
                frames = map(_encoded, each_row(found))
            else:
                raise BadEpisode(f"holds no images in '{self.key}'")
            for frame in frames:
                turned = self.upside_down and frame is not None
                yield math.nan, UpsideDown(frame) if turned else frame


@dataclass(frozen=True, slots=True)
class OneApart:
    """A camera that saw what the last action led to while the state did not, or the reverse."""

    stream: ImageRows
    extra: int  # its frames less the rows of the state: 1 or -1

    @property
    def streams(self) -> tuple[FrameStream, ...]:
        return (self.stream,)

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "one apart", self.extra

    def align(self, steps: Steps, times: Sequence[Floats]) -> Alignment:
        frames, usual = len(times[0]), steps.recorded + self.extra
        if frames != usual:
            raise BadEpisode(
                f"its '{self.stream.key}' has {frames:,} frames for {steps.recorded:,} states, "
                f"where the other episodes have one {'more' if self.extra > 0 else 'fewer'}"
            )
        return Alignment.in_one_stream(np.arange(len(steps)))


def _holds_arrays(found: Any) -> bool:
    return bool(found.ndim) and len(shape_of(found)) > 2 and holds_numbers(found)


def _holds_bytes(found: Any) -> bool:
    is_padded = (found.ndim, found.dtype) == (2, np.uint8)
    return is_padded or (found.ndim == 1 and found.dtype.kind in "OSV" and not found.dtype.names)


def _encoded(row: Any) -> bytes | None:
    content = row if isinstance(row, bytes) else np.asarray(row).tobytes()
    # Other formats can end in zeros of their own, and ignore what follows their end.
    return (
        content if content.startswith((b"RIFF", b"II", b"MM", b"BM")) else content.rstrip(b"\0")
    ) or None


def first_encoded(found: Any) -> bytes | None:
    """An image from a dataset of encoded ones. None if it holds something else."""
    if _holds_bytes(found) and found.size:
        for at in (0, len(found) // 2, len(found) - 1):
            if (row := _encoded(found[at])) and is_encoded_image(row):
                return row
    return None


@dataclass(frozen=True)
class StoredRows(_InGroup):
    """Some keys, row by row, in the types that they are stored in."""

    keys: tuple[tuple[str, str], ...]  # each with the name that it is exported under

    def rows(self, root: Path) -> Iterator[Mapping[str, NDArray[Any]]]:
        with naming(self.file), open_hdf5(root / self.file) as file:
            group = self._group_in(file)
            columns = {name: dataset(group, key) for key, name in self.keys}
            if len({len(column) for column in columns.values()}) > 1:
                lengths = ", ".join(f"{key} {len(columns[name])}" for key, name in self.keys)
                raise BadEpisode(f"has keys of different lengths in '{self.group}': {lengths}")
            for values in zip(*map(each_row, columns.values()), strict=True):
                yield dict(zip(columns, map(np.asarray, values), strict=True))
