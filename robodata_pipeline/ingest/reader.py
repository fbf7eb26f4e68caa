"""Reads episodes from the cache, for every later stage, so that all of them see the same steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.cameras import Alignment, Camera
from robodata_pipeline.core.columns import joined_tags
from robodata_pipeline.core.deltas import Trajectory
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.ranges import Ranges, count_in
from robodata_pipeline.core.source import EpisodeRef, SourceIndex, Vector
from robodata_pipeline.core.steps import Steps
from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.ingest.cursors import CameraFrames
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.ingest.instructions import texts_of
from robodata_pipeline.ingest.load import EpisodeLoader, length_notes, seen_by_all
from robodata_pipeline.ingest.plan import Planned
from robodata_pipeline.sources.arrays import NEXT_STATE


class StepsEntry(NamedTuple):
    """The file of the episode cache that has an episode's steps, and how many of them count."""

    key: str
    steps: int
    is_transformed: bool


@dataclass(frozen=True, slots=True)
class Accepted(Planned):
    """An episode that passed its checks, with what is needed to read it from the episode cache."""

    info: EpisodeInfo  # after the transforms, but for what it says of images
    texts: Mapping[int, str | None]  # by its own task numbers, in order of appearance
    tasks: Mapping[int, int]  # from those numbers to the output's
    fps: float | None = None
    transformed: str | None = None  # the key of the cache entry that edits and transforms made
    source_ranges: Ranges | None = None  # its source steps then
    sample_ranges: Ranges | None = None  # the steps that start a sample, unless all do

    @classmethod
    def of(
        cls,
        planned: Planned,
        info: EpisodeInfo,
        texts: Mapping[int, str | None],
        fps: float | None = None,
    ) -> Self:
        keys = planned.key, planned.steps_hash, planned.stream_keys
        tasks = _same_numbers(tuple(texts))
        return cls(planned.episode, *keys, None, planned.stores_jpegs, info, texts, tasks, fps)

    @property
    def samples(self) -> int:
        return self.info.steps if self.sample_ranges is None else count_in(self.sample_ranges)

    @property
    def steps_entry(self) -> StepsEntry:
        key = self.transformed or self.steps_key
        return StepsEntry(key, self.info.steps, bool(self.transformed))

    def task_numbers(self, episode: Episode) -> Ints:
        """Returns the `task_index` that each of an episode's steps gets in the shards."""
        own, output = np.array(sorted(self.tasks.items())).T
        return np.asarray(output[np.searchsorted(own, episode.tasks)])


@lru_cache(4096)
def _same_numbers(tasks: tuple[int, ...]) -> Mapping[int, int]:
    """Maps task numbers to themselves, in one dict for all the episodes that have those tasks."""
    return {task: task for task in tasks}


