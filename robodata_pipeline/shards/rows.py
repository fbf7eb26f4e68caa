"""A scratch table of all steps, from which any worker can pick any sample."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.episode import FRAME_ADDRESS, Floats, Ints


@dataclass(frozen=True)
class EpisodeRows:
    number: int
    state: Floats  # [T, S]
    action: Floats  # [T, A]
    task: Ints  # [T]
    frames: NDArray[Any]  # [T, cameras] of FRAME_ADDRESS


@dataclass(frozen=True)
class RowTable:
    """Actions have a file of their own, so that a chunk is one run of bytes."""

    folder: Path
    state_width: int
    action_width: int
    cameras: int

    @property
    def _step(self) -> np.dtype[Any]:
        return np.dtype(
            [
                ("episode", "<i8"),
                ("frame", "<i8"),
                ("remaining", "<i8"),  # steps from this one to the episode's end
                ("task", "<i8"),
                ("state", "<f8", (self.state_width,)),
                ("frames", FRAME_ADDRESS, (self.cameras,)),
            ]
        )

    def write(
        self, episodes: Iterable[EpisodeRows], reel_paths: Sequence[str], tasks: Mapping[int, str]
    ) -> None:
        with (
            open(self.folder / "steps", "wb") as steps,
            open(self.folder / "actions", "wb") as actions,
        ):
            for episode in episodes:
                rows = np.empty(len(episode.action), self._step)
                rows["episode"], rows["task"] = episode.number, episode.task
                rows["frame"] = np.arange(len(rows))
                rows["remaining"] = len(rows) - rows["frame"]
                rows["state"], rows["frames"] = episode.state, episode.frames
                steps.write(rows.tobytes())
                actions.write(episode.action.tobytes())
        np.save(
            self.folder / "reels.npy", np.array([os.fsencode(path) for path in reel_paths], bytes)
        )
        (self.folder / "tasks").write_text(json.dumps(list(tasks.items())))

    def steps(self, rows: Ints) -> NDArray[Any]:
        return np.asarray(np.memmap(self.folder / "steps", self._step, "r"))[rows]

    def actions(self) -> Floats:
        """[steps, A], mapped into memory."""
        flat = np.asarray(np.memmap(self.folder / "actions", np.float64, "r"))
        return flat.reshape(-1, self.action_width)

    def reel_paths(self) -> NDArray[np.bytes_]:
        return np.asarray(np.load(self.folder / "reels.npy", mmap_mode="r"))

    def tasks(self) -> dict[int, str]:
        return dict(json.loads((self.folder / "tasks").read_bytes()))
