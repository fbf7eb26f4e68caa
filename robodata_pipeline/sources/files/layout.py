"""Groups a folder's files into recordings, by their names alone."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import basename, dirname, splitext

from robodata_pipeline.sources.labels import INSTRUCTIONS, TASKS
from robodata_pipeline.sources.walk import (
    PICKLE_SUFFIXES,
    VIDEO_SUFFIXES,
    first_files_under,
    is_hdf5,
    natural,
)

JSON = (".json", ".jsonl", ".ndjson")
TABLES = (".npz", ".npy", ".csv", ".tsv", ".parquet", *JSON)
_IMAGES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")

# The usual names of the state and of the action, the likeliest first.
STATES = (
    *("state", "states", "robot_state", "proprio", "qpos", "joint_positions", "joint_pos"),
    *("joints", "joint", "obs", "observation", "observations"),
)
ACTIONS = ("action", "actions")

_PART = "|".join((*STATES, *ACTIONS, "rewards?", "timestamps?", "images?", "rgb", "depth"))
# What names a part of a recording, in states/7.npy, states_7.npy and 7_states.npy.
_PART_IN_PATH = re.compile(
    rf"(?i)(?<![^/])({_PART})(?:/|[-_](?=[0-9]|ep))|(?<=[0-9])[-_.]({_PART})$"
)
_FILLS_A_FOLDER = re.compile(rf"(?i){_PART}|data|steps|traj|trajectory|episode")
# The number may go on as a date and a time, as in demo_2025-03-14_10-30.
_EPISODE = re.compile(
    r"(?i)(?<![a-z])(episode|ep|demo|traj|trajectory|rollout)[-_ ]?[0-9]+([-_T][0-9]+)*"
    r"(?![0-9a-z])"
)
_STRAY = re.compile(
    r"(?i)(.*[-_.])?(readme|licen[cs]e|config|params|info|meta|metadata|stats|statistics|norm"
    r"|normalizer|mean|std|summary|index|manifest|splits?|labels|tasks|calibration|intrinsics)"
)
_OF_OTHER_FORMATS = re.compile(r"(^|/)(meta/(info\.json|episode_ends/)|frames-part)|\.tfrecord")


@dataclass
class Recording:
    """The data files, videos and images of one episode, or of several stored end to end.

    Each file is labelled by the rest of its path after the recording's name: in the recording
    "ep3", ep3/cam_front.mp4 is "cam_front", and ep3.npz has an empty label.
    """

    name: str
    tables: dict[str, str] = field(default_factory=dict)  # each file's label
    videos: dict[str, str] = field(default_factory=dict)  # by camera, its file
    images: dict[str, list[tuple[int, str]]] = field(default_factory=dict)  # numbers and files

    def add(self, file: str, label: str) -> bool:
        """Adds a table, video or image to an episode's files. Returns False if it is unusable."""
        suffix, name = suffix_of(file), basename(label)
        numbers = list(re.finditer("[0-9]{1,18}", name))
        if suffix in VIDEO_SUFFIXES:
            return self.videos.setdefault(label or "video", file) == file
        if suffix in _IMAGES and numbers:
            number = max(reversed(numbers), key=lambda found: len(found[0]))
            rest = _trimmed(name[: number.start()].rstrip("-_. ") + name[number.end() :])
            camera = _trimmed(f"{dirname(label)}/{rest}") or "images"
            self.images.setdefault(camera, []).append((int(number[0]), file))
            return True
        is_one_step = re.search("/([0-9]+|.*[0-9]{3})$", label)  # like depth/0001.npy
        is_instruction = suffix == ".txt" and name in (*INSTRUCTIONS, *TASKS)
        if (suffix in TABLES and not is_one_step) or is_instruction:
            self.tables[file] = label
            return True
        return False


def suffix_of(file: str) -> str:
    return splitext(file)[1].lower()


def is_named_like_an_episode(path: str) -> bool:
    """Returns whether a path's last part is like episode_7, demo7 or 007."""
    name = basename(path)
    return bool(_EPISODE.search(name)) or name[:1].isdigit()


def holds_recordings(root: Path) -> bool:
    """Tells whether a folder holds NumPy, CSV, parquet or JSON files, and no other format's."""
    files = list(first_files_under(root))
    if any(is_hdf5(file) or _OF_OTHER_FORMATS.search(file) for file in files):
        return False
    # JSON files lie everywhere, so only their names can make them recordings.
    return any(
        suffix_of(file) not in JSON
        or re.search("[0-9]", file)
        or _FILLS_A_FOLDER.fullmatch(basename(splitext(file)[0]))
        for file in _leading_tables(files)
    )


