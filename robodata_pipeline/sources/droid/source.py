"""Describes DROID's demo folders, which may lie at any depth."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from robodata_pipeline.core.cameras import CameraTrack
from robodata_pipeline.core.columns import Tag
from robodata_pipeline.core.errors import BadEpisode, RobodataError, some_of
from robodata_pipeline.sources.arrays import as_text
from robodata_pipeline.sources.base import ScanRequest
from robodata_pipeline.sources.cameras import NO_FILES, Unfit
from robodata_pipeline.sources.description import (
    SUCCESS_TAG,
    Description,
    FoundImages,
    ListedEpisode,
    Selection,
)
from robodata_pipeline.sources.droid.cameras import CAMERAS, Demo, find_tracks
from robodata_pipeline.sources.hdf5.contents import Spot, look_at
from robodata_pipeline.sources.hdf5.files import open_hdf5
from robodata_pipeline.sources.hdf5.places import Seat, places_near
from robodata_pipeline.sources.hdf5.readers import GroupRows, WantedKeys
from robodata_pipeline.sources.hdf5.tags import is_short_tag, read_success
from robodata_pipeline.sources.image_arrays import Levels
from robodata_pipeline.sources.metadata import read_json, reading
from robodata_pipeline.sources.walk import TRAJECTORY_FILES, natural, walk

_FPS = 15.0  # the platform's control rate
_STATE = "observation/robot_state/joint_positions", "observation/robot_state/gripper_position"
_ACTION = "action/joint_velocity", "action/gripper_position"
_SKIP = "observation/timestamp/skip_action"
_UNKNOWN = Unfit("is none of DROID's three cameras", can_be_chosen=True)
_INSIDE = Unfit("lies inside the trajectory, and only recordings/ is read")
_PROMPT_FOLDER = re.compile(r"\d{4}-?\d\d-?\d\d_(.*[^\W\d_].*)")


class DroidFolder(Description):
    """The episodes, columns and cameras found in a folder of DROID demos.

    Each episode's `place` field holds a `Demo`, which says where its files are.
    """

    usual_state, usual_action, bookkeeping = (_STATE,), (_ACTION,), (_SKIP,)
    clock, texts_vary = "observation/timestamp/control/step_start", True

    def __init__(self, request: ScanRequest) -> None:
        root = self.root = request.path
        if not (demos := list(_find_demos(root))):
            raise RobodataError(f"{root} holds no trajectory.h5 at any depth. Check the path.")
        spots = [Spot(demo.trajectory) for demo in demos]
        contents = look_at(root, spots, request.wants_images, (_SKIP, *_STATE))
        self.columns, self.unreadable_columns = contents.columns(), contents.unreadable_columns()
        self._singles = tuple(contents.singles)
        annotations = _annotations(root)
        self.episodes = [
            ListedEpisode(
                name=demo.prefix.rstrip("/") or ".",
                place=demo,
                fps=_FPS,
                tags=_tags(root, demo, request.wants_success),
                instruction=_folder_prompt(root, demo)
                or annotations.get(str(demo.metadata.get("uuid")), ""),
                stem=demo.prefix.rstrip("/") or root.name,
            )
            for demo in demos
        ]
        self._misnamed: list[str] = []
        if not request.wants_images:
            return
        self._tracks = {demo.prefix: find_tracks(root, demo, self._misnamed) for demo in demos}
        recorded = {key for tracks in self._tracks.values() for key in tracks}
        others = sorted(recorded - CAMERAS.keys())
        if others and request.judges_images and recorded.isdisjoint(CAMERAS):
            raise RobodataError(
                f"it has recordings of {some_of(others)}, but neither the metadata nor "
                "`camera_type` says which of DROID's cameras they are. Put them in order with "
                "`cameras`."
            )
        unfit = {key: None if key in recorded else NO_FILES for key in CAMERAS}
        unfit |= dict.fromkeys(others, _UNKNOWN) | dict.fromkeys(contents.cameras(), _INSIDE)
        self.images = {key: FoundImages(why) for key, why in unfit.items()}

    def reader(self, episode: ListedEpisode, selection: Selection) -> tuple[GroupRows, int]:
        keys, vectors = selection.columns, selection.action + selection.state
        texts = tuple(key for key in keys if self.columns[key].is_text)
        wanted = WantedKeys(keys, texts, vectors, self._singles, skip=_SKIP)
        return GroupRows.of(episode.place.trajectory, [("", Seat())], wanted), 0

    def track(self, episode: ListedEpisode, key: str, levels: Levels | None) -> CameraTrack:
        prefix = episode.place.prefix
        if key not in self._tracks[prefix]:
            raise BadEpisode(f"{prefix}recordings has no frames or video of {key}")
        return self._tracks[prefix][key]

    def warnings(self, selection: Selection) -> list[str]:
        if not self._misnamed:
            return []
        return [
            f"the serial numbers in the metadata of {some_of(self._misnamed, 3)} are not those of "
            "the videos, so the cameras are told by the trajectory's `camera_type`"
        ]


def _tags(root: Path, demo: Demo, wants_success: bool) -> dict[str, Tag]:
    """Returns a DROID demo's tags: the single values in its metadata, and its success flag."""
    tags = {name: tag for name, tag in demo.metadata.items() if name and is_short_tag(tag)}
    # The metadata spares opening the trajectory, which says the same.
    if not isinstance(tags.get(SUCCESS_TAG), bool):
        tags.pop(SUCCESS_TAG, None)
        if wants_success:
            with suppress(BadEpisode), open_hdf5(root / demo.trajectory) as file:
                if (success := read_success(places_near(file, {}), Seat())) is not None:
                    tags[SUCCESS_TAG] = success
    return tags


def _find_demos(root: Path) -> Iterator[Demo]:
    for prefix, folders, files in walk(root):
        trajectories = [name for name in TRAJECTORY_FILES if name in files]
        # Recordings that lost their trajectory are a bad episode, not just any folder.
        if trajectories or any(
            (root / prefix / "recordings" / n).is_dir()
            for n in ("frames", "MP4")
            if "recordings" in folders
        ):
            folders.clear()
            metadata: Mapping[str, Any] = {}
            for name in files:
                if name.startswith("metadata_") and name.endswith(".json"):
                    with suppress(ValueError, TypeError):  # the trajectory says the same
                        metadata = dict(read_json(root / prefix / name))
            yield Demo(prefix, prefix + (trajectories or TRAJECTORY_FILES)[0], metadata)


def _folder_prompt(root: Path, demo: Demo) -> str:
    """Makes an instruction from a DROID demo's parent folder, like 2025-03-14_pick_up_the_cube."""
    for folder in (root / demo.prefix).parents[: max(demo.prefix.count("/"), 1)]:
        if match := _PROMPT_FOLDER.fullmatch(folder.name):
            return os.fsencode(match[1]).decode(errors="replace").replace("_", " ")
    return ""


def _annotations(root: Path) -> dict[str, str]:
    """Reads the instructions that DROID released apart from its recordings, by uuid."""
    said = {}
    for path in sorted(root.glob("aggregated-annotations*.json"), key=lambda p: natural(p.name)):
        with reading(path.name):
            for uuid, entry in read_json(path).items():
                said[uuid] = as_text(entry.get("language_instruction1") or "")
    return said
