"""Finds demo folders at any depth, and lists them as episodes."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robodata_pipeline.config import DatasetConfig
from robodata_pipeline.episode import Camera, Episode, Footage, Source
from robodata_pipeline.errors import BadEpisode, RobodataError
from robodata_pipeline.sources.arrays import as_text
from robodata_pipeline.sources.cameras import absent_warning, check_known, no_files_error
from robodata_pipeline.sources.droid.footage import Frames, Video
from robodata_pipeline.sources.hdf5.contents import look_at
from robodata_pipeline.sources.hdf5.files import find, numbers, open_hdf5
from robodata_pipeline.sources.hdf5.readers import Hdf5Table
from robodata_pipeline.sources.keys import choose_vectors
from robodata_pipeline.sources.metadata import read_json, reading
from robodata_pipeline.sources.walk import TRAJECTORY_FILES, natural, walk

# Each camera, with its name in a demo's metadata.
CAMERAS = {"varied_camera_1": "ext1", "hand_camera": "wrist", "varied_camera_2": "ext2"}

_STATE = "observation/robot_state/joint_positions", "observation/robot_state/gripper_position"
_ACTION = "action/joint_velocity", "action/gripper_position"
_SKIP = "observation/timestamp/skip_action"
_FRAME = re.compile(r"(?!\.).*?([0-9]{1,18})\.(jpe?g|png)", re.IGNORECASE)
_PROMPT_FOLDER = re.compile(r"\d{4}-?\d\d-?\d\d_(.*[^\W\d_].*)")


@dataclass(frozen=True)
class _Demo:
    prefix: str  # its folder, like "a/b/"
    trajectory: str
    metadata: Mapping[str, Any]


def open_source(config: DatasetConfig) -> Source:
    root, demos = config.path, list(_find_demos(config.path))
    if not demos:
        raise RobodataError(f"{root} holds no trajectory.h5 at any depth. Check the path.")
    contents = look_at(root, [(demo.trajectory, "") for demo in demos])
    state, action = choose_vectors(config, contents.numeric, [_STATE], [_ACTION])
    check_known(config.cameras or (), list(CAMERAS))
    wanted = list(CAMERAS if config.cameras is None else config.cameras)
    found = [_footage(root, demo, wanted) for demo in demos]
    absent = [key for key in wanted if not any(key in footage for footage in found)]
    if absent and (config.cameras or absent == wanted):
        raise no_files_error(absent)
    cameras, annotations = [key for key in wanted if key not in absent], _annotations(root)

    episodes = []
    for number, (demo, footage) in enumerate(zip(demos, found, strict=True)):
        lacking = ", ".join(key for key in cameras if key not in footage)
        said = _folder_prompt(root, demo) or annotations.get(str(demo.metadata.get("uuid")))
        episodes.append(
            Episode(
                number=number,
                identity=demo.prefix.rstrip("/") or ".",
                table=Hdf5Table(
                    demo.trajectory, "", state.keys, action.keys, "current_task", skip=_SKIP
                ),
                part=0,
                footage=tuple(footage.get(key) for key in cameras),
                tasks={0: said} if said else {},
                fault=f"{demo.prefix}recordings has no frames or video of {lacking}"
                if lacking
                else None,
                stem=demo.prefix.rstrip("/") or root.name,
            )
        )
    warnings = tuple(map(absent_warning, absent))
    return Source("droid", root, episodes, state, action, tuple(map(Camera, cameras)), {}, warnings)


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


def _footage(root: Path, demo: _Demo, cameras: list[str]) -> dict[str, Footage]:
    found: dict[str, Footage] = {}
    for key in cameras:
        folder = f"{demo.prefix}recordings/frames/{key}"
        matches = filter(None, map(_FRAME.fullmatch, _names_in(root / folder)))
        if frames := sorted((int(match[1]), f"{folder}/{match[0]}") for match in matches):
            found[key] = Frames(folder, tuple(f for _, f in frames), tuple(n for n, _ in frames))

    folder = f"{demo.prefix}recordings/MP4"
    videos = set(_names_in(root / folder)) if len(found) < len(cameras) else set()
    serials = _serials(root, demo) if videos else {}
    for key in cameras:
        for name in (f"{serials.get(key)}.mp4", f"{key}.mp4", f"{serials.get(key)}-stereo.mp4"):
            if name in videos:
                found.setdefault(key, Video(f"{folder}/{name}", name.endswith("-stereo.mp4")))
    return found


def _names_in(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []


def _serials(root: Path, demo: _Demo) -> dict[str, str]:
    serials = {key: demo.metadata.get(f"{role}_cam_serial") for key, role in CAMERAS.items()}
    if all(serials.values()):
        return {key: str(serial) for key, serial in serials.items()}
    with suppress(BadEpisode), open_hdf5(root / demo.trajectory) as file:
        types = find(file, "observation/camera_type") or {}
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
