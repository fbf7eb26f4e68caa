"""The steps and pictures of one record, which is one episode."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robodata_pipeline.episode import Picture, Steps, Videos
from robodata_pipeline.errors import BadEpisode, naming
from robodata_pipeline.sources.arrays import as_text, steps_from
from robodata_pipeline.sources.footage import InOneFile
from robodata_pipeline.sources.rlds.features import Leaf
from robodata_pipeline.tfrecord.framing import read_record
from robodata_pipeline.tfrecord.messages import parse_example


@dataclass(frozen=True)
class _InRecord(InOneFile):
    offset: int

    def _example(self, root: Path) -> dict[str, Any]:
        return parse_example(read_record(root / self.file, self.offset))


@dataclass(frozen=True)
class RecordTable(_InRecord):
    state: tuple[Leaf, ...]
    action: tuple[Leaf, ...]
    instruction: Leaf | None

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Steps | BadEpisode]:
        result: Steps | BadEpisode
        try:
            with naming(self.file):
                example = self._example(root)
                state, action = (
                    {leaf.key: leaf.array(example) for leaf in leaves}
                    for leaves in (self.state, self.action)
                )
                said = self.instruction.feature_in(example).bytes.value if self.instruction else ()
                result = steps_from(state, action, [as_text(text) for text in said], {})
        except BadEpisode as fault:
            result = fault
        yield from [result] * len(parts)


@dataclass(frozen=True)
class RecordImages(_InRecord):
    leaf: Leaf

    def pictures(self, root: Path, videos: Videos) -> Iterator[tuple[float, Picture]]:
        example, leaf = self._example(root), self.leaf
        if leaf.kind == "image":
            return ((math.nan, image or None) for image in leaf.feature_in(example).bytes.value)
        frames = leaf.array(example) if leaf.encoding == "none" else leaf.buffers(example)
        return ((math.nan, frame) for frame in frames)