def find_recordings(files: Sequence[str]) -> tuple[list[Recording], list[str]]:
    """Groups a folder's files into recordings by name, and returns the data files left over."""
    stems = {file: splitext(file)[0] for file in _leading_tables(files)}
    folders = _recording_folders(stems.values())
    places = {file: _place_of(stem, folders) for file, stem in stems.items()}
    names = sorted({name for name, _ in places.values()}, key=natural)
    recordings = {name: Recording(name or ".") for name in names}
    counts = Counter(map(basename, names))
    by_last_part = {basename(name): name for name in names if counts[basename(name)] == 1}

    unused = []
    for file in files:
        stem, suffix = splitext(file)
        place = places.get(file) or next(_owners(file, recordings, by_last_part), None)
        if place and recordings[place[0]].add(file, _trimmed(place[1])):
            continue
        is_data = suffix.lower() in (*TABLES, *VIDEO_SUFFIXES, *_IMAGES, *PICKLE_SUFFIXES)
        if is_data and not _is_stray(stem):
            unused.append(file)
    return list(recordings.values()), unused


def _is_stray(stem: str) -> bool:
    return bool(_STRAY.fullmatch(basename(stem)))


def _leading_tables(files: Sequence[str]) -> list[str]:
    """Picks the data files from whose names a folder's recordings are derived, such as ep3.npz.

    The remaining files, such as videos and JSON notes, are later attached to those recordings.
    """
    tables = [file for file in files if suffix_of(file) in TABLES]
    tables = [file for file in tables if not _is_stray(splitext(file)[0])]
    numbered = [file for file in tables if _EPISODE.search(file)]
    if 2 * len(numbered) > len(tables):
        tables = numbered
    return [file for file in tables if suffix_of(file) not in JSON] or tables


def _recording_folders(stems: Collection[str]) -> set[str]:
    """Finds the folders whose data files together make up one recording, such as episode_3/.

    `stems` are the paths of all data files, without their suffixes.
    """
    folders, collections = set(), set()
    for stem in stems:
        folder, name = dirname(stem), basename(stem)
        is_numbered = re.search("[0-9]", basename(folder)) and not re.search("[0-9]", name)
        if is_numbered or _FILLS_A_FOLDER.fullmatch(name):
            folders.add(folder)
        for path in (*_folders_above(stem)[1:], stem):
            if _EPISODE.search(basename(path)):
                collections.update(_folders_above(path))
                folders.update({path} - {stem})
            elif is_named_like_an_episode(path):
                collections.add(dirname(path))
    return folders - collections


def _folders_above(path: str) -> list[str]:
    """Lists the folders that lead to a path, as "", "a" and "a/b" for "a/b/c"."""
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(len(parts))]


def _place_of(stem: str, folders: Collection[str]) -> tuple[str, str]:
    """Splits a data file's path into its recording's name and the rest, which labels the file."""
    for folder in _folders_above(stem):
        if folder in folders:
            return folder, stem[len(folder) :]
    if part := _PART_IN_PATH.search(stem):
        return stem[: part.start()] + stem[part.end() :], part[1] or part[2]
    if episode := _EPISODE.search(stem, stem.rfind("/") + 1):
        return stem[: episode.end()], stem[episode.end() :]
    return stem, ""


def _owners(
    file: str, names: Collection[str], by_last_part: dict[str, str]
) -> Iterator[tuple[str, str]]:
    """Yields the names of the recordings that a file's path may belong to, the likeliest first.

    Each comes with the rest of the path, which may name a camera, as in ep3/cam_front.mp4.
    """
    stem, suffix = splitext(file)
    ends = [found.start() for found in re.finditer("[-_./ ]|$", stem)][::-1]
    yield from ((stem[:end], stem[end:]) for end in ends if stem[:end] in names)
    for end in ends:  # as in videos/front/ep3.mp4 beside data/ep3.npz
        folder, last = dirname(stem[:end]), basename(stem[:end])
        if last in by_last_part:
            yield by_last_part[last], folder + stem[end:]
    is_stray_table = _is_stray(stem) and suffix not in JSON
    if len(names) == 1 and not is_stray_table and not _EPISODE.search(stem):
        yield next(iter(names)), stem


def _trimmed(label: str) -> str:
    return label.strip("-_./ ")
