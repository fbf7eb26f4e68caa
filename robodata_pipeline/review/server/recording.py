"""Shows one episode as it was recorded, and what its edit and the transforms make of it."""

import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.ranges import as_ranges
from robodata_pipeline.ingest.cursors import CameraFrames
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.storage.fingerprints import Signature, signature_of

MOST_POINTS = 4000  # of one line in a plot
MOST_VALUES = 500_000  # of all lines


@dataclass(frozen=True, eq=False)
class PlayableEpisode:
    """One episode as it was recorded, and where its frames lie, for the review page to play."""

    episode: Episode
    info: EpisodeInfo
    cameras: Sequence[CameraFrames]  # those that have an image in it
    root: Path
    signatures: Mapping[str, Signature | None]  # of its files, from before its steps were read
    source_changed: threading.Event  # is set when one of them is found to differ

    def describe(self, captions: Sequence[str]) -> dict[str, Any]:
        """Returns an episode's length, rate, cameras and instructions for the review page."""
        episode = self.episode
        changes = np.r_[0, np.flatnonzero(np.diff(episode.tasks)) + 1].tolist()
        return {
            "episode": episode.number,
            "steps": len(episode),
            "fps": episode.fps,
            "cameras": captions,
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


def series(episode: Episode, start: int, stop: int) -> dict[str, Any]:
    """Returns an episode's state and action between two recorded steps, thinned enough to plot."""
    (rows,) = np.nonzero((episode.source_steps >= start) & (episode.source_steps < stop))
    points = min(MOST_POINTS, MOST_VALUES // (episode.state.shape[1] + episode.action.shape[1]))
    is_exact = len(rows) <= points
    firsts = np.linspace(0, len(rows), points // 2, endpoint=False).astype(np.int64)
    steps = episode.source_steps[rows]

    def lines(values: Floats, names: tuple[str, ...]) -> dict[str, Any]:
        shown = values[rows] if is_exact else _extremes(values[rows], firsts)
        return {"names": names or [""] * values.shape[1], "values": shown.T.tolist()}

    return {
        "steps": (steps if is_exact else steps[firsts].repeat(2)).tolist(),
        "is_exact": is_exact,
        "state": lines(episode.state, episode.state_names),
        "action": lines(episode.action, episode.action_names),
    }


def _extremes(values: Floats, firsts: Ints) -> Floats:
    """Thins a plotted series to each interval's minimum and maximum, so that no spike is lost."""
    lowest, highest = np.minimum.reduceat(values, firsts), np.maximum.reduceat(values, firsts)
    return np.stack([lowest, highest], axis=1).reshape(-1, values.shape[1])
