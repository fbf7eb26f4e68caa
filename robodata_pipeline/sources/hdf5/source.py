"""Describes a tree of HDF5 files."""

import glob
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path

from robodata_pipeline.core.cameras import Camera
from robodata_pipeline.core.errors import BadEpisode, RobodataError, some_of
from robodata_pipeline.sources.arrays import is_mostly_longer
from robodata_pipeline.sources.base import ScanRequest
from robodata_pipeline.sources.description import (
    Description,
    FoundImages,
    Keys,
    ListedEpisode,
    Selection,
)
from robodata_pipeline.sources.hdf5 import Options, presets
from robodata_pipeline.sources.hdf5.contents import look_at
from robodata_pipeline.sources.hdf5.files import find, open_hdf5
from robodata_pipeline.sources.hdf5.frames import ImageRows
from robodata_pipeline.sources.hdf5.groups import holds
from robodata_pipeline.sources.hdf5.listing import SOLVED_TAG, Lister, Whereabouts
from robodata_pipeline.sources.hdf5.numbered import other_numbers, star_hint, with_number
from robodata_pipeline.sources.hdf5.presets import PRESETS
from robodata_pipeline.sources.hdf5.readers import GroupRows, WantedKeys
from robodata_pipeline.sources.image_arrays import Levels
from robodata_pipeline.sources.tracks import ByRow
from robodata_pipeline.sources.unread_images import media_among
from robodata_pipeline.sources.walk import TRAJECTORY_FILES, files_under, is_hdf5, spread
from robodata_pipeline.storage.fingerprints import signature_of

_VOTES, _MOST_FILES_ASKED = 9, 1_000
_BATCH = 64  # episodes whose steps are read with one opening of their file
_MOST_ROWS_OF_A_STEP = 4  # a pose as a matrix, or a row for each arm


class Hdf5Files(Description):
    """The episodes, columns and cameras found in a tree of HDF5 files.

    Each episode's `place` field holds a `Whereabouts`, which locates it in its file.
    """

    texts_vary, solved_tag = True, SOLVED_TAG

    def __init__(self, request: ScanRequest, options: Options) -> None:
        self._request, self._options, self._preset = request, options, PRESETS[request.format]
        self.usual_state, self.usual_action = self._preset.state, self._preset.action
        self.root, walked = _all_files(request.path)
        files = list(walked)
        self.listed_from = {file: signature_of(self.root, file) for file in filter(is_hdf5, files)}
        if not self.listed_from:
            raise RobodataError(f"{request.path} holds no .h5 or .hdf5 file. Check the path.")
        lister = Lister(self.root, request, options)
        self._by_file = {file: lister.list_file(file) for file in self.listed_from}
        self.episodes = [episode for listed in self._by_file.values() for episode in listed]
        self._positions = {
            episode.name: position
            for listed in self._by_file.values()
            for position, episode in enumerate(listed)
        }
        self._warnings = lister.warnings

        # Failed episodes are often incomplete, so they do not say what the source holds.
        sound = [episode for episode in self.episodes if not episode.fault]
        kept = [episode for episode in sound if all(episode.tags.values())]
        places = [episode.place for episode in (request.drops_failed and kept) or sound]
        spots = list(dict.fromkeys(place.spot for place in places))
        unusual = [place.spot for place in places if place.has_new_keys]
        faults = [episode.fault for episode in self.episodes if episode.fault]
        step_keys = *(request.state or ()), *lister.actions, *lister.states
        contents = self._contents = look_at(
            self.root, spots, request.wants_images, step_keys, faults, lister.starred, unusual
        )
        self._sampled = list(dict.fromkeys([*spread(spots), *spread(unusual)]))
        self._flips = {place.upside_down for place in places}
        self._mostly = cache(partial(is_mostly_longer, contents.rows))
        self._reader_of, self._wanted = cache(self._batch_reader), cache(self._wanted_by)

        self.columns, self.unreadable_columns = contents.columns(), contents.unreadable_columns()
        self.text_tags = (options.instruction,) if options.instruction else ()
        self.hint = star_hint(contents.numeric)
        beside = media_among(files) if request.wants_images else {}
        self.images = {
            key: FoundImages(unfit, partial(self._samples, key), partial(self._camera, key))
            for key, unfit in (contents.cameras() | beside).items()
        }

    def place_steps(self, selection: Selection) -> None:
        self._selection = selection  # a camera's last frame is judged against the state's last row

    def reader(self, episode: ListedEpisode, selection: Selection) -> tuple[GroupRows, int]:
        file, position = episode.place.spot.file, self._positions[episode.name]
        batch, part = divmod(position, _BATCH)
        return self._reader_of(file, batch * _BATCH, selection), part

    def _batch_reader(self, file: str, first: int, selection: Selection) -> GroupRows:
        """Returns a reader for a batch of an HDF5 file's episodes, starting at index `first`."""
        places = [episode.place for episode in self._by_file[file][first : first + _BATCH]]
        return GroupRows.of(
            file, [(at.spot.group, at.seat) for at in places], self._wanted(selection)
        )

    def _wanted_by(self, selection: Selection) -> WantedKeys:
        keys, vectors = selection.columns, selection.action + selection.state
        others = (key for key in keys if key not in vectors)
        return WantedKeys(
            keys=keys,
            text_keys=tuple(key for key in keys if self.columns[key].is_text),
            vectors=vectors,
            singles=tuple(self._contents.singles),
            instruction=self._options.instruction,
            has_final_observation=self._has_final_observation(selection),
            longer=tuple(key for key in others if self._surplus(key, selection) > 0),
        )

    def _has_final_observation(self, selection: Selection) -> bool:
        """Tells whether the state has a row after the last action in most episodes."""
        if not (self._preset.may_end_in_observation and selection.state and selection.action):
            return False
        return self._mostly(selection.state[0], 1, selection.action[0])

    def _surplus(self, key: str, selection: Selection) -> int:
        """Returns how many more rows an HDF5 array has than the state in most episodes: 1, -1 or 0.

        They differ where only one of the two records a final observation after the last action.
        """
        if not (self._preset.may_end_in_observation and selection.state):
            return 0
        extra = -1 if not selection.action or self._has_final_observation(selection) else 1
        return extra if self._mostly(key, extra, selection.state[0]) else 0

    def track(self, episode: ListedEpisode, key: str, levels: Levels | None) -> ByRow:
        place: Whereabouts = episode.place
        (file, group, number), position = place.spot, place.seat.position
        name = with_number(key, number)
        stream, label = ImageRows(file, group, name, place.upside_down, levels), f"its '{name}'"
        if not place.table:
            return ByRow((stream,), label, (self._surplus(key, self._selection),))
        blocks = place.table.blocks_of(position, f"{group}/{name}".lstrip("/"))
        streams = tuple(replace(stream, stretch=block) for block in blocks)
        return ByRow(streams, label, None, place.table.stretches[position].start - blocks[0].start)

    def _camera(self, key: str) -> Camera:
        has_unknown_colours = self._preset.jpeg_colours_vary and key in self._contents.encoded
        return Camera(
            key,
            on_arm=True if key in self._preset.on_arm else None,
            swap_red_blue=None if has_unknown_colours else False,
            upside_down=any(self._flips) if len(self._flips) < 2 else None,
        )

    def _samples(self, key: str) -> list[ImageRows]:
        """Returns readers of a camera's frames in a few episodes, to measure their pixel range.

        The list is empty for uint8 or encoded images, which need no measuring.
        """
        if key not in self.columns or self.columns[key].dtype != "uint8":
            spots = () if key in self._contents.encoded else self._sampled
            return [ImageRows(file, group, with_number(key, n)) for file, group, n in spots]
        return []

    def warnings(self, selection: Selection) -> list[str]:
        warnings = [*self._warnings, *self._doubts(selection.state, selection.action)]
        for key in selection.cameras:
            if extra := self._surplus(key, selection):
                warnings.append(
                    f"'{key}' has one row {'more' if extra > 0 else 'fewer'} than the state. Both "
                    "are taken to start together, and the last row of the longer one is left out"
                )
        return warnings

    def _doubts(self, state: Keys, action: Keys) -> Iterator[str]:
        """Yields warnings about HDF5 arrays of actions that are left out or may be misread."""
        numeric, is_named = self._contents.numeric, bool(self._request.action)
        if self._request.format == "aloha" and not is_named and "base_action" in numeric:
            yield "base_action is left out; `action: [action, base_action]` takes it in"
        if action and (others := other_numbers(action, numeric)):
            hint = star_hint(numeric)
            yield f"{some_of(others, 3)} may be further episodes, left out. {hint}".strip()
        key = (action or state)[0]
        if _is_stacked(self.columns[state[0]].shape, shape := self.columns[key].shape):
            doubt = (
                f"each row of '{key}' has the shape {list(shape)}, like a whole episode; "
                "each needs a group or a file of its own"
            )
            if not is_named:
                raise RobodataError(f"{doubt}. If each row is one step, set `action: [{key}]`.")
            yield f"{doubt}. Each row is taken as one step"


