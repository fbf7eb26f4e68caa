"""Shows one episode as it was recorded, and what its edit and the transforms make of it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.cameras import Camera
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.ranges import as_ranges
from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader
from robodata_pipeline.media.depth import in_colour, read_depth

MOST_POINTS = 4000  # of one line in a plot
MOST_VALUES = 500_000  # of all lines
_FRAMES_FOR_LIMITS = 5


@dataclass(frozen=True)
class PlayableEpisode:
    """One episode as it was recorded, with its cached frames, for the review page to play."""

    episode: Episode
    accepted: Accepted
    cameras: list[Camera]  # those that have an image in it
    addresses: NDArray[Any]  # FRAME_ADDRESS [T, cameras]
    keys: list[str]  # of the cache entries that they lie in
    cache: Cache

    @classmethod
    def read(cls, reader: EpisodeReader, accepted: Accepted) -> "PlayableEpisode":
        episode, addresses = reader.read_with_jpegs(accepted)
        shown = np.flatnonzero(addresses["size"].any(axis=0))
        cameras = [reader.cameras[index] for index in shown]
        keys = accepted.frame_keys()
        return cls(episode, accepted, cameras, addresses[:, shown], keys, reader.cache)

    def describe(self) -> dict[str, Any]:
        """Returns an episode's length, rate, cameras and instructions for the review page."""
        episode = self.episode
        changes = np.r_[0, np.flatnonzero(np.diff(episode.tasks)) + 1].tolist()
        return {
            "episode": episode.number,
            "steps": len(episode),
            "fps": episode.fps,
            "cameras": [self._caption(index) for index in range(len(self.cameras))],
            "instructions": [
                {"start": step, "text": episode.texts[int(episode.tasks[step])] or ""}
                for step in changes
            ],
        }

    def frames(self, start: int, stop: int) -> bytes:
        """Returns an episode's JPEGs for these steps as one byte string, for the review page.

        First comes the uint32 size of each image, by step and then by camera, and then the images.
        """
        images = self.cache.load_jpegs(self.keys, self.addresses[start:stop].ravel())
        for camera, limits in self._depth_limits.items():
            of_camera = slice(camera, None, len(self.cameras))
            images[of_camera] = [png and _depth_picture(png, limits) for png in images[of_camera]]
        # A browser would turn a JPEG as its EXIF tag says, and training does not.
        images = [image.replace(b"Exif\0\0", bytes(6), 1) for image in images]
        return b"".join([np.array([*map(len, images)], "<u4").tobytes(), *images])

    def _caption(self, camera: int) -> str:
        if camera not in self._depth_limits:
            return self.cameras[camera].key
        near, far = self._depth_limits[camera]
        return f"{self.cameras[camera].key}: yellow {near / 1000:.2f} m, blue {far / 1000:.2f} m"

    @cached_property
    def _depth_limits(self) -> dict[int, tuple[float, float]]:
        """Returns the near and far millimetres of each depth camera's colour scale in an episode.

        One scale serves all frames, so that the colours do not flicker on the review page.
        """
        limits = {}
        for index, addresses in enumerate(self.addresses.T):
            if self.cameras[index].is_depth:
                present = addresses[addresses["size"] > 0]
                some = present[np.linspace(0, len(present) - 1, _FRAMES_FOR_LIMITS).astype(int)]
                depth = np.concatenate(
                    [read_depth(png).ravel() for png in self.cache.load_jpegs(self.keys, some)]
                )
                near, far = np.percentile(depth[depth > 0], (1, 99)) if depth.any() else (0, 0)
                limits[index] = float(near), float(far)
        return limits


def _depth_picture(png: bytes, limits: tuple[float, float]) -> bytes:
    return bytes(simplejpeg.encode_jpeg(in_colour(read_depth(png), limits), quality=90))


def outcome(recorded: Episode, kept: slice, packed: Episode | None) -> dict[str, Any]:
    """Describes what the transforms did to an episode, for the review page.

    It gives the new length and rate, which of the steps that the edit `kept` were cut, and at which
    no training sample starts.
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
