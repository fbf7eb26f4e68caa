"""The steps and frames of one record, which is one episode."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from robodata_pipeline.core.errors import BadEpisode, naming
from robodata_pipeline.core.identity import identity_of
from robodata_pipeline.core.source import FAILED, Frame, Steps, Videos
from robodata_pipeline.media.tfrecord.framing import read_record
from robodata_pipeline.media.tfrecord.messages import parse_example
from robodata_pipeline.sources.arrays import as_text, clock_among, steps_from, with_clock
from robodata_pipeline.sources.image_arrays import AS_STORED, Levels, Span, as_frames, sampled_span
from robodata_pipeline.sources.labels import SUCCESS, says_failed
from robodata_pipeline.sources.rlds.features import STEPS, Leaf
from robodata_pipeline.sources.tracks import InOneFile

# DROID's records have no flag, only the path of the recording: .../failure/<date>/...
_RECORDING, _FILED_AS_FAILED = "episode_metadata/file_path", re.compile(rb"(^|/)failure/")


@dataclass(frozen=True)
class InRecord(InOneFile):
    offset: int

    def example(self, root: Path) -> dict[str, Any]:
        return parse_example(read_record(root / self.file, self.offset))


@dataclass(frozen=True)
class RecordSteps(InRecord):
    state: tuple[Leaf, ...]
    action: tuple[Leaf, ...]
    instruction: Leaf | None
    drops_last: bool  # a step that is marked is_last, whose action RLDS declares invalid
    drops_failed: bool
    signals: tuple[Leaf, ...]  # chosen or not

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Steps | BadEpisode]:
        result: Steps | BadEpisode
        failed = False
        try:
            with naming(self.file):
                example = self.example(root)
                failed = self.drops_failed and _has_failed(example)
                state, action = (
                    {leaf.key: leaf.array(example) for leaf in chosen}
                    for chosen in (self.state, self.action)
                )
                said = self.instruction.feature_in(example).bytes.value if self.instruction else ()
                result = steps_from(state, action, [as_text(text) for text in said], {})
            leaves = {leaf.key: leaf for leaf in self.signals}
            if clock := clock_among({key: leaf.shape for key, leaf in leaves.items()}):
                with suppress(BadEpisode):
                    result = with_clock(result, leaves[clock].array(example))
            flags = example["steps/is_last"].ints.value if "steps/is_last" in example else ()
            if self.drops_last and flags and flags[-1] and len(result):
                result = result.first(len(result) - 1)
        except BadEpisode as fault:
            result = fault
        yield from [BadEpisode(FAILED) if failed else result] * len(parts)

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        arrays = []
        with suppress(BadEpisode):
            example = self.example(root)
            for leaf in self.signals:
                with suppress(BadEpisode):  # only a key that is chosen can make an episode bad
                    arrays.append(leaf.array(example))
        return iter([identity_of(arrays)] * len(parts))


def _floats_in(png: bytes) -> NDArray[Any]:
    """TFDS spreads each float's bytes over the four channels of a PNG."""
    from robodata_pipeline.media.pixels import as_stored

    pixels = as_stored(png)
    return pixels.view("<f4") if pixels.shape[2:] == (4,) else pixels


def _has_failed(example: dict[str, Any]) -> bool:
    """By the episode's own mark, else by that of its steps."""
    marks = (key for key in example if key.rpartition("/")[2] in SUCCESS)
    for key in sorted(marks, key=lambda key: (key.startswith(STEPS), key.count("/") > 1, key)):
        mark = example[key]
        if flags := [*mark.ints.value, *mark.floats.value, *mark.bytes.value]:
            return says_failed(flags)
    paths = example[_RECORDING].bytes.value if _RECORDING in example else ()
    return any(map(_FILED_AS_FAILED.search, paths))


@dataclass(frozen=True)
class RecordImages(InRecord):
    leaf: Leaf
    levels: Levels | None = None

    def span(self, root: Path, frames: int) -> Span | None:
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
