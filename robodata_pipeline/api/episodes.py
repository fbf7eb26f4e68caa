"""Defines `open_episodes`, which opens any recording as a sequence of episodes."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, overload

from robodata_pipeline.api.images import Images, bad_episode
from robodata_pipeline.api.progress import ProgressBars
from robodata_pipeline.api.settings import settings_for, source_name
from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.edits import read_edits
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import BadEpisode, RobodataError, about, counted, some_of
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.core.steps import FailedEpisode
from robodata_pipeline.format.where import basics_of, choose_where, joined_instructions
from robodata_pipeline.ingest.direct import DirectReader, EpisodeFrames, Outcome
from robodata_pipeline.ingest.edits import EpisodeEdits, match_edits
from robodata_pipeline.ingest.first_frames import check_first_frames
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.ingest.labels import with_labels
from robodata_pipeline.ingest.plan import wanted_by
from robodata_pipeline.ingest.selection import check_selection, label, select
from robodata_pipeline.ingest.tags_file import read_tags_file
from robodata_pipeline.ingest.validation import validate
from robodata_pipeline.sources.cameras import cameras_named
from robodata_pipeline.sources.remote.opening import fetch_source
from robodata_pipeline.sources.resolver.camera_settings import check_colours_known
from robodata_pipeline.sources.resolver.cameras import find_camera

_DROPPED = "a transform drops it"


def open_episodes(path: str | os.PathLike[str], **settings: Any) -> "Episodes":
    """Opens a recording in any format as a sequence of episodes, each read when it is asked for.

    `path` is a folder, a file or a URL. `settings` are any keys of an entry of datasets.yaml, such
    as `cameras=["top"]` or `transforms=["trim_idle"]`. Only a URL's downloads are written.
    """
    name = source_name(os.fspath(path))
    with about(name):
        config = settings_for({"path": os.fspath(path), **settings}).with_every_column()
        source = fetch_source(config, wanted_by(config.episodes), ProgressBars(name))
        check_colours_known(source)
        check_selection(source, config.episodes)
        edits = match_edits(read_edits(config.edits), source) if config.edits else EpisodeEdits()
        tagged = read_tags_file(config.tags_file) if config.tags_file else []
        source = with_labels(source, config, tagged, edits)
        refs = _kept(source, config, edits)
        source = check_first_frames(None, source, refs)
    # Every episode holds this description, so it must be small, and fit to be pickled.
    source = SourceIndex(
        source.format,
        source.root,
        (),
        source.state,
        source.action,
        source.cameras,
        {},
        warnings=source.warnings,
        left_out=source.left_out,
        columns=source.columns,
    )
    most_bad = int(config.max_bad_fraction * len(refs) + 1e-9)
    reader = DirectReader(source, refs, config, edits)
    if config.where:
        with about(name):
            refs = _chosen_by(config.where, refs, reader, name)
    return Episodes(name, source, refs, reader, most_bad)


def _chosen_by(
    where: str, refs: Sequence[EpisodeRef], reader: DirectReader, name: str
) -> list[EpisodeRef]:
    """Reads every episode's steps, and lists the episodes that meet an SQL condition.

    Bad episodes are listed too, so that the condition does not hide their errors.
    """
    numbers, tags, measures, left_out = [], [], [], set()
    for ref, outcome in zip(refs, reader.read_in_turn(refs), strict=True):
        if isinstance(outcome, tuple):
            episode = outcome[0]
            numbers.append(ref.number)
            tags.append(episode.tags)
            instruction = joined_instructions(episode.instructions)
            measures.append(basics_of(ref.number, ref.name, len(episode), instruction))
        elif outcome is None or isinstance(outcome, FailedEpisode):
            left_out.add(ref.number)
    chosen = choose_where(where, tags, measures)
    chosen.announce(name)
    left_out |= set(numbers).difference(compress(numbers, chosen.kept))
    return [ref for ref in refs if ref.number not in left_out]


def _kept(source: SourceIndex, config: DatasetConfig, edits: EpisodeEdits) -> list[EpisodeRef]:
    """Lists the selected episodes, except those that the source marks failed or an edit drops."""
    selected, dropped = select(source.episodes, config.episodes), edits.dropped()
    listed = [(ref, EpisodeInfo(failed=ref.failed)) for ref in selected]
    left_out = validate(replace(source, cameras=()), config, listed, dropped).numbers | dropped
    return [ref for ref in selected if ref.number not in left_out]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OpenedEpisode(Episode):
    """An Episode from `open_episodes`, which can also give its cameras' images."""

    _frames: EpisodeFrames
    _subject: str  # the dataset and the episode, for messages

    def images(self, camera: str) -> Images:
        """Returns a camera's image at each step. `camera` is its key, or the end of its key."""
        camera, source, keys = str(camera), self._frames.source, list(self.frames)
        if not cameras_named(camera, keys):
            for key in cameras_named(camera, source.left_out):
                raise RobodataError(
                    f"{self._subject}: '{key}' {source.left_out[key]}, so it was not opened. "
                    "Name it in `cameras` or `depth` of `open_episodes`."
                )
        with about(self._subject):
            key = find_camera(camera, keys, "`images`")
        position = [known.key for known in source.cameras].index(key)
        return Images(self._frames, position, self.frames[key], self._subject)

    def __repr__(self) -> str:
        rate = f" at {self.fps:g} fps" if self.fps else ""
        return _summary(
            f"{self._subject}: {counted(len(self), 'step')}{rate}",
            state=[list(self.state.shape)],
            action=[list(self.action.shape)],
            instructions=[repr(text) for text in dict.fromkeys(self.instructions) if text],
            cameras=list(self.frames),
            columns=list(self.columns),
            tags=[f"{name}={value!r}" for name, value in self.tags.items()],
        )


