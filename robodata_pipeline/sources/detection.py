"""Tells a source's format from its files, and finds the datasets in a folder of several."""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from robodata_pipeline.config.registries import FORMATS
from robodata_pipeline.core.errors import RobodataError, counted, some_of
from robodata_pipeline.sources.walk import (
    HDF5_SUFFIXES,
    PICKLE_SUFFIXES,
    first_files_under,
    is_hdf5,
)

_MOST_LEVELS, _FOLDERS_OF_A_LEVEL = 4, 1000  # that are searched for datasets

_HOW_TO_WRITE_A_READER = """\
Check the path, or save a reader like this as reader.py, beside datasets.yaml:

    def read(path):
        recording = ...  # open one recording here
        return {
            "state": recording["joints"],  # a row for each step
            "action": recording["commands"],
            "frames": {"top": recording["images"]},  # RGB arrays, or a video's path
            "instruction": "pick up the cube",
        }

Then give the dataset's entry these lines beside its `path` (docs/extending.md has the rest):

    format: reader.py:read
    recordings: PATTERN"""


def file_suffixes() -> tuple[str, ...]:
    """Returns the file suffixes of the formats in which one file can be a whole dataset."""
    return *HDF5_SUFFIXES, *(suffix for format in FORMATS.values() for suffix in format.suffixes)


def detect_format(path: Path) -> str:
    """Returns the name of the recording format that a folder or file is in, or raises."""
    for name, candidate in FORMATS.items():
        if candidate.recognises(path):
            return name
    if path.is_file() or any(map(is_hdf5, first_files_under(path))):
        from robodata_pipeline.sources.hdf5.source import tell_format

        return tell_format(path)
    children = sorted(child for child in path.iterdir() if not child.name.startswith("."))
    if not children:
        raise RobodataError(f"{path} is empty. Give the folder that holds the dataset's files.")
    raise RobodataError(_why_no_format_fits(path, children))


def _why_no_format_fits(path: Path, children: Sequence[Path]) -> str:
    """Builds the error message for a folder that is in no known dataset format.

    The message says which files the folder holds, and what to try instead.
    """
    files_by_kind = defaultdict(list)
    for file in first_files_under(path):
        files_by_kind[Path(file).suffix.lower() or "other"].append(file)
    kinds = sorted(files_by_kind.items(), key=lambda kind: -len(kind[1]))
    held = [f"{counted(len(files), f'{kind} file')} ({some_of(files, 1)})" for kind, files in kinds]
    found = f"{path} holds no dataset of a known format. It has {some_of(held, 5) or 'no files'}."

    if of_datasets := pattern_of_datasets(path):
        return f"{found} For all the datasets in it, give the path '{of_datasets}'."
    # Only a format's marks show that a neighbour is a dataset: loose tables lie everywhere.
    marked = [format for format in FORMATS.values() if format.marks]
    nearby = [
        folder
        for folder in (path.parent, *children[:1000])
        if folder.is_dir() and any(format.recognises(folder) for format in marked)
    ]
    if nearby:
        return f"{found} There is one in: {some_of(nearby, 3)}."
    if files_by_kind.keys() & PICKLE_SUFFIXES:
        found += " Pickles are never loaded for you, since loading one can run any code."
    commonest = Path(kinds[0][1][0] if kinds else "*")
    pattern = "*/" * (len(commonest.parts) - 1) + f"*{commonest.suffix}"
    return f"{found}\n{_HOW_TO_WRITE_A_READER.replace('PATTERN', json.dumps(pattern))}"


def pattern_of_datasets(path: Path) -> Path | None:
    """Returns a pattern like `sessions/*/*` for the datasets under a folder, if it holds several.

    Only formats in which a dataset is a whole folder count. A tree of nothing but HDF5 files, bags
    or tables is one source already.
    """
    formats = [FORMATS[name] for name in ("lerobot", "shard_builder", "zarr", "rlds")]
    for depth in range(_MOST_LEVELS + 1):
        folders = islice(path.glob("[!.]*/" * depth), _FOLDERS_OF_A_LEVEL) if depth else [path]
        if any(format.recognises(folder) for folder in folders for format in formats):
            return path.joinpath(*["*"] * depth) if depth else None
    return None
