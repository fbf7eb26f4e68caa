"""Lays samples out as tar blocks: each camera's JPEG, any depth and texts, meta.npz, task.txt."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from robodata_pipeline.core.arrays import Ints
from robodata_pipeline.core.batching import slices
from robodata_pipeline.format import tar
from robodata_pipeline.format.manifest import Normalization
from robodata_pipeline.format.npz import NpzTemplate
from robodata_pipeline.format.sample import blank_meta, members, sample_key
from robodata_pipeline.ingest.spans import SpanReader
from robodata_pipeline.normalize import Normalizer, sample_values
from robodata_pipeline.shards.rows import RowTable

# Large enough to spread NumPy's overhead, small enough to stay in the processor's cache.
BATCH_BYTES = 4 << 20


@dataclass(frozen=True)
class SampleFormat:
    """The settings that decide how every sample in a dataset's JPEG shards is named and encoded."""

    name: str
    chunk: int
    embodiment_id: int
    omit_missing_camera: bool
    normalization: Normalization


class Batch(NamedTuple):
    """The bytes of several finished samples, end to end, with each one's size and checksum."""

    content: memoryview
    sizes: list[int]
    checksums: list[int]


class Assembler:
    """Builds a shard's tar bytes from training samples' numbers, texts and cached JPEGs.

    The samples are read from a scratch table on disk.
    """

    def __init__(self, table: RowTable, sample: SampleFormat) -> None:
        self._table, self._sample = table, sample
        self._normalizer = Normalizer(sample.normalization)
        self._tasks = {index: text.encode() for index, text in table.tasks().items()}
        stored = members(table.cameras, table.depth, bool(table.text_columns))
        self._suffixes = [f".{member}" for member in stored]
        self._copied_at = [*map(stored.index, table.copied_members)]
        self._buffer = np.empty((0, tar.BLOCK), np.uint8)
        is_delta = sample.normalization.action_form.kind == "delta"
        widths = table.state_width, table.action_width
        meta = blank_meta(*widths, sample.chunk, sample.embodiment_id, is_delta)
        for key, column in table.number_columns.items():
            meta[key] = np.zeros(column.shape, column.dtype)
        self._npz = NpzTemplate(meta)

    def sample_sizes(self) -> NDArray[np.uint32]:
        """Returns the number of bytes that each sample will take in its shard."""
        blocks = (self._blocks(self._member_sizes(steps)) for steps in self._table.all_steps())
        return np.concatenate([(each.sum(axis=1) * tar.BLOCK).astype(np.uint32) for each in blocks])

    def batches(self, all_rows: Ints) -> Iterator[Batch]:
        """Yields these samples' tar bytes in batches, each valid only until the next comes."""
        with SpanReader(self._table.stream_paths()) as jpegs:
            for first in range(0, len(all_rows), self._table.rows_at_once):
                rows = all_rows[first : first + self._table.rows_at_once]
                steps = self._table.steps(rows)
                sizes = self._member_sizes(steps)
                for batch in slices((sizes + tar.BLOCK).sum(axis=1).tolist(), BATCH_BYTES):
                    yield self._assemble(steps[batch], sizes[batch], jpegs)

    def _blocks(self, sizes: Ints) -> Ints:
        """Counts the tar blocks that each file of a sample takes, header included; 0 if omitted."""
        blocks = 1 + tar.blocks_for(sizes)
        if self._sample.omit_missing_camera:
            blocks[:, :-2] *= sizes[:, :-2] > 0
        return blocks

    def _member_sizes(self, steps: NDArray[Any]) -> Ints:
        sizes = np.zeros((len(steps), len(self._suffixes)), np.int64)
        sizes[:, self._copied_at] = steps["copied"]["size"]
        sizes[:, -2] = self._npz.size
        sizes[:, -1] = [len(self._tasks[task]) for task in steps["task"].tolist()]
        return sizes

    def _assemble(self, steps: NDArray[Any], sizes: Ints, jpegs: SpanReader) -> Batch:
        lengths = self._blocks(sizes)
        present = lengths > 0
        ends = np.cumsum(lengths).reshape(sizes.shape)
        header_at = ends - lengths
        content_at = (header_at + 1) * tar.BLOCK

        if len(self._buffer) < ends[-1, -1]:
            self._buffer = np.empty((ends[-1, -1] * 5 // 4, tar.BLOCK), np.uint8)
        blocks = self._buffer[: ends[-1, -1]]
        blocks[ends[present] - 1] = 0  # the padding after each member
        content = blocks.reshape(-1).data

        names = self._member_names(steps)
        blocks[header_at[present]] = tar.headers(
            list(compress(names, present.flat)), sizes[present]
        )
        jpegs.fetch(steps["copied"].ravel(), content, content_at[:, self._copied_at].ravel())
        metas = self._metas(steps)
        blocks[header_at[:, -2, None] + 1 + np.arange(metas.shape[1])] = metas
        for task, start in zip(steps["task"].tolist(), content_at[:, -1].tolist(), strict=True):
            content[start : start + len(self._tasks[task])] = self._tasks[task]
        bounds = [0, *(ends[:, -1] * tar.BLOCK).tolist()]
        checksums = [xxh3_64_intdigest(content[start:end]) for start, end in pairwise(bounds)]
        return Batch(content, np.diff(bounds).tolist(), checksums)

    def _member_names(self, steps: NDArray[Any]) -> list[str]:
        numbers = zip(steps["episode"].tolist(), steps["frame"].tolist(), strict=True)
        keys = [sample_key(self._sample.name, episode, step) for episode, step in numbers]
        return [key + suffix for key in keys for suffix in self._suffixes]

    def _metas(self, steps: NDArray[Any]) -> NDArray[np.uint8]:
        """Returns each sample's meta.npz, padded to whole tar blocks: [N, blocks, BLOCK]."""
        around = self._table.actions(steps, self._sample.chunk)
        files = np.zeros((len(steps), self._npz.size + -self._npz.size % tar.BLOCK), np.uint8)
        arrays = {
            **sample_values(
                self._normalizer, steps["state"], around, steps["frame"], steps["remaining"]
            ),
            "task_index": steps["task"].astype("<i4"),
            **{key: steps["columns"][key] for key in self._table.number_columns},
        }
        self._npz.fill(files[:, : self._npz.size], arrays)
        return files.reshape(len(steps), -1, tar.BLOCK)
