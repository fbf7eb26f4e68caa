"""Describes a folder of plain files, from a few of its recordings."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import mode

import numpy as np

from robodata_pipeline.core.cameras import CameraTrack, FrameStream
from robodata_pipeline.core.columns import Column
from robodata_pipeline.core.errors import BadEpisode, RobodataError, counted, some_of
from robodata_pipeline.sources.arrays import is_mostly_longer
from robodata_pipeline.sources.base import ScanRequest
from robodata_pipeline.sources.cameras import judge_encoded, judge_shape
from robodata_pipeline.sources.description import (
    Description,
    FoundImages,
    Keys,
    ListedEpisode,
    RowReader,
    Selection,
)
from robodata_pipeline.sources.files import layout, listing
from robodata_pipeline.sources.files.layout import Recording, suffix_of
from robodata_pipeline.sources.files.readers import ArrayFrames, FileRows, OpenTables, open_tables
from robodata_pipeline.sources.image_arrays import Levels, is_image
from robodata_pipeline.sources.labels import success_column
from robodata_pipeline.sources.tracks import ByRow, Clip, Frames, check_frame_numbers
from robodata_pipeline.sources.walk import PICKLE_SUFFIXES, files_under, spread

_RECORDINGS_FETCHED_FIRST = 3
_MOST_VALUES_OF_A_STEP = 64  # more than a humanoid has joints
_ROW_FOR_EACH_STEP = (".csv", ".tsv", ".parquet", ".jsonl", ".ndjson")
_COUNTER = re.compile(r"(?i)[/.](t|time\w*|stamp|step|frame\w*|index|episode\w*)$")

Samples = list[tuple[Recording, OpenTables]]


class PlainFiles(Description):
    """The episodes, columns and cameras found in npz, CSV, parquet or JSON files.

    Each episode's `place` field holds a `listing.EpisodePlace`, which gives its files and rows.
    """

    def __init__(self, request: ScanRequest) -> None:
        path = request.path
        self.root = path.parent if path.is_file() else path
        recordings, self._unused = _recordings_in(path)
        first = recordings[:_RECORDINGS_FETCHED_FIRST]
        looked_at = {recording.name: recording for recording in (*first, *spread(recordings))}
        self._samples, faults = _look_into(self.root, looked_at.values())
        if not any(contents.arrays or contents.unreadable for _, contents in self._samples):
            raise RobodataError(
                f"{faults[0]}. Mend it, or fetch it again."
                if faults
                else f"{path} holds no arrays in {', '.join(layout.TABLES)} files."
            )
        of_steps = self._describe_columns()
        self._describe_images(recordings)
        lengths = [contents.lengths() for _, contents in self._samples]
        self._mostly = cache(partial(is_mostly_longer, lengths))
        self._streams: dict[tuple[str, str], FrameStream] = {}

        # A table that holds only images is left to its camera, so that statistics never need it.
        places = []
        for recording in recordings:
            tables = recording.tables.items()
            kept = tuple(table for table in tables if _kind_of(*table) not in self._image_tables)
            places.append(listing.EpisodePlace(recording, kept or tuple(tables)))
        self.episodes, self.listed_from = listing.list_episodes(
            self.root, places, _suffixes_to_read(self._samples), of_steps, request.cached_map
        )

    def _describe_columns(self) -> Keys:
        """Works out a dataset's columns and its default state and action from the sampled files.

        Returns the columns' keys, those of the action and the state first.
        """
        columns: dict[str, Column] = {}
        unreadable: dict[str, str] = {}
        for _, contents in self._samples:
            unreadable.update(contents.unreadable)
            for key, array in contents.arrays.items():
                known = columns.setdefault(key, array.column)
                if known.fits(array.column):
                    common = Column.common([known, array.column])
                    columns[key] = replace(common, names=known.names)
        keys = list({**columns, **unreadable})
        self.usual_action = _only_vectors(_usual_keys(layout.ACTIONS, keys), columns)
        no_actions = [key for key in keys if not re.search("(?i)(^|[/.])actions?[/.]", key)]
        self.usual_state = _only_vectors(_usual_keys(layout.STATES, no_actions), columns)
        usual = [key for keys in (*self.usual_action[:1], *self.usual_state[:1]) for key in keys]

        of_steps = set(usual)
        for recording, contents in self._samples:
            markers = listing.markers_in(contents, recording.name)
            lengths = contents.lengths()
            commonest = mode(sorted(lengths.values(), reverse=True) or [0])
            steps = next((lengths[key] for key in usual if key in lengths), commonest)
            for key, rows in lengths.items():
                if abs(rows - steps) <= 1:
                    of_steps.add(key)
                elif key not in markers:
                    unreadable.setdefault(key, f"has {counted(rows, 'row')} for {steps:,} steps")
        self.columns = {key: column for key, column in columns.items() if key in of_steps}
        self.unreadable_columns = {k: why for k, why in unreadable.items() if k not in self.columns}
        reasons = self.unreadable_columns.items()
        self.hint = "\n".join(f"'{key}' is left out: it {why}." for key, why in reasons)
        tags = (tag for _, contents in self._samples for tag in contents.tags.items())
        self.text_tags = tuple(dict.fromkeys(key for key, tag in tags if isinstance(tag, str)))
        self.success_column = success_column(self.columns)
        self.infers_failure = bool(self.success_column)
        return tuple(dict.fromkeys([*usual, *self.columns]))

    def _describe_images(self, recordings: Sequence[Recording]) -> None:
        """Finds a folder's cameras: arrays of images, videos, and series of numbered images."""
        images: dict[str, FoundImages] = {}
        self._image_arrays: dict[str, tuple[tuple[str, str], str]] = {}  # its table's kind, its key
        for recording, contents in self._samples:
            for key, (file, name) in contents.places.items():
                column = self.columns.get(key)
                if column and is_image(column.shape, column.dtype) and key not in images:
                    self._image_arrays[key] = _kind_of(file, recording.tables[file]), name
                    unfit = judge_shape(key, column.shape, column.dtype)
                    images[key] = FoundImages(unfit, partial(self._sampled_frames, key))
        self._image_tables = {kind for kind, _ in self._image_arrays.values() if kind[1] == ".npy"}
        for recording in recordings:
            for key in recording.videos:
                images.setdefault(key, FoundImages())
            for key, numbered in recording.images.items():
                if key not in images:
                    first = (self.root / numbered[0][1]).read_bytes()
                    images[key] = FoundImages(judge_encoded(first))
        self.images = images

    def _sampled_frames(self, key: str) -> list[ArrayFrames]:
        """Returns a camera's frames in a few episodes to measure their range, or none for uint8."""
        if self.columns[key].dtype == "uint8":
            return []
        return [
            ArrayFrames(*found.places[key]) for _, found in self._samples if key in found.arrays
        ]

    def place_steps(self, selection: Selection) -> None:
        """Refuses files that seem to hold one step each.

        A step's 7 joints would otherwise pass for an episode of 7 steps with one dimension.
        """
        keys = (*selection.state, *selection.action)
        found = [
            tuple((tables.arrays[key].rows, *tables.arrays[key].column.shape) for key in keys)
            for _, tables in self._samples
            if tables.arrays.keys() >= set(keys)
        ]
        if len(found) < 2 or len(set(found)) > 1:
            return
        shapes = dict(zip(keys, found[0], strict=True))
        is_cut = any(episode.place.stretches for episode in self.episodes)
        # A CSV file without a header may as well be one step's vector, with a line for each value.
        places = filter(None, (tables.places.get(k) for _, tables in self._samples for k in keys))
        in_tables = all(name and suffix_of(file) in _ROW_FOR_EACH_STEP for file, name in places)
        if not is_cut and all(_is_like_one_step(shape, in_tables) for shape in shapes.values()):
            listed = ", ".join(f"'{key}' {list(shape)}" for key, shape in shapes.items())
            raise RobodataError(
                "it seems to have a file for each step, not for each episode: the shapes are "
                f"{listed} in all {len(found)} recordings that were looked at. Save each episode's "
                "steps together as [steps, dimensions], or write a reader that joins them (see "
                "docs/extending.md). If these really are episodes, save them as CSV or parquet "
                "with named columns, whose rows are taken for steps."
            )

    def reader(self, episode: ListedEpisode, selection: Selection) -> tuple[RowReader, int]:
        place = episode.place
        tables = place.tables
        if self._image_tables and self._image_arrays.keys() & {*selection.columns}:
            tables = tuple(place.recording.tables.items())
        state, action = selection.state, selection.action
        ends_in_observation = bool(
            state and action and not place.stretches and self._mostly(state[0], 1, action[0])
        )
        rows = FileRows(
            tables, selection.columns, ends_in_observation, place.stretches, place.digest
        )
        return rows, place.part

    def track(self, episode: ListedEpisode, key: str, levels: Levels | None) -> CameraTrack:
        recording, _, stretches, _, part = episode.place
        if (recording.name, key) not in self._streams:
            self._streams[recording.name, key] = self._stream(recording, key, levels)
        stream = self._streams[recording.name, key]
        label = stream.folder if isinstance(stream, Frames) else f"'{key}' in {stream.files[0]}"
        if not stretches:
            return stream.track() if isinstance(stream, Frames) else ByRow((stream,), label)
        # Its frames must be as many as the rows of all its episodes together.
        rows = stretches[-1].stop
        label = f"{label}, which should have {rows:,} for all its episodes,"
        return ByRow((stream,), label, surplus=(rows - len(stretches[part]),))

    def _stream(self, recording: Recording, key: str, levels: Levels | None) -> FrameStream:
        """Returns a camera's frames in one recording, or raises BadEpisode if it has none."""
        if key in self._image_arrays:
            (label, suffix), name = self._image_arrays[key]
            files = [file for file in recording.tables if suffix_of(file) == suffix]
            if name and len(files) == 1:  # whatever follows the number in ep3_pick.npz
                return ArrayFrames(files[0], name, levels)
            for file in files:
                if recording.tables[file] == label:
                    return ArrayFrames(file, name, levels)
        if key in recording.videos:
            return Clip(recording.videos[key])
        if key in recording.images:
            numbers, names = zip(*sorted(recording.images[key]), strict=True)
            check_frame_numbers(np.array(numbers), numbers[0], f"its '{key}'")
            return Frames(f"its '{key}'", names, numbers)
        raise BadEpisode(f"it has no file of the camera '{key}'")

    def warnings(self, selection: Selection) -> list[str]:
        pickles = [file for file in self._unused if suffix_of(file) in PICKLE_SUFFIXES]
        others = [file for file in self._unused if suffix_of(file) not in PICKLE_SUFFIXES]
        reasons = {"pickles are never loaded": pickles, "no episode has a place for them": others}
        return [
            f"files are left out, since {reason}: {some_of(files, 3)}"
            for reason, files in reasons.items()
            if files
        ]


