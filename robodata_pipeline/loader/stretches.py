"""Reads the raw values and the compressed frames of any steps from a dataset's video shards.

Steps are *numbered* here through all the episodes of a split, those without a sample included.
"""

import json
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.format.members import split_members
from robodata_pipeline.format.npz import read_npy, read_npz
from robodata_pipeline.format.stretches import (
    FACTS,
    PACKET,
    PACKETS,
    STEPS,
    STRETCH_INDEX,
    StretchIndex,
    column_array,
    packet_checksum,
)
from robodata_pipeline.loader.timeline import interval_of
from robodata_pipeline.loader.version import Rows, Version, objects
from robodata_pipeline.storage.folder import Span

_MOST_IN_A_READ = 256  # packets. The system cuts a read short at 2 GB
_LOCATION = np.dtype([("shard", "i8"), ("offset", "i8"), ("size", "i8"), ("checksum", "u4")])


class StepTable(NamedTuple):
    """The unnormalised values of N steps, and their video frames' locations in the shards."""

    state: Floats
    action: Floats
    copied: Rows  # what a sample takes as it is: `task`, `task_index` and the columns
    packets: NDArray[Any]  # [N, videos], for `StretchReader.packets`
    has_image: NDArray[np.bool_]  # [N, videos]


class StretchReader:
    """Reads steps' values and compressed frames from video shards, verifying checksums.

    It finds them through the dataset's index.npz.
    """

    def __init__(self, version: Version) -> None:
        self._version, manifest = version, version.manifest
        index = StretchIndex.from_bytes(version.file(STRETCH_INDEX))
        in_split = (index.stretches["shard"] < len(manifest.shards)) == (version.split == "train")
        self._stretches, self._tasks = index.stretches[in_split], index.tasks
        self._episodes = self._stretches["episode"].copy()  # each search of a field would copy it
        self._shards = [*manifest.shards, *manifest.validation.shards]
        self._bounds = np.append(0, np.cumsum(self._stretches["steps"], dtype=np.int64))
        sizes = index.videos["size"][in_split, : len(manifest.cameras)]
        self.video_bytes_per_step = float(sizes.sum() / max(self._bounds[-1], 1))

    def extents(self, episodes: Ints) -> tuple[Ints, Ints]:
        """Returns where each episode starts and stops in the sequence of a split's stored steps."""
        first = np.searchsorted(self._episodes, episodes)
        return self._bounds[first], self._bounds[np.searchsorted(self._episodes, episodes, "right")]

    def steps(self, numbers: Ints) -> StepTable:
        """Returns these steps' unnormalised values, and where their frames lie in video shards.

        `numbers` must be sorted.
        """
        which, firsts = np.unique(interval_of(self._bounds, numbers), return_index=True)
        stretches = self._stretches[which]
        spans = [
            Span(self._shards[shard], offset, size)
            for shard, offset, size in stretches[["shard", "offset", "head_size"]].tolist()
        ]
        rows = map(np.subtract, np.split(numbers, firsts[1:]), self._bounds[which])
        parts = list(map(self._table, stretches, self._version.read_spans(spans), rows))
        state, action, copied, packets, has_image = zip(*parts, strict=True)
        return StepTable(
            np.concatenate(state, dtype=np.float64),
            np.concatenate(action, dtype=np.float64),
            {key: np.concatenate([part[key] for part in copied]) for key in copied[0]},
            np.concatenate(packets),
            np.concatenate(has_image),
        )

    def _table(self, stretch: np.void, head: bytes, rows: Ints) -> StepTable:
        """Returns chosen steps' values, texts and frame locations from a video shard's record.

        `head` is the start of that record, before its videos. Raises if it fails its checksum.
        """
        if xxh3_64_intdigest(head) != int(stretch["head_checksum"]):
            raise self._damaged("table", stretch["shard"], stretch["offset"])
        _, members = split_members(head, 0, len(head))
        facts, arrays = json.loads(members[FACTS]), read_npz(members[STEPS])
        tasks = arrays["task_index"][rows]
        copied = {
            "task": objects(facts["instructions"])[tasks],
            "task_index": self._tasks[stretch["first_task"] :][tasks],
        }
        for key, column in self._version.manifest.columns.items():
            values = arrays[column_array(key)][rows]
            if column.is_text:
                copied[key] = objects(facts["texts"][key])[values]
            else:
                copied[key] = values.astype(column.dtype)
        stored = read_npy(members[PACKETS], dtype=PACKET).take(rows, axis=0)
        packets = np.empty(stored.shape, _LOCATION)
        packets["shard"], packets["offset"] = stretch["shard"], stretch["offset"] + stored["offset"]
        packets["size"], packets["checksum"] = stored["size"], stored["checksum"]
        state, action = arrays["state"][rows], arrays["action"][rows]
        return StepTable(state, action, copied, packets, arrays["image_mask"][rows])

    def packets(self, locations: NDArray[Any]) -> NDArray[Any]:
        """Reads and checks compressed video frames, as `bytes`, or None where a video is absent.

        Frames that follow one another in a shard take one read.
        """
        contents, flat = np.full(locations.size, None), locations.ravel()
        order = np.lexsort((flat["offset"], flat["shard"]))
        order = order[flat["size"][order] > 0]
        shards, starts = flat["shard"][order], flat["offset"][order]
        stops = starts + flat["size"][order]
        is_first = np.arange(len(order)) % _MOST_IN_A_READ == 0
        is_first[1:] |= (shards[1:] != shards[:-1]) | (starts[1:] > stops[:-1])
        reads = list(pairwise([*np.flatnonzero(is_first).tolist(), len(order)]))
        begins, ends, found = starts.tolist(), stops.tolist(), list[bytes]()
        spans = [
            Span(self._shards[shards[first]], begins[first], ends[stop - 1] - begins[first])
            for first, stop in reads
        ]
        for (first, stop), content in zip(reads, self._version.read_spans(spans), strict=True):
            zero = begins[first]
            found += [content[begins[at] - zero : ends[at] - zero] for at in range(first, stop)]
        if len(bad := np.flatnonzero(flat["checksum"][order] != [*map(packet_checksum, found)])):
            raise self._damaged("frame", shards[bad[0]], starts[bad[0]])
        contents[order] = objects(found)
        return contents.reshape(locations.shape)

    def _damaged(self, what: str, shard: int, offset: int) -> RobodataError:
        fault = f"holds a damaged sample (the {what} at byte {offset:,} fails its checksum)"
        return self._version.damaged(self._shards[shard], fault)