@dataclass(frozen=True, eq=False, repr=False)
class Episodes(Sequence[OpenedEpisode]):
    """A recording's episodes, as `open_episodes` gives them. Each is read when it is asked for."""

    _name: str
    _source: SourceIndex
    _refs: Sequence[EpisodeRef]
    _reader: DirectReader
    _most_bad: int  # how many bad episodes a loop may pass over

    @property
    def names(self) -> list[str]:
        """Lists the episodes' names, in their order, without reading any."""
        return [ref.name for ref in self._refs]

    @property
    def warnings(self) -> list[str]:
        """Lists the warnings about the recording, such as metadata that had to be repaired."""
        return list(self._source.warnings)

    def __len__(self) -> int:
        return len(self._refs)

    @overload
    def __getitem__(self, position: int) -> OpenedEpisode: ...
    @overload
    def __getitem__(self, position: slice) -> "Episodes": ...
    def __getitem__(self, position: int | slice) -> "OpenedEpisode | Episodes":
        """Reads the episode at a list index, which may differ from the episode's number.

        A slice gives a shorter sequence of episodes, and reads none of them yet.
        """
        if isinstance(position, slice):
            return replace(self, _refs=self._refs[position])
        try:
            ref = self._refs[position]
        except IndexError:
            count = counted(len(self), "episode")
            raise IndexError(f"{self._name} has {count}, and none at {position}") from None
        with about(self._name):
            outcome = self._reader.read(ref)
            episode = self._opened(ref, outcome)
        if isinstance(episode, BadEpisode):
            raise episode
        if isinstance(episode, str):
            has_failed = isinstance(outcome, FailedEpisode)
            remedy = " Open it with `episodes={'failed': 'keep'}`." if has_failed else ""
            raise RobodataError(f"{self._subject(ref)} is left out, since {episode}.{remedy}")
        return episode

    def __iter__(self) -> Iterator[OpenedEpisode]:
        """Yields the episodes that a build would pack, and warns of those that it skips."""
        left_out, bad = defaultdict(list), 0
        outcomes = self._reader.read_in_turn(self._refs)
        for ref in self._refs:
            with about(self._name):
                episode = self._opened(ref, next(outcomes))
            if isinstance(episode, str):
                left_out[episode].append(ref.handle)
            elif not isinstance(episode, BadEpisode):
                yield episode
            elif (bad := bad + 1) > self._most_bad:
                raise episode
            else:
                warnings.warn(str(episode), stacklevel=2)
        for reason, numbers in left_out.items():
            message = f"{self._name}: episode {some_of(numbers)} is left out, since {reason}"
            warnings.warn(message, stacklevel=2)

    def __reversed__(self) -> Iterator[OpenedEpisode]:
        return iter(self[::-1])

    def __repr__(self) -> str:
        source = self._source
        return _summary(
            f"{self._name}: {counted(len(self), 'episode')} in the format {source.format}",
            state=source.state.keys,
            action=source.action.keys,
            cameras=[camera.key for camera in source.cameras],
            columns=list(source.columns),
            warnings=source.warnings,
        )

    def _opened(self, ref: EpisodeRef, outcome: Outcome) -> OpenedEpisode | BadEpisode | str:
        """Converts the outcome of reading an episode into what `open_episodes` gives its caller.

        That is the episode, the error for a bad one, or a text that says why it is left out.
        """
        if outcome is None:
            return _DROPPED
        if isinstance(outcome, FailedEpisode):
            return str(outcome)
        if isinstance(outcome, BadEpisode):
            return bad_episode(self._subject(ref), outcome)
        episode, frames = outcome
        return OpenedEpisode(**vars(episode), _frames=frames, _subject=self._subject(ref))

    def _subject(self, ref: EpisodeRef) -> str:
        return f"{self._name}, {label(ref)}"


def _summary(heading: str, **rows: Sequence[object]) -> str:
    """Formats an object's printed summary: a heading, then a line for each row with a value."""
    lines = [f"  {name:<12}  {some_of(items, 20)}" for name, items in rows.items() if items]
    return "\n".join([heading, *lines])
