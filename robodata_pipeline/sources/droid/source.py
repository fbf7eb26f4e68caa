"""Finds demo folders at any depth, and lists them as episodes."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.errors import BadEpisode, RobodataError, some_of
from robodata_pipeline.core.source import FAILED, CameraTrack, EpisodeRef, SourceIndex
from robodata_pipeline.sources.arrays import as_text
from robodata_pipeline.sources.cameras import NO_FILES, Unfit, choose_cameras
from robodata_pipeline.sources.droid.tracks import Video
from robodata_pipeline.sources.hdf5.contents import Spot, look_at
from robodata_pipeline.sources.hdf5.files import find, numbers, open_hdf5
from robodata_pipeline.sources.hdf5.places import Seat
from robodata_pipeline.sources.hdf5.readers import Hdf5Steps
from robodata_pipeline.sources.hdf5.success import has_failed
from robodata_pipeline.sources.keys import choose_vectors
from robodata_pipeline.sources.metadata import read_json, reading
from robodata_pipeline.sources.tracks import Frames
from robodata_pipeline.sources.walk import TRAJECTORY_FILES, natural, walk

# Each camera, with its name in a demo's metadata.
CAMERAS = {"varied_camera_1": "ext1", "hand_camera": "wrist", "varied_camera_2": "ext2"}

_FPS = 15.0  # the platform's control rate
_STATE = "observation/robot_state/joint_positions", "observation/robot_state/gripper_position"
_ACTION = "action/joint_velocity", "action/gripper_position"
_SKIP = "observation/timestamp/skip_action"
_CLOCK = "observation/timestamp/control/step_start"
_STEREO = "-stereo.mp4"
_UNKNOWN = Unfit("is none of DROID's three cameras", can_be_chosen=True)
_INSIDE = Unfit("lies inside the trajectory, and only recordings/ is read")
_FRAME = re.compile(r"(?!\.).*?([0-9]{1,18})\.(jpe?g|png)", re.IGNORECASE)
_PROMPT_FOLDER = re.compile(r"\d{4}-?\d\d-?\d\d_(.*[^\W\d_].*)")


@dataclass(frozen=True)
class _Demo:
    prefix: str  # its folder, like "a/b/"
    trajectory: str
    metadata: Mapping[str, Any]


def open_source(config: DatasetConfig) -> SourceIndex:
    root, demos = config.path, list(_find_demos(config.path))
    if not demos:
        raise RobodataError(f"{root} holds no trajectory.h5 at any depth. Check the path.")
    contents = look_at(root, [Spot(demo.trajectory) for demo in demos], config.cameras != ())
    state, action = choose_vectors(config, contents.numeric, [_STATE], [_ACTION])
    misnamed: list[str] = []
    found = [_track(root, demo, misnamed) if config.cameras != () else {} for demo in demos]
    images = {key: None if any(key in track for track in found) else NO_FILES for key in CAMERAS}
    others = sorted({key for track in found for key in track} - set(CAMERAS))
    if others and config.cameras is None and all(images.values()):
        raise RobodataError(
            f"it has recordings of {some_of(others)}, but neither the metadata nor `camera_type` "
            "says which of DROID's cameras they are. Put them in order with `cameras`."
        )
    inside = contents.cameras(state.keys, action.keys)
    images |= dict.fromkeys(others, _UNKNOWN) | dict.fromkeys(inside, _INSIDE)
    choice = choose_cameras(config.cameras, images if config.cameras != () else {})
    cameras, annotations = choice.keys, _annotations(root)
    warnings = [*choice.warnings]
    if misnamed:
        warnings.append(
            f"the serial numbers in the metadata of {some_of(misnamed, 3)} are not those of the "
            "videos, so the cameras are told by the trajectory's `camera_type`"
        )

    episodes = []
    for number, (demo, track) in enumerate(zip(demos, found, strict=True)):
        lacking = ", ".join(key for key in cameras if key not in track)
        fault = f"{demo.prefix}recordings has no frames or video of {lacking}" if lacking else None
        if config.episodes.failed != "keep" and _has_failed(root, demo):
            fault = FAILED
        said = _folder_prompt(root, demo) or annotations.get(str(demo.metadata.get("uuid")))
        episodes.append(
            EpisodeRef(
                number=number,
                name=demo.prefix.rstrip("/") or ".",
                step_reader=Hdf5Steps(
                    demo.trajectory, "", state.keys, action.keys, skip=_SKIP, clock=_CLOCK
                ),
                part=0,
                tracks=tuple(track.get(key) for key in cameras),
                tasks={},
                fault=fault,
                stem=demo.prefix.rstrip("/") or root.name,
                instruction=said or "",
                fps=_FPS,
            )
        )
    return SourceIndex(
        format="droid",
        root=root,
        episodes=episodes,
        state=state,
        action=action,
        cameras=choice.cameras,
        tasks={},
        warnings=tuple(warnings),
        left_out=choice.left_out,
        left_out_columns=dict.fromkeys(
            [key for key in contents.columns() if key != _SKIP], "is not read"
        ),
        numbers_shift=True,
    )


def _has_failed(root: Path, demo: _Demo) -> bool:
    """The metadata spares opening the trajectory, which says the same."""
    if isinstance(success := demo.metadata.get("success"), bool):
        return not success
    with suppress(BadEpisode), open_hdf5(root / demo.trajectory) as file:
        return has_failed(file, Seat())
    return False


def _find_demos(root: Path) -> Iterator[_Demo]:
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
            yield _Demo(prefix, prefix + (trajectories or TRAJECTORY_FILES)[0], metadata)


def _track(root: Path, demo: _Demo, misnamed: list[str]) -> dict[str, CameraTrack]:
    """By camera. One that is not among CAMERAS goes by the name of its folder or its video.

    A demo whose metadata does not fit its videos is added to `misnamed`.
    """
    found: dict[str, CameraTrack] = {}
    for key in _names_in(root / demo.prefix / "recordings/frames"):
        folder = f"{demo.prefix}recordings/frames/{key}"
        matches = filter(None, map(_FRAME.fullmatch, _names_in(root / folder)))
        if frames := sorted((int(match[1]), f"{folder}/{match[0]}") for match in matches):
            counted, files = zip(*frames, strict=True)
            found[key] = Frames(folder, files, counted).track()

    folder = f"{demo.prefix}recordings/MP4"
    names = [] if set(found) >= set(CAMERAS) else _names_in(root / folder)
    videos = [name for name in names if name.endswith(".mp4") and not name.startswith(".")]
    serials = {name: name.removesuffix(_STEREO).removesuffix(".mp4") for name in videos}
    keys = _cameras_by_serial(root, demo, set(serials.values()), misnamed) if videos else {}
    for name in sorted(videos, key=lambda name: name.endswith(_STEREO)):
        serial = serials[name]
        found.setdefault(
            keys.get(serial, serial), Video(f"{folder}/{name}", name.endswith(_STEREO))
        )
    return found


def _names_in(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []


def _cameras_by_serial(
    root: Path, demo: _Demo, on_disk: set[str], misnamed: list[str]
) -> dict[str, str]:
    """By the metadata, unless the trajectory accounts for more of the videos."""
    serials = {key: demo.metadata.get(f"{role}_cam_serial") for key, role in CAMERAS.items()}
    stated = {str(serial): key for key, serial in serials.items()} if all(serials.values()) else {}
    if on_disk <= stated.keys() or len(on_disk & stated.keys()) == len(CAMERAS):
        return stated
    recorded = {serial: key for key, serial in _recorded_serials(root, demo).items()}
    if len(on_disk & recorded.keys()) <= len(on_disk & stated.keys()):
        return stated
    if stated:
        misnamed.append(demo.prefix.rstrip("/") or ".")
    return recorded


def _recorded_serials(root: Path, demo: _Demo) -> dict[str, str]:
    with suppress(BadEpisode), open_hdf5(root / demo.trajectory) as file:
        if not isinstance(types := find(file, "observation/camera_type"), h5py.Group):
            return {}
        on_arm = [serial for serial in sorted(types) if not numbers(types, serial).any()]
        off_arm = [serial for serial in sorted(types) if serial not in on_arm]
        varied = zip(("varied_camera_1", "varied_camera_2"), off_arm, strict=False)
        return dict([*varied, *(("hand_camera", serial) for serial in on_arm[:1])])
    return {}


def _folder_prompt(root: Path, demo: _Demo) -> str:
    """From the nearest folder above it that is named like 2025-03-14_pick_up_the_cube."""
    for folder in (root / demo.prefix).parents[: max(demo.prefix.count("/"), 1)]:
        if match := _PROMPT_FOLDER.fullmatch(folder.name):
            return os.fsencode(match[1]).decode(errors="replace").replace("_", " ")
    return ""


def _annotations(root: Path) -> dict[str, str]:
    """The instructions that DROID released apart from its recordings, by uuid."""
    said = {}
    for path in sorted(root.glob("aggregated-annotations*.json"), key=lambda p: natural(p.name)):
        with reading(path.name):
            for uuid, entry in read_json(path).items():
                said[uuid] = as_text(entry.get("language_instruction1") or "")
    return said
