"""A scratch table of all samples, from which any worker can pick any sample.

It is read with `pread`, not mapped, so that no process grows with the dataset.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.source import FRAME_ADDRESS, Floats, Ints

_BYTES_AT_ONCE = 4 << 20


@dataclass(frozen=True)
class EpisodeRows:
    number: int
    state: Floats  # [T, S]
    action: Floats  # [T, A]
    task: Ints  # [T]
    frames: NDArray[Any]  # [T, cameras + depth] of FRAME_ADDRESS
    starts_sample: NDArray[np.bool_]  # [T]


@dataclass(frozen=True)
class RowTable:
    """The actions of all steps have a file of their own, so that a chunk is one run of bytes."""

    folder: Path
    state_width: int
    action_width: int
    cameras: int  # slots, empty ones too
    depth: int

    @property
    def _step(self) -> np.dtype[Any]:
        return np.dtype(
            [
                ("episode", "<i8"),
                ("action", "<i8"),  # its place in the file of actions
                ("frame", "<i4"),
                ("remaining", "<i4"),  # steps from this one to the episode's end
                ("task", "<i4"),
                ("state", "<f8", (self.state_width,)),
                ("frames", FRAME_ADDRESS, (self.cameras + self.depth,)),
            ]
        )

    @property
    def rows_at_once(self) -> int:
        return max(1, _BYTES_AT_ONCE // self._step.itemsize)

    def write(
        self, episodes: Iterable[EpisodeRows], stream_paths: Sequence[str], tasks: Mapping[int, str]
    ) -> None:
        step = self._step
        with (
            open(self.folder / "steps", "wb", 1 << 20) as steps,
            open(self.folder / "actions", "wb", 1 << 20) as actions,
        ):
            actions.write(bytes(8 * self.action_width))  # stands before the first row
            written = 0
            for episode in episodes:
                rows = np.empty(len(episode.action), step)
                rows["episode"], rows["task"] = episode.number, episode.task
                rows["frame"] = np.arange(len(rows))
                rows["remaining"] = len(rows) - rows["frame"]
                rows["action"] = written + rows["frame"].astype(np.int64)
                rows["state"], rows["frames"] = episode.state, episode.frames
                steps.write(rows[episode.starts_sample].tobytes())
                written += len(rows)
                actions.write(episode.action.tobytes())
        paths = np.array([os.fsencode(path) for path in stream_paths], bytes)
        np.save(self.folder / "streams.npy", paths)
        (self.folder / "tasks").write_text(json.dumps(list(tasks.items())))

    def steps(self, rows: Ints) -> NDArray[Any]:
        size = self._step.itemsize
        return gather(self.folder / "steps", rows * size, size).view(self._step)[:, 0]

    def all_steps(self, rows: range | None = None) -> Iterator[NDArray[Any]]:
        path, size = self.folder / "steps", self._step.itemsize
        rows = range(path.stat().st_size // size) if rows is None else rows
        for first in rows[:: self.rows_at_once]:
            count = min(self.rows_at_once, rows.stop - first)
            yield np.fromfile(path, self._step, count, offset=first * size)

    def actions(self, steps: NDArray[Any], chunk: int) -> Floats:
        """[N, 1 + chunk, A], from the step before each of `steps`, even across episodes."""
        size = 8 * self.action_width
        content = gather(self.folder / "actions", steps["action"] * size, (1 + chunk) * size)
        return content.view(np.float64).reshape(len(steps), 1 + chunk, self.action_width)

    def stream_paths(self) -> NDArray[np.bytes_]:
        return np.asarray(np.load(self.folder / "streams.npy", mmap_mode="r"))

    def tasks(self) -> dict[int, str]:
        return dict(json.loads((self.folder / "tasks").read_bytes()))


def gather(path: Path, offsets: Ints, size: int) -> NDArray[np.uint8]:
    """[N, size]: the file's bytes from each offset, and zeros past its end."""
    content = np.zeros((len(offsets), size), np.uint8)
    view = content.reshape(-1).data
    with open(path, "rb", buffering=0) as file:
        descriptor = file.fileno()
        for start, offset in zip(range(0, content.size, size), offsets.tolist(), strict=True):
            os.preadv(descriptor, (view[start : start + size],), offset)
    return content
