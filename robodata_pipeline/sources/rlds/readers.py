"""Reads the steps and the frames of one RLDS record, which is one episode."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from robodata_pipeline.core.cameras import Frame, Videos
from robodata_pipeline.core.columns import Tag
from robodata_pipeline.core.errors import BadEpisode, naming
from robodata_pipeline.core.identity import identity_of
from robodata_pipeline.media.tfrecord.framing import read_record
from robodata_pipeline.media.tfrecord.messages import parse_example
from robodata_pipeline.sources.description import SUCCESS_TAG, Rows
from robodata_pipeline.sources.image_arrays import (
    AS_STORED,
    Levels,
    PixelRange,
    as_frames,
    sampled_span,
)
from robodata_pipeline.sources.labels import SUCCESS, says_failed
from robodata_pipeline.sources.rlds.features import STEPS, Leaf
from robodata_pipeline.sources.tracks import InOneFile

# DROID's records have no flag, only the path of the recording: .../failure/<date>/...
_RECORDING, _FILED_AS_FAILED = "episode_metadata/file_path", re.compile(rb"(^|/)failure/")


@dataclass(frozen=True)
class InRecord(InOneFile):
    """The location of an RLDS episode: a TFRecord file, and the byte at which its record starts."""

    offset: int

    def example(self, root: Path) -> dict[str, Any]:
        """Reads one RLDS episode's TFRecord entry, and returns its features by key."""
        return parse_example(read_record(root / self.file, self.offset))


@dataclass(frozen=True)
class RecordRows(InRecord):
    """Reads one RLDS episode's per-step arrays and metadata from its TFRecord file.

    It is a `RowReader`.
    """

    columns: tuple[Leaf, ...]
    tags: tuple[Leaf, ...]
    signals: tuple[Leaf, ...]  # those that identify it, chosen or not
    trusts_last_action: bool  # RLDS declares the action of a step marked is_last invalid

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Rows]:
        with naming(self.file):
            example = self.example(root)
        columns, faults, tags = {}, {}, dict[str, Tag]()
        for leaf in (*self.columns, *self.tags):
            try:
                values = leaf.array(example)
            except BadEpisode as fault:
                name = leaf.tag_name if leaf.is_tag else leaf.key
                faults[name] = BadEpisode(f"{self.file} {fault}")
                continue
            if not leaf.is_tag:
                columns[leaf.key] = values
            elif len(values):
                tags[leaf.tag_name] = values.tolist()[0]
        if (succeeded := _has_succeeded(example)) is not None:
            tags[SUCCESS_TAG] = succeeded
        flags = example["steps/is_last"].ints.value if "steps/is_last" in example else ()
        is_invalid = bool(flags and flags[-1]) and not self.trusts_last_action
        yield from [Rows(columns, faults, tags, has_invalid_last_action=is_invalid)] * len(parts)

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        example, arrays = self.example(root), []
        for leaf in self.signals:
            with suppress(BadEpisode):  # only a key that is chosen can make an episode bad
                arrays.append(leaf.array(example))
        yield from [identity_of(arrays)] * len(parts)


def _floats_in(png: bytes) -> NDArray[Any]:
    """Decodes a PNG over whose four channels TFDS has spread the bytes of each float."""
    from robodata_pipeline.media.pixels import as_stored

    pixels = as_stored(png)
    return pixels.view("<f4") if pixels.shape[2:] == (4,) else pixels


def _has_succeeded(example: dict[str, Any]) -> bool | None:
    """Tells whether an RLDS episode succeeded, by a success flag on it or on its steps.

    Without a flag it returns None, or False if the original recording's path marks a failure.
    """
    marks = (key for key in example if key.rpartition("/")[2] in SUCCESS)
    for key in sorted(marks, key=lambda key: (key.startswith(STEPS), key.count("/") > 1, key)):
        mark = example[key]
        if flags := [*mark.ints.value, *mark.floats.value, *filter(None, mark.bytes.value)]:
            return not says_failed(flags)
    paths = example[_RECORDING].bytes.value if _RECORDING in example else ()
    return False if any(map(_FILED_AS_FAILED.search, paths)) else None


@dataclass(frozen=True)
class RecordImages(InRecord):
    """Reads one camera's frames from the record of one RLDS episode. It is a `FrameStream`."""

    leaf: Leaf
    levels: Levels | None = None

    def span(self, root: Path, frames: int) -> PixelRange | None:
        return sampled_span(list(self._arrays(self.example(root))), frames)

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        example, leaf = self.example(root), self.leaf
        if leaf.kind == "image":
            images = leaf.feature_in(example).bytes.value
            read = _floats_in if self.levels == AS_STORED and leaf.dtype == "float32" else bytes
            return ((math.nan, read(image) if image else None) for image in images)
        return (
            (math.nan, frame) for frame in as_frames(lambda: self._arrays(example), self.levels)
        )

    def _arrays(self, example: dict[str, Any]) -> Iterable[NDArray[Any]]:
        return (
            self.leaf.array(example) if self.leaf.encoding == "none" else self.leaf.buffers(example)
        )
