"""Pairs a recorded episode's cached steps with its cached frames, and checks the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.core.cameras import FRAME_ADDRESS, Alignment, Camera
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.records import Records
from robodata_pipeline.core.source import EpisodeRef
from robodata_pipeline.core.steps import Steps, path_of
from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.ingest.columns import column_types, columns_digest
from robodata_pipeline.ingest.info import EpisodeInfo, digest_of, repeats_state, switches_digest
from robodata_pipeline.ingest.plan import Planned
from robodata_pipeline.media.looks import LOOK

# A shard builder's episodes draw on the same few frame streams again and again.
_STREAMS_CACHED = 1024
_PURE_BLACK = 1  # the most that coding adds to level 0. A real sensor never gives that


class EpisodeLoader:
    """Loads episodes from the cache, pairs their steps with frames, and summarises them.

    The summary of an episode that fails its checks gives the reason.
    """

    def __init__(self, cache: Cache, cameras: tuple[Camera, ...]) -> None:
        self._cache, self._cameras = cache, cameras
        self._load_stream = lru_cache(_STREAMS_CACHED)(cache.load_stream)

    def load(
        self, planned: Planned, faults: Mapping[str, EpisodeInfo], sample_columns: Sequence[str]
    ) -> EpisodeInfo:
        """Checks a cached episode's steps and frames, and returns a summary of it.

        `faults` says, by cache key, why any steps or videos could not be read into the cache.
        """
        if planned.steps_key in faults:
            return faults[planned.steps_key]
        unreadable = [
            f"{path_of(stream)} {faults[key].fault}"
            for track, keys in zip(planned.episode.tracks, planned.stream_keys, strict=True)
            for stream, key in zip(track.streams if track else (), keys, strict=True)
            if key in faults
        ]
        if unreadable:
            return EpisodeInfo("; ".join(dict.fromkeys(unreadable)))
        try:
            steps, alignments = self.align(planned)
            frames, shapes = self.addresses(planned, len(steps), alignments)
            notes = [*length_notes(planned.episode, steps), *(p.note for p in alignments if p)]
        except BadEpisode as fault:
            return EpisodeInfo(str(fault))

        arrays_digest = digest_of(steps.state, steps.action)
        digest = arrays_digest + digest_of(steps.task, frames["size"], frames["check"])
        shown, packed = frames["size"] > 0, columns_digest(steps.columns, sample_columns)
        all_columns = columns_digest(steps.columns, [*steps.columns])
        return EpisodeInfo(
            steps=len(steps),
            trimmed=steps.trimmed,
            state_width=steps.state.shape[1],
            action_width=steps.action.shape[1],
            tasks=list(dict.fromkeys(steps.task.tolist())),
            texts=steps.texts,
            key_widths=steps.key_widths,
            digest=digest + packed,
            image_sizes=[_distinct(shapes[shown[:, c], c]) for c in range(len(self._cameras))],
            images=shown.sum(axis=0).tolist(),
            placeholders=[
                size if any(size) and not shown[0, c] else None
                for c, size in enumerate(shapes[0].tolist())
            ],
            subsampling=[
                int(self._load_stream(keys[0]).subsampling.max(initial=0)) if keys else 0
                for keys in planned.stream_keys
            ],
            notes=list(dict.fromkeys(filter(None, [*notes, *steps.notes]))),
            trimmed_start=steps.trimmed_start,
            repeats_state=repeats_state(steps.state, steps.action),
            columns_digest=all_columns,
            tags={**planned.episode.tags, **steps.tags},
            pairings=[
                digest_of(paired.streams, paired.positions) if paired else ""
                for paired in alignments
            ],
            column_types=column_types(steps.columns),
            packed_digest=packed,
            exported_digest=all_columns,
            frames_digest=digest_of(frames["size"], frames["check"]) if self._cameras else "",
            switches_digest=switches_digest(steps.task),
        )

    def align(self, planned: Planned) -> tuple[Steps, list[Alignment | None]]:
        """Returns a cached episode's steps and, for each camera, which frame each step shows.

        Steps after the end of the shortest camera's frames are cut off.
        """
        steps = self._cache.load_steps(planned.steps_key)
        alignments = [
            track.align(steps, [self._load_stream(key).time for key in keys]) if track else None
            for track, keys in zip(planned.episode.tracks, planned.stream_keys, strict=True)
        ]
        return seen_by_all(steps, alignments)

    def addresses(
        self, planned: Planned, steps: int, alignments: Sequence[Alignment | None]
    ) -> tuple[NDArray[Any], NDArray[np.uint16]]:
        """Returns where each step's JPEGs lie in the episode cache, and their heights and widths.

        The arrays are [T, cameras] and [T, cameras, 2]. An address names its cache file by an index
        into `planned.frame_keys()`.
        """
        frames = np.zeros((steps, len(self._cameras)), FRAME_ADDRESS)
        shapes = np.zeros((*frames.shape, 2), np.uint16)
        if not self._cameras:
            return frames, shapes
        first_stream = 0
        for index, (camera, track, alignment) in enumerate(
            zip(self._cameras, planned.episode.tracks, alignments, strict=True)
        ):
            if track is None or alignment is None:
                continue
            streams = [self._load_stream(key) for key in planned.stream_keys[index]]
            which, positions, _ = alignment
            frames["stream"][:, index] = first_stream + which
            first_stream += len(streams)
            for number, stream in enumerate(streams):
                (at,) = np.nonzero(which == number)
                for name in ("size", "offset", "check"):
                    frames[name][at, index] = getattr(stream, name)[positions[at]]
                shapes[at, index] = stream.shape[positions[at]]
            for step in np.flatnonzero(frames["size"][:, index] == 0).tolist():
                fault = streams[which[step]].faults.get(int(positions[step]))
                if fault or camera.required:
                    file = path_of(track.streams[which[step]])
                    raise BadEpisode(
                        f"the {camera.key} image of step {step} in {file} {fault or 'is absent'}"
                    )
        self._drop_placeholders(planned, frames, alignments)
        return frames, shapes

    def looks(self, keys: Sequence[str], alignment: Alignment) -> NDArray[Any]:
        """Returns the cached brightness, sharpness and change of a camera's image at each step."""
        looks = np.zeros(len(alignment.positions), LOOK)
        for number, key in enumerate(keys):
            (at,) = np.nonzero(alignment.streams == number)
            looks[at] = self._load_stream(key).look[alignment.positions[at]]
        return looks

    def _drop_placeholders(
        self, planned: Planned, frames: NDArray[Any], alignments: Sequence[Alignment | None]
    ) -> None:
        """Marks a camera as absent from an episode if it only repeats one black image.

        Dataset converters fill in missing cameras that way. If every camera is black, all are kept.
        """
        is_colour = np.array([not camera.is_depth for camera in self._cameras], bool)
        present = (frames["size"][0] > 0) & is_colour
        black = (
            present & np.all(frames["check"] == frames["check"][0], axis=0) & (present.sum() > 1)
        )
        for camera in np.flatnonzero(black).tolist():
            alignment = alignments[camera]
            assert alignment
            (look,) = self.looks(planned.stream_keys[camera], alignment.take(slice(1)))
            black[camera] = 0 <= look["brightest"] <= _PURE_BLACK
        if (present & ~black).any():
            frames["size"][:, black] = 0


