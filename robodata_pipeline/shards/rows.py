"""Keeps a scratch table of all samples, from which any worker can pick any sample.

It is read with `pread`, not mapped, so that no process grows with the dataset.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.cameras import FRAME_ADDRESS
from robodata_pipeline.core.columns import Column, Columns
from robodata_pipeline.format.sample import TEXTS, frame_members

_BYTES_AT_ONCE = 4 << 20


@dataclass(frozen=True)
class EpisodeRows:
    """One episode's states, actions, tasks and JPEG addresses, ready to be packed as samples."""

    number: int
    state: Floats  # [T, S]
    action: Floats  # [T, A]
    task: Ints  # [T]
    frames: NDArray[Any]  # [T, cameras + depth] of FRAME_ADDRESS
    starts_sample: NDArray[np.bool_]  # [T]
    columns: Columns


@dataclass(frozen=True)
class RowTable:
    """A scratch table of a dataset's samples, one fixed-size row each, from which shards are made.

    Actions lie in a separate file, in step order, so that an action chunk takes one read. For its
    images and texts, a row holds only their addresses in other files.
    """

    folder: Path
    state_width: int
    action_width: int
    cameras: int  # slots, empty ones too
    depth: int
    columns: Mapping[str, Column] = field(default_factory=dict)

    @property
    def number_columns(self) -> dict[str, Column]:
        return {key: column for key, column in self.columns.items() if not column.is_text}

    @property
    def text_columns(self) -> list[str]:
        return [key for key, column in self.columns.items() if column.is_text]

    @property
    def copied_members(self) -> list[str]:
        """Lists the names of the image, depth and text files that each sample in a shard has.

        These are copied into the shard as they are.
        """
        return frame_members(self.cameras, self.depth) + ([TEXTS] if self.text_columns else [])

    @property
    def _step(self) -> np.dtype[Any]:
        numbers = [(key, column.dtype, column.shape) for key, column in self.number_columns.items()]
        return np.dtype(
            [
                ("episode", "<i8"),
                ("action", "<i8"),  # its place in the file of actions
                ("frame", "<i4"),
                ("remaining", "<i4"),  # steps from this one to the episode's end
                ("task", "<i4"),
                ("state", "<f8", (self.state_width,)),
                ("copied", FRAME_ADDRESS, (len(self.copied_members),)),
                ("columns", numbers),
            ]
        )

    @property
    def rows_at_once(self) -> int:
        return max(1, _BYTES_AT_ONCE // self._step.itemsize)

    def write(
        self, episodes: Iterable[EpisodeRows], stream_paths: Sequence[str], tasks: Mapping[int, str]
    ) -> None:
        """Writes episodes to the scratch table from which shards are made, one row per sample."""
        step = self._step
        with (
            open(self.folder / "steps", "wb", 1 << 20) as steps,
            open(self.folder / "actions", "wb", 1 << 20) as actions,
            open(self.folder / "texts", "wb", 1 << 20) as texts,
        ):
            actions.write(bytes(8 * self.action_width))  # stands before the first row
            written = 0
            for episode in episodes:
                rows = np.empty(len(episode.action), step)
                rows["episode"], rows["task"] = episode.number, episode.task
                rows["frame"] = np.arange(len(rows))
                rows["remaining"] = len(rows) - rows["frame"]
                rows["action"] = written + rows["frame"].astype(np.int64)
                rows["state"] = episode.state
                rows["copied"][:, : self.cameras + self.depth] = episode.frames
                for key in self.number_columns:
                    rows["columns"][key] = episode.columns[key]
                if self.text_columns:
                    rows["copied"][:, -1] = self._write_texts(episode, texts, len(stream_paths))
                steps.write(rows[episode.starts_sample].tobytes())
                written += len(rows)
                actions.write(episode.action.tobytes())
        paths = np.array([os.fsencode(path) for path in [*stream_paths, texts.name]], bytes)
        np.save(self.folder / "streams.npy", paths)
        (self.folder / "tasks").write_text(json.dumps(list(tasks.items())))

    def _write_texts(self, episode: EpisodeRows, file: BinaryIO, stream: int) -> NDArray[Any]:
        """Appends each step's text columns to a scratch file as JSON, and returns their addresses.

        A step with the same texts as the one before shares its address.
        """
        keys, addresses, previous = self.text_columns, [], None
        for values in zip(*(episode.columns[key].tolist() for key in keys), strict=True):
            if values != previous:
                content = json.dumps(dict(zip(keys, values, strict=True))).encode()
                address = stream, len(content), file.tell(), xxh3_64_intdigest(content)
                file.write(content)
                previous = values
            addresses.append(address)
        return np.array(addresses, FRAME_ADDRESS)

    def steps(self, rows: Ints) -> NDArray[Any]:
        """Reads the given rows of the scratch table of samples, as a structured array."""
        size = self._step.itemsize
        return gather(self.folder / "steps", rows * size, size).view(self._step)[:, 0]

    def all_steps(self, rows: range | None = None) -> Iterator[NDArray[Any]]:
        """Yields a range of the scratch table of samples, or all, a few megabytes at a time."""
        path, size = self.folder / "steps", self._step.itemsize
        rows = range(path.stat().st_size // size) if rows is None else rows
        for first in rows[:: self.rows_at_once]:
            count = min(self.rows_at_once, rows.stop - first)
            yield np.fromfile(path, self._step, count, offset=first * size)

    def bytes_to_read(self) -> int:
        """Counts the bytes that packing all samples reads: this table, and its images and texts."""
        own = sum((self.folder / name).stat().st_size for name in ("steps", "actions"))
        copied = (steps["copied"]["size"].sum(dtype=np.int64) for steps in self.all_steps())
        return own + int(sum(copied))

    def actions(self, steps: NDArray[Any], chunk: int) -> Floats:
        """Reads each sample's previous action and its action chunk, as [N, 1 + chunk, A].

        A chunk that passes its episode's end holds unrelated values there, which the caller must
        pad.
        """
        size = 8 * self.action_width
        content = gather(self.folder / "actions", steps["action"] * size, (1 + chunk) * size)
        return content.view(np.float64).reshape(len(steps), 1 + chunk, self.action_width)

    def stream_paths(self) -> NDArray[np.bytes_]:
        return np.asarray(np.load(self.folder / "streams.npy", mmap_mode="r"))

    def tasks(self) -> dict[int, str]:
        return dict(json.loads((self.folder / "tasks").read_bytes()))


def gather(path: Path, offsets: Ints, size: int) -> NDArray[np.uint8]:
    """Reads `size` bytes from each offset of a file, as [N, size], with zeros past its end."""
    content = np.zeros((len(offsets), size), np.uint8)
    view = content.reshape(-1).data
    with open(path, "rb", buffering=0) as file:
        descriptor = file.fileno()
        for start, offset in zip(range(0, content.size, size), offsets.tolist(), strict=True):
            os.preadv(descriptor, (view[start : start + size],), offset)
    return content