def _is_stacked(state: tuple[int, ...], action: tuple[int, ...]) -> bool:
    """Tells whether one row of the state and action looks like a whole episode, [steps, values]."""
    if min(len(state), len(action)) < 2 or action[0] <= _MOST_ROWS_OF_A_STEP:
        return False
    return state[0] - action[0] in (0, 1)


def _all_files(path: Path) -> tuple[Path, Iterator[str]]:
    """Returns the root folder of an HDF5 source, and the relative paths of its files.

    For a single file like run.h5, those are that file and its sidecars, such as run.json.
    """
    if path.is_file():
        named_alike = (file.name for file in path.parent.glob(f"{glob.escape(path.stem)}[._-]*"))
        return path.parent, iter([path.name, *sorted(n for n in named_alike if not is_hdf5(n))])
    return path, files_under(path)


def tell_format(path: Path) -> str:
    """Detects a folder's HDF5 layout by a majority of its first files, so no stray one decides."""
    root, files = _all_files(path)
    votes, guess = Counter[str](), "hdf5"
    plain_actions = [key for keys in PRESETS["hdf5"].action for key in keys]
    for file in islice(filter(is_hdf5, files), _MOST_FILES_ASKED):
        named_like_droid = Path(file).name in TRAJECTORY_FILES and path.is_dir()
        try:
            with open_hdf5(root / file) as opened:
                # Others than DROID call theirs trajectory.h5 too.
                is_droid = named_like_droid and find(opened, "observation/robot_state") is not None
                name = "droid" if is_droid else presets.recognise(opened)
                votes[name] += name != "hdf5" or holds(opened, plain_actions)
        except BadEpisode:
            guess = "droid" if named_like_droid else guess
        if votes.total() >= _VOTES:
            break
    # In a tie, a preset wins: it knows what to be careful about.
    return max(votes, key=lambda name: (votes[name], name != "hdf5"), default=guess)