def read_to_list(path: Path, files: Sequence[str]) -> list[str]:
    """Picks the data files of a remote folder that must be downloaded to list its episodes."""
    if path.is_file():
        return [path.name]
    recordings, _ = layout.find_recordings(files)
    first = recordings[:_RECORDINGS_FETCHED_FIRST]
    needed = recordings if _may_hold_several(_look_into(path, first)[0]) else first
    images = [numbered[0][1] for recording in first[:1] for numbered in recording.images.values()]
    return [*(file for recording in needed for file in recording.tables), *images]


def _recordings_in(path: Path) -> tuple[list[Recording], list[str]]:
    if path.is_file():
        return [Recording(path.stem, {path.name: ""})], []
    return layout.find_recordings(list(files_under(path)))


def _look_into(root: Path, recordings: Collection[Recording]) -> tuple[Samples, list[str]]:
    """Opens some recordings, and returns the arrays in each and the errors of unreadable ones."""
    samples, faults = [], []
    for recording in recordings:
        try:
            with open_tables(root, tuple(recording.tables.items())) as contents:
                samples.append((recording, contents))
        except BadEpisode as fault:
            faults.append(str(fault))
    return samples, faults


def _may_hold_several(samples: Samples) -> bool:
    """Tells whether any sampled recording has an array that marks where episodes end."""
    return any(listing.markers_in(contents, recording.name) for recording, contents in samples)


