"""Tells a source's format from its files, and lists it."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.functions import UserFunction
from robodata_pipeline.config.registries import FORMATS, USER_FORMAT
from robodata_pipeline.config.urls import REPOSITORY
from robodata_pipeline.core.errors import RobodataError, counted, did_you_mean, some_of
from robodata_pipeline.core.source import SourceIndex
from robodata_pipeline.sources.base import CachedMap, ScanRequest, SourceFormat, uncached_map
from robodata_pipeline.sources.description import Pool
from robodata_pipeline.sources.resolver.camera_settings import with_settings
from robodata_pipeline.sources.resolver.pool import resolve_pool
from robodata_pipeline.sources.resolver.source import resolve
from robodata_pipeline.sources.resolver.success import find_outcomes
from robodata_pipeline.sources.walk import (
    HDF5_SUFFIXES,
    PICKLE_SUFFIXES,
    check_episode_count,
    first_files_under,
    is_hdf5,
)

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


def open_source(config: DatasetConfig, cached_map: CachedMap = uncached_map) -> SourceIndex:
    """Lists a local dataset's episodes, columns and cameras. `fetch_source` takes URLs too."""
    assert not config.url
    chosen, format = format_of(config)
    for option in sorted(config.format_options.keys() - type(format).model_fields.keys()):
        raise RobodataError(f"`{option}` does not apply to the format {chosen}. Take it out.")
    config = config.model_copy(update={"format": chosen})
    source = _scan_and_resolve(format, config, cached_map)
    if not source.episodes:
        raise RobodataError(f"{config.path} lists no episodes. Is the download complete?")
    check_episode_count(len(source.episodes))
    return with_settings(source, config)


def _scan_and_resolve(
    format: SourceFormat, config: DatasetConfig, cached_map: CachedMap
) -> SourceIndex:
    request = scan_request(config, cached_map)
    found = format.scan(request)
    reads_success = cached_map if request.wants_success else None
    if isinstance(found, Pool):
        return resolve_pool(found, config, reads_success)
    (outcomes,) = find_outcomes([found], reads_success)
    try:
        return resolve(found, config, outcomes, found.episodes)
    except RobodataError as error:
        if not found.overview:
            raise
        widths = [max(map(len, column)) for column in zip(*found.overview, strict=True)]
        lines = [f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in found.overview]
        raise RobodataError("\n".join([str(error), "The source holds:", *lines])) from None


def scan_request(config: DatasetConfig, cached_map: CachedMap = uncached_map) -> ScanRequest:
    """Picks out the few settings of a datasets.yaml entry that a format needs to list episodes."""
    included = config.episodes.include or ()
    return ScanRequest(
        path=config.path,
        format=str(config.format),
        cached_map=cached_map,
        wants_images=config.wants_images,
        judges_images=config.cameras is None or bool(config.depth),
        wants_success=config.episodes.failed != "keep" or config.reads_every_column,
        takes_some=bool(included),
        names_episodes=any("*" not in str(choice) for choice in included),
        state=config.state or (),
        action=config.action or (),
        drops_failed=config.episodes.failed != "keep",
        measures_all="groot" in config.stats_formats,
        fps=config.fps,
        function=config.format if isinstance(config.format, UserFunction) else None,
    )


def format_of(config: DatasetConfig) -> tuple[str | UserFunction, SourceFormat]:
    """Returns a dataset's format: its name in datasets.yaml, and its class with the options set."""
    check_exists(config)
    options = config.format_options
    implied = (name for name, format in FORMATS.items() if format.implied_by in options)
    chosen = config.format or next(implied, None) or _detect(config.path)
    name = chosen if isinstance(chosen, str) else USER_FORMAT
    if name not in FORMATS:
        raise RobodataError(FORMATS.unknown(name))
    return chosen, FORMATS[name].model_construct(**options)


def check_exists(config: DatasetConfig) -> None:
    path = config.path
    if config.url:  # fetching it will tell
        return
    if not path.exists():
        siblings = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = did_you_mean(path.name, siblings) or " Check the path."
        typed = str(path).removeprefix(f"{Path.cwd()}/")
        if re.fullmatch(REPOSITORY, typed, re.ASCII):
            hint += f" For the dataset on the Hugging Face Hub, give hf://datasets/{typed}"
        raise RobodataError(f"{path} does not exist.{hint}")
    may_be_file = isinstance(config.format, UserFunction) or path.name.lower().endswith(
        file_suffixes()
    )
    if not path.is_dir() and not may_be_file:
        raise RobodataError(f"{path} is a file. Give the dataset's folder.")


def file_suffixes() -> tuple[str, ...]:
    """Returns the file suffixes of the formats in which one file can be a whole dataset."""
    return *HDF5_SUFFIXES, *(suffix for format in FORMATS.values() for suffix in format.suffixes)


def _detect(path: Path) -> str:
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
    """Words the error for a folder of no known format: what it holds, and what to try instead."""
    files_by_kind = defaultdict(list)
    for file in first_files_under(path):
        files_by_kind[Path(file).suffix.lower() or "other"].append(file)
    kinds = sorted(files_by_kind.items(), key=lambda kind: -len(kind[1]))
    held = [f"{counted(len(files), f'{kind} file')} ({some_of(files, 1)})" for kind, files in kinds]
    found = f"{path} holds no dataset of a known format. It has {some_of(held, 5) or 'no files'}."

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
