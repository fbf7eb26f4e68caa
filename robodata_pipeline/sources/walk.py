"""Finds a source's files, in the order that a person would count them."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeVar

from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import RobodataError

HDF5_SUFFIXES = (".h5", ".hdf5")
VIDEO_SUFFIXES = (".mp4", ".mkv", ".avi", ".mov", ".webm")
PICKLE_SUFFIXES = (".pkl", ".pickle", ".pt", ".pth")
TRAJECTORY_FILES = ("trajectory.h5", "traj.h5")

# More than one, so that a key which the first lacks makes that episode bad, not the settings.
_EPISODES_LOOKED_AT = 16
_MOST_FOLDERS_SEARCHED = 10_000

_Item = TypeVar("_Item")


def natural(text: str) -> tuple[list[str | int], str]:
    """Returns a key that sorts texts as a person would, with 2 before 10."""
    pieces = re.split(r"([0-9]{1,18})", text)
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], text


def walk(root: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """Walks a tree as `os.walk` does, and gives each folder as a prefix like "a/b/".

    Hidden names are passed over. Links are followed, but no folder is entered twice.
    """
    seen = set()

    def fail(error: OSError) -> None:
        raise error

    for folder, folders, files in os.walk(root, onerror=fail, followlinks=True):
        status = os.stat(folder)
        if (status.st_dev, status.st_ino) in seen:
            folders.clear()
            continue
        seen.add((status.st_dev, status.st_ino))
        folders[:] = _visible(folders)
        yield f"{folder}/"[len(str(root)) + 1 :], folders, _visible(files)


def files_under(root: Path) -> Iterator[str]:
    """Yields the relative paths of the files in a folder, at any depth."""
    return (folder + name for folder, _, names in walk(root) for name in names)


def first_files_under(root: Path) -> Iterator[str]:
    """Yields the relative paths of the files under a folder, up to a limit on folders searched.

    That is enough to detect a dataset's format.
    """
    folders = islice(walk(root), _MOST_FOLDERS_SEARCHED)
    return (folder + name for folder, _, names in folders for name in names)


def is_hdf5(file: str) -> bool:
    return file.lower().endswith(HDF5_SUFFIXES)


def _visible(names: list[str]) -> list[str]:
    return sorted((name for name in names if not name.startswith(".")), key=natural)


def spread(episodes: Sequence[_Item]) -> Sequence[_Item]:
    """Picks a few evenly spaced episodes, which are inspected to learn what a dataset holds."""
    return episodes[:: max(len(episodes) // _EPISODES_LOOKED_AT, 1)]


def number_in(name: str) -> int | None:
    """Returns the number that a name ends in, if it ends in one."""
    ending = re.search(r"[0-9]{1,18}$", name)
    return int(ending[0]) if ending else None


def check_episode_count(count: int) -> None:
    if count > limits.EPISODES:
        raise RobodataError(f"it has over {limits.EPISODES:,} episodes, the limit. Split it.")