def _is_like_one_step(shape: Sequence[int], is_in_table: bool) -> bool:
    """Tells whether an array seems to hold a single step and not a whole episode, by its shape.

    That is so if it has one row, or if it is a short vector that is not a column of a table.
    """
    rows, *of_a_row = shape
    is_vector = math.prod(of_a_row) == 1 and rows <= _MOST_VALUES_OF_A_STEP
    return rows == 1 or (is_vector and not is_in_table)


def _suffixes_to_read(samples: Samples) -> Collection[str]:
    """Returns the suffixes of the files that must be opened to find episodes' ends or their fps."""
    if _may_hold_several(samples):
        return layout.TABLES
    rates = ((contents, listing.rate_key(contents)) for _, contents in samples)
    return {suffix_of(contents.tag_files[key]) for contents, key in rates if key}


def _usual_keys(names: Sequence[str], keys: Sequence[str]) -> Iterator[Keys]:
    """Yields guesses at which keys make up the state or action, given its usual `names`.

    A guess is the one key that ends in such a name, or all the keys in a group like "action/".
    """
    keys = [key for key in keys if "next" not in key.lower()]
    for name in names:
        found = [key for key in keys if re.search(f"(?i)(^|[/.]){name}$", key)]
        if len(found) == 1:
            yield (found[0],)
        # After `action` and `actions`, since a JSON file may describe those in such a group.
        if name in ("states", "actions"):
            group = [key for key in keys if re.search(f"(?i)(^|[/.]){name}?[/.]", key)]
            if group := [key for key in group if not _COUNTER.search(key)]:
                yield tuple(group)


def _only_vectors(choices: Iterator[Keys], columns: Mapping[str, Column]) -> list[Keys]:
    """Filters the candidate keys for the state or action, keeping those made of vectors or scalars.

    An array with a matrix in each row may hold a whole episode in each row, and not one step.
    """
    matrices = {key for key, column in columns.items() if len(column.shape) > 1}
    return [keys for keys in choices if matrices.isdisjoint(keys)]


def _kind_of(file: str, label: str) -> tuple[str, str]:
    return label, suffix_of(file)