@dataclass(frozen=True)
class LoadJob:
    """A worker's share of the cached episodes that are to be checked and summarised."""

    cache: Cache
    cameras: tuple[Camera, ...]
    episodes: list[Planned]
    faults: Mapping[str, EpisodeInfo]
    sample_columns: Sequence[str]


def load_episodes(job: LoadJob) -> Records[EpisodeInfo]:
    """Checks a worker's share of the cached episodes, and returns a summary of each."""
    loader = EpisodeLoader(job.cache, job.cameras)
    infos = (loader.load(planned, job.faults, job.sample_columns) for planned in job.episodes)
    return Records(EpisodeInfo, infos)


def seen_by_all(
    steps: Steps, alignments: Sequence[Alignment | None]
) -> tuple[Steps, list[Alignment | None]]:
    """Cuts an episode's steps and its cameras' frame indices to the shortest camera's length."""
    kept = min((len(paired.positions) for paired in alignments if paired), default=len(steps))
    return steps.first(kept), [paired and paired.take(slice(kept)) for paired in alignments]


def length_notes(episode: EpisodeRef, steps: Steps) -> list[str]:
    """Warns if an episode's length differs from its metadata. Raises if its start is missing."""
    listed, first = episode.listed_steps, steps.first_frame
    if first and listed == first + steps.recorded:
        raise BadEpisode(
            f"its table has a gap: it starts at frame {first:,} of the listed {listed:,}"
        )
    notes = []
    if listed not in (None, steps.recorded):
        notes.append("the listing gives another length than the table has")
    if first:
        notes.append("frame_index does not start at 0")
    return notes


def _distinct(shapes: NDArray[np.uint16]) -> list[list[int]]:
    uniform = np.all(shapes == shapes[:1])
    return list((shapes[:1] if uniform else np.unique(shapes, axis=0)).tolist())
