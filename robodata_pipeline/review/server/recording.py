"""Shows one episode as it was recorded, and what its edit and the transforms make of it."""

import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.ranges import as_ranges
from robodata_pipeline.ingest.cursors import CameraFrames
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.storage.fingerprints import Signature, signature_of
from robodata_pipeline.transforms.idle import idle_ends, idle_steps


@dataclass(frozen=True, eq=False)
class PlayableEpisode:
    """One episode as it was recorded, and where its frames lie, for the review page to play."""

    episode: Episode
    info: EpisodeInfo
    cameras: Sequence[CameraFrames]  # those that have an image in it
    root: Path
    signatures: Mapping[str, Signature | None]  # of its files, from before its steps were read
    source_changed: threading.Event  # is set when one of them is found to differ

    @cached_property
    def idle(self) -> tuple[int, int]:
        """Counts the steps at an episode's start and at its end in which the robot stands still."""
        return idle_ends(idle_steps(self.episode))

    def describe(self, captions: Sequence[str]) -> dict[str, Any]:
        """Returns an episode's length, rate, cameras and instructions for the review page."""
        episode = self.episode
        changes = np.r_[0, np.flatnonzero(np.diff(episode.tasks)) + 1].tolist()
        return {
            "episode": episode.number,
            "steps": len(episode),
            "fps": episode.fps,
            "cameras": captions,
            "idle": self.idle,
            "instructions": [
                {"start": step, "text": episode.texts[int(episode.tasks[step])] or ""}
                for step in changes
            ],
        }

    @contextmanager
    def reading_source(self) -> Iterator[None]:
        """Raises after the `with` body if an episode's files changed since its steps were read."""
        try:
            yield
        finally:
            for file, signature in self.signatures.items():
                if (found := signature_of(self.root, file)) != signature:
                    self.source_changed.set()
                    raise RobodataError(
                        f"{file} has {'changed' if found else 'gone'} since episode "
                        f"{self.episode.number} was read. Press Measure again."
                    )


def outcome(recorded: Episode, kept: slice, packed: Episode | None) -> dict[str, Any]:
    """Describes what the transforms did to an episode, for the review page.

    It gives the new length and rate, the steps that the transforms cut, and the steps at which no
    training sample starts. `kept` is the range of steps that the user's edit keeps.
    """
    is_cut, is_unsampled = np.zeros((2, len(recorded)), bool)
    is_cut[kept] = True
    if packed is not None:
        # After `resample` a step stands for several, and those between are not cut.
        span = math.ceil(recorded.fps / packed.fps) if recorded.fps and packed.fps else 1
        covered = np.minimum(packed.source_steps[:, None] + np.arange(span), len(recorded) - 1)
        is_unsampled[covered] = True
        is_unsampled[covered[packed.starts_sample]] = False
        is_unsampled &= is_cut
        is_cut[covered] = False
    return {
        "steps": 0 if packed is None else len(packed),
        "fps": recorded.fps if packed is None else packed.fps,
        "cut": as_ranges(np.flatnonzero(is_cut)),
        "unsampled": as_ranges(np.flatnonzero(is_unsampled)),
        "is_changed": packed is not None and _has_other_values(recorded, packed),
    }


def _has_other_values(recorded: Episode, packed: Episode) -> bool:
    steps = packed.source_steps
    return not (
        np.array_equal(packed.state, recorded.state[steps])
        and np.array_equal(packed.action, recorded.action[steps])
    )
