"""Finds a DROID demo's recordings, and tells which camera each is from."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from robodata_pipeline.core.cameras import CameraTrack, Frame, Videos
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.sources.hdf5.files import find, numbers, open_hdf5
from robodata_pipeline.sources.tracks import ByRow, Frames, InOneFile

# Each camera, with its name in a demo's metadata.
CAMERAS = {"varied_camera_1": "ext1", "hand_camera": "wrist", "varied_camera_2": "ext2"}

_STEREO = "-stereo.mp4"
_FRAME = re.compile(r"(?!\.).*?([0-9]{1,18})\.(jpe?g|png)", re.IGNORECASE)


@dataclass(frozen=True)
class Demo:
    """The folder of one DROID episode, with its trajectory file and its metadata."""

    prefix: str  # its path, like "a/b/"
    trajectory: str
    metadata: Mapping[str, Any]


@dataclass(frozen=True)
class Video(InOneFile):
    """Reads all the frames of one DROID camera's video."""

    stereo: bool  # left and right side by side, of which the left is taken

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        for time, frame in videos.frames(root / self.file, 0.0, None):
            if self.stereo:
                yield time, frame.to_ndarray(format="rgb24", threads=1)[:, : frame.width // 2]
            else:
                yield time, frame


def find_tracks(root: Path, demo: Demo, misnamed: list[str]) -> dict[str, CameraTrack]:
    """Finds each camera's images or video in a DROID episode's folder, by camera name.

    An unknown camera is named after its image folder or its serial number. An episode whose
    metadata does not match its videos is added to `misnamed`.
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
        serial, video = serials[name], Video(f"{folder}/{name}", name.endswith(_STEREO))
        # The videos state a wrong frame rate, so frames pair with rows. The last may be missing.
        found.setdefault(keys.get(serial, serial), ByRow((video,), video.file, surplus=(0, -1)))
    return found


def _names_in(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []


def _cameras_by_serial(
    root: Path, demo: Demo, on_disk: set[str], misnamed: list[str]
) -> dict[str, str]:
    """Maps the serial numbers of a DROID demo's cameras to the cameras' keys.

    The demo's metadata is used, unless its trajectory file accounts for more of the serial numbers
    `on_disk`. A demo whose metadata is overruled is added to `misnamed`.
    """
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


def _recorded_serials(root: Path, demo: Demo) -> dict[str, str]:
    """Reads each DROID camera's serial number from `camera_type` in a demo's trajectory file."""
    with suppress(BadEpisode), open_hdf5(root / demo.trajectory) as file:
        if not isinstance(types := find(file, "observation/camera_type"), h5py.Group):
            return {}
        on_arm = [serial for serial in sorted(types) if not numbers(types, serial).any()]
        off_arm = [serial for serial in sorted(types) if serial not in on_arm]
        varied = zip(("varied_camera_1", "varied_camera_2"), off_arm, strict=False)
        return dict([*varied, *(("hand_camera", serial) for serial in on_arm[:1])])
    return {}