@dataclass(frozen=True)
class EpisodeReader:
    """Reads checked episodes from the episode cache, with their edits and transforms applied."""

    cache: Cache
    cameras: tuple[Camera, ...]
    state: Vector
    action: Vector

    @classmethod
    def of(cls, cache: Cache, source: SourceIndex) -> Self:
        return cls(cache, source.cameras, source.state, source.action)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the episode reader for a worker, without the frame indexes that it has loaded."""
        return type(self), (self.cache, self.cameras, self.state, self.action)

    def read(self, accepted: Accepted) -> Episode:
        if accepted.transformed:
            return self.cache.load_episode(accepted.transformed)
        steps = self.cache.load_steps(accepted.steps_key)
        return self._episode(accepted, steps.first(accepted.info.steps))

    def read_trajectory(self, entry: StepsEntry) -> Trajectory:
        """Reads only the states and actions of a cached episode, after its edits and transforms."""
        load = self.cache.load_episode if entry.is_transformed else self.cache.load_steps
        stored = load(entry.key)
        return Trajectory(stored.state[: entry.steps], stored.action[: entry.steps])

    def read_with_addresses(self, accepted: Accepted) -> tuple[Episode, NDArray[Any]]:
        """Reads a cached episode, and where the cache has each step's JPEGs or frame hashes.

        The addresses are [T, cameras], and have the size 0 where a step has no image.
        """
        steps, alignments = self._loader.align(accepted)
        episode = self._episode(accepted, steps)
        addresses, _ = self._loader.addresses(accepted, len(steps), alignments)
        if accepted.transformed:
            frames = [episode.frames[camera.key] for camera in self.cameras]
            shown = np.array(frames, np.int64).reshape(-1, len(episode))
            addresses = np.take_along_axis(addresses, shown.T, axis=0)
        return episode, addresses

    def read_with_alignments(self, accepted: Accepted) -> tuple[Episode, list[Alignment | None]]:
        """Returns a cached episode and, for each camera, the source frame that each step shows."""
        steps, alignments = self._loader.align(accepted)
        episode = self._episode(accepted, steps)
        pairs = zip(
            alignments, (episode.frames[camera.key] for camera in self.cameras), strict=True
        )
        return episode, [alignment and alignment.take(frames) for alignment, frames in pairs]

    def read_with_cameras(self, accepted: Accepted) -> tuple[Episode, dict[int, CameraFrames]]:
        """Returns a cached episode, and by camera which source frame belongs to each step.

        Cameras without images in this episode are left out.
        """
        episode, alignments = self.read_with_alignments(accepted)
        return episode, {
            index: CameraFrames(camera, track.streams, alignment)
            for index, (camera, track, alignment) in enumerate(
                zip(self.cameras, accepted.episode.tracks, alignments, strict=True)
            )
            if track and alignment and accepted.info.images[index]
        }

    def steps_with_images(self, accepted: Accepted, camera: int) -> Ints:
        """Returns the steps of a cached episode at which a camera has an image."""
        return np.flatnonzero(self.read_with_addresses(accepted)[1]["size"][:, camera])

    def read_with_looks(self, accepted: Accepted) -> tuple[Episode, dict[int, NDArray[Any]]]:
        """Reads a cached episode, with each camera frame's brightness, sharpness and motion."""
        episode, alignments = self.read_with_alignments(accepted)
        return episode, {
            camera: self._loader.looks(accepted.stream_keys[camera], alignment)
            for camera, alignment in enumerate(alignments)
            if alignment and not accepted.info.placeholders[camera]
        }

    def recorded_seconds(self, accepted: Accepted) -> Floats:
        """Returns the time of each recorded step of an episode, from timestamps or else its fps."""
        times = self.cache.load_steps(accepted.steps_key).time
        rate = accepted.episode.fps or accepted.fps or 1
        return times if np.isfinite(times).all() else np.arange(len(times)) / rate

    @cached_property
    def _loader(self) -> EpisodeLoader:
        return EpisodeLoader(self.cache, self.cameras)

    def _episode(self, accepted: Accepted, recorded: Steps) -> Episode:
        if accepted.transformed:
            return self.read(accepted)
        ref = accepted.episode
        return _as_episode(self, ref, recorded, accepted.texts, accepted.fps)


def as_recorded(
    source: SourceIndex | EpisodeReader,
    ref: EpisodeRef,
    config: DatasetConfig,
    steps: Steps,
    alignments: Sequence[Alignment | None],
) -> tuple[Episode, EpisodeInfo]:
    """Returns an unedited Episode, cut to the steps that all cameras cover, and its summary."""
    seen, _ = seen_by_all(steps, alignments)
    length_notes(ref, seen)
    tasks = list(dict.fromkeys(seen.task.tolist()))
    info = EpisodeInfo(steps=len(seen), trimmed=seen.trimmed, tasks=tasks, texts=seen.texts)
    return _as_episode(source, ref, seen, texts_of(ref, info, config), config.fps or ref.fps), info


def _as_episode(
    source: SourceIndex | EpisodeReader,
    ref: EpisodeRef,
    recorded: Steps,
    texts: Mapping[int, str | None],
    fps: float | None,
) -> Episode:
    """Wraps an episode's recorded arrays in an `Episode`, the object that transforms take."""
    every = np.arange(len(recorded))
    return Episode(
        name=ref.name,
        number=ref.number,
        fps=fps,
        state=recorded.state,
        action=recorded.action,
        state_names=tuple(source.state.names_for(recorded.state.shape[1])),
        action_names=tuple(source.action.names_for(recorded.action.shape[1])),
        frames={camera.key: every for camera in source.cameras},
        source_steps=every,
        tasks=recorded.task,
        texts=texts,
        starts_sample=np.ones(len(every), bool),
        action_is_next_state=source.action.keys == (NEXT_STATE,),
        columns=ref.labels.over(recorded.columns, len(recorded)),
        tags={**joined_tags(ref.tags, recorded.tags), **ref.labels.tags},
    )
