"""Reads episodes straight from their source, by a build's rules but without its cache."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from numpy.typing import NDArray

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.arrays import Floats
from robodata_pipeline.core.cameras import Alignment, CameraTrack, FrameStream
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import BadEpisode, some_of
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.core.steps import FailedEpisode, Steps, checked_steps, path_of
from robodata_pipeline.ingest.cursors import CameraFrames, FrameReader
from robodata_pipeline.ingest.edits import EpisodeEdits
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.ingest.read_ahead import ReadAhead
from robodata_pipeline.ingest.reader import as_recorded
from robodata_pipeline.ingest.transforming import transform_episode
from robodata_pipeline.ingest.validation import rule_out
from robodata_pipeline.sources.tracks import ByRow


@dataclass(frozen=True)
class EpisodeFrames:
    """Reads the frames of one recorded episode, by camera and step."""

    source: SourceIndex
    ref: EpisodeRef
    steps: Steps
    reader: FrameReader
    alignments: list[Alignment | None]  # by camera. Filled in when a camera is first read

    def pixels(self, camera: int, step: int) -> NDArray[Any] | None:
        """Returns a step's image, or None if an optional camera has none. Raises BadEpisode."""
        track, settings = self.ref.tracks[camera], self.source.cameras[camera]
        if track is None:
            return None
        alignment = self.alignments[camera] or _align(track, self.steps, self.reader)
        self.alignments[camera] = alignment
        frames = CameraFrames(settings, track.streams, alignment)
        pixels = self.reader.pixels(frames, step)
        if pixels is None and settings.required:
            file = path_of(frames.stream_at(step))
            raise BadEpisode(f"the {settings.key} image of step {step} in {file} is absent")
        return pixels


# An episode with its frames, or its fault, or None if a transform drops it.
Outcome = tuple[Episode, EpisodeFrames] | BadEpisode | None


class DirectReader:
    """A reader that gives checked, edited and transformed episodes from their source.

    It decodes no camera frames.
    """

    def __init__(
        self,
        source: SourceIndex,
        refs: Sequence[EpisodeRef],
        config: DatasetConfig,
        edits: EpisodeEdits,
    ) -> None:
        self._source = source
        self._config, self._edits = config, edits
        self._steps = ReadAhead(source.root, refs)
        self._frames = FrameReader(source.root, config.image.size)
        self._is_video: dict[tuple[int, type], bool] = {}

    def read(self, ref: EpisodeRef) -> Outcome:
        fault = self._known_fault(ref)
        return fault or self._outcome(ref, self._steps.read(ref))

    def read_in_turn(self, refs: Sequence[EpisodeRef]) -> Iterator[Outcome]:
        """Reads episodes from their source in order, opening a file that neighbours share once.

        Yields each episode, or its error if it is bad, or None if it is dropped.
        """
        for table, group in groupby(refs, lambda ref: ref.step_reader):
            faults = [(ref, self._known_fault(ref)) for ref in group]
            parts = [ref.part for ref, fault in faults if not fault]
            results = checked_steps(table, self._source.root, parts)
            for ref, fault in faults:
                yield fault or self._outcome(ref, next(results))

    def _outcome(self, ref: EpisodeRef, steps: Steps | BadEpisode) -> Outcome:
        try:
            return steps if isinstance(steps, BadEpisode) else self._finish(ref, steps)
        except BadEpisode as fault:
            return fault

    def _known_fault(self, ref: EpisodeRef) -> BadEpisode | None:
        if ref.failed:
            return FailedEpisode()
        if ref.fault:
            return BadEpisode(ref.fault)
        missing = [file for file in ref.files() if not (self._source.root / file).is_file()]
        return BadEpisode(f"missing {some_of(missing)}") if missing else None

    def _finish(self, ref: EpisodeRef, steps: Steps) -> tuple[Episode, EpisodeFrames] | None:
        config = self._config
        alignments = [
            _align(track, steps, self._frames) if track and self._pairs_now(camera, track) else None
            for camera, track in enumerate(ref.tracks)
        ]
        frames = EpisodeFrames(self._source, ref, steps, self._frames, alignments)
        recorded, info = as_recorded(self._source, ref, config, steps, alignments)
        ruled_out = rule_out(replace(self._source, cameras=()), config, [(ref, info)])
        if fault := ruled_out.faults.get(ref.number):
            raise BadEpisode(fault)
        self._edits.check_fits(ref, info)
        episode = transform_episode(config, self._edits.of(ref.number), recorded)
        return None if episode is None else (episode, frames)

    def _pairs_now(self, camera: int, track: CameraTrack) -> bool:
        """Tells whether to match a camera's frames to steps as soon as an episode is opened.

        Doing it at once is cheap for a video, which has an index. Still images must be read to be
        counted, so they wait until one is asked for, unless missing images could shorten the
        episode.
        """
        if isinstance(track, ByRow) and min(track.surplus or (0,)) < 0:
            return True
        for stream in track.streams[:1]:
            kind = camera, type(stream)  # one stream speaks for all of its kind
            if kind not in self._is_video:
                self._is_video[kind] = self._frames.is_video(stream)
            return self._is_video[kind]
        return False


def salvage_episode(
    source: SourceIndex, ref: EpisodeRef, config: DatasetConfig
) -> tuple[Episode, EpisodeInfo, list[CameraFrames]]:
    """Reads a bad or excluded episode as it was recorded, with the cameras that can be read.

    Raises BadEpisode or FileNotFoundError if its steps cannot be read.
    """
    steps = next(checked_steps(ref.step_reader, source.root, [ref.part]))
    if isinstance(steps, BadEpisode):
        raise steps
    cameras = []
    for camera, track in zip(source.cameras, ref.tracks, strict=True):
        if track:
            with suppress(BadEpisode, FileNotFoundError):
                reader = FrameReader(source.root, None, goes_back=False)
                alignment = _align(track, steps, reader)
                for stream in set(alignment.streams.tolist()):
                    reader.times(track.streams[stream])  # raises if it breaks off
                cameras.append(CameraFrames(camera, track.streams, alignment))
    alignments = [frames.alignment for frames in cameras]
    return *as_recorded(source, ref, config, steps, alignments), cameras


def _align(track: CameraTrack, steps: Steps, reader: FrameReader) -> Alignment:
    return track.align(steps, _TimesOnDemand(track.streams, reader))


@dataclass(frozen=True)
class _TimesOnDemand(Sequence[Floats]):
    """The frame timestamps of some videos or image sequences, each read only when it is indexed."""

    streams: Sequence[FrameStream]
    reader: FrameReader

    def __len__(self) -> int:
        return len(self.streams)

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return replace(self, streams=self.streams[position])
        return self.reader.times(self.streams[position])
