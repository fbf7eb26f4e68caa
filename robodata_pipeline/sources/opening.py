"""Lists a dataset's source, or each of its several sources."""

import gc
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.functions import UserFunction
from robodata_pipeline.config.registries import FORMATS, USER_FORMAT
from robodata_pipeline.config.urls import REPOSITORY
from robodata_pipeline.core.errors import RobodataError, counted, did_you_mean, first_lines, some_of
from robodata_pipeline.core.source import SourceIndex
from robodata_pipeline.sources.base import CachedMap, ScanRequest, SourceFormat, uncached_map
from robodata_pipeline.sources.detection import detect_format, file_suffixes
from robodata_pipeline.sources.listings import ListingJob, cached_listings
from robodata_pipeline.sources.resolver.camera_settings import check_colours_known, with_settings
from robodata_pipeline.sources.resolver.members import (
    JOINING_OPTIONS,
    Member,
    collected_members,
    covers_source,
    indexed_members,
    is_collection,
)
from robodata_pipeline.sources.resolver.source import resolve
from robodata_pipeline.sources.resolver.success import find_outcomes
from robodata_pipeline.sources.walk import check_episode_count
from robodata_pipeline.storage.patterns import fixed_part

_MOST_FAULTS_SHOWN = 10
_EPISODES_WORTH_COLLECTING = 10_000


def open_source(config: DatasetConfig, cached_map: CachedMap = uncached_map) -> SourceIndex:
    """Lists a local dataset's episodes, columns and cameras. `fetch_source` takes URLs too."""
    assert not config.url
    if is_collection(config):
        source = _open_several(config, collected_members(config), cached_map)
    else:
        chosen, format = format_of(config)
        _check_options(config.format_options.keys(), [chosen])
        config = config.model_copy(update={"format": chosen})
        if index := config.format_options.get("index"):
            source = _open_several(config, indexed_members(config.path, index), cached_map)
        else:
            source = with_settings(_scan_and_resolve(format, config, cached_map), config)
            _check_has_cameras(source, config)
    check_episode_count(len(source.episodes))
    if len(source.episodes) > _EPISODES_WORTH_COLLECTING:
        gc.collect()  # a format's description has cycles, and as much memory as the index
    return source


def _scan_and_resolve(
    format: SourceFormat,
    config: DatasetConfig,
    cached_map: CachedMap,
    numbers: Sequence[int] | None = None,
) -> SourceIndex:
    """Lists one source's episodes, with the columns and cameras that datasets.yaml chooses.

    If `numbers` is given, only the episodes with those numbers are kept.
    """
    request = scan_request(config, cached_map)
    found = format.scan(request._replace(names_episodes=True) if numbers else request)
    outcomes = find_outcomes(found, cached_map if request.wants_success else None)
    wanted = set(numbers or ())
    episodes = [e for e in found.episodes if e.number in wanted] if numbers else found.episodes
    try:
        source = resolve(found, config, outcomes, episodes)
    except RobodataError as error:
        if not found.overview:
            raise
        widths = [max(map(len, column)) for column in zip(*found.overview, strict=True)]
        lines = [f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in found.overview]
        raise RobodataError("\n".join([str(error), "The source holds:", *lines])) from None
    if not (source.episodes or numbers):
        raise RobodataError(f"{config.path} lists no episodes. Is the download complete?")
    return source


def _open_several(
    config: DatasetConfig, members: Sequence[Member], cached_map: CachedMap
) -> SourceIndex:
    """Lists the episodes of each of a dataset's several sources, and merges them into one index."""
    from robodata_pipeline.sources.resolver.joining import join_sources  # imports pyarrow

    jobs = list(_listing_jobs(config, members))
    cached = [None] * len(jobs) if cached_map is uncached_map else cached_listings(jobs, cached_map)
    listed, faults = {}, {}
    for member, job, known in zip(members, jobs, cached, strict=True):
        try:
            if source := known or job.run():
                listed[member.name] = source
        except RobodataError as error:
            faults[member.name] = " ".join(str(error).split()) if member.numbers else str(error)
    if members[0].numbers:
        return join_sources(config, config.path, members, listed, faults, ())

    patterns = config.episodes.exclude
    excluded = {m.name for m in members if any(covers_source(item, m.name) for item in patterns)}
    if unusable := [name for name in faults if name not in excluded]:
        lines = [f"  {name}: {faults[name]}" for name in unusable]
        heading = f"{len(lines):,} of {counted(len(members), 'source')} cannot be used:"
        remedy = f"To leave one out, set `episodes: {{exclude: ['{unusable[0]}#*']}}`."
        raise RobodataError("\n".join([heading, *first_lines(lines, _MOST_FAULTS_SHOWN), remedy]))
    if len(excluded) == len(members):
        raise RobodataError("`episodes` leaves no episode. Select at least one.")
    formats = sorted({source.format for source in listed.values()})
    _check_options(config.format_options.keys() - JOINING_OPTIONS, formats)
    return join_sources(config, fixed_part(config.path), members, listed, faults, excluded)


def _listing_jobs(entry: DatasetConfig, members: Sequence[Member]) -> Iterator[ListingJob]:
    """Yields one job for each source in a datasets.yaml entry, to list its episodes."""
    # No listing depends on these, and they change often.
    selection = entry.episodes.model_copy(update={"include": None, "exclude": ()})
    entry = entry.model_copy(update={"episodes": selection, "where": None, "tags": None})
    for member in members:
        config = member.config_in(entry)
        settings = config.model_dump(mode="json"), config.reads_every_column, member.numbers
        run = partial(_list_member, member, config)
        yield ListingJob(run, member.path, settings, scan_request(config).function)


def _list_member(member: Member, config: DatasetConfig) -> SourceIndex | None:
    """Lists the episodes of one of the several sources that make up a dataset.

    Returns None for a dataset in an index file that has no meta/info.json to describe it.
    """
    if member.numbers and not (member.path / "meta/info.json").exists():
        if config.wants_images:
            raise RobodataError(
                f"missing {member.name}/meta/info.json, which says where its images are"
            )
        return None
    chosen, format = format_of(config)
    _check_options(member.settings.keys() & config.format_options.keys(), [chosen])
    # An entry's options may be meant for its sources in other formats.
    foreign = dict.fromkeys(config.format_options.keys() - type(format).model_fields.keys())
    config = config.model_copy(update={"format": chosen, **foreign})
    source = _scan_and_resolve(format, config, uncached_map, member.numbers)
    if any(camera.swap_red_blue is None for camera in source.cameras):
        check_colours_known(with_settings(source, config))
    return replace(source, shipped_stats=None, stats_by_key=None, reader_of=None)


def _check_options(options: Iterable[str], formats: Sequence[str | UserFunction]) -> None:
    """Raises if datasets.yaml sets a format option that none of the dataset's formats has."""
    classes = [FORMATS[name if name in FORMATS else USER_FORMAT] for name in map(str, formats)]
    for option in sorted(options):
        if not any(option in format.model_fields for format in classes):
            raise RobodataError(
                f"`{option}` does not apply to the format {some_of(formats)}. Take it out."
            )


def _check_has_cameras(source: SourceIndex, config: DatasetConfig) -> None:
    """Raises if `cameras` names a camera that a dataset's only source lacks."""
    keys = [camera.key for camera in source.cameras]
    for name in config.cameras if isinstance(config.cameras, dict) else ():
        if name not in keys:
            raise RobodataError(f"`cameras` names '{name}', which the source lacks. Take it out.")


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
    chosen = config.format or next(implied, None) or detect_format(config.path)
    name = chosen if isinstance(chosen, str) else USER_FORMAT
    if name not in FORMATS:
        raise RobodataError(FORMATS.unknown(name))
    return chosen, FORMATS[name].model_construct(**options)


def check_exists(config: DatasetConfig) -> None:
    path = config.path
    if config.url or is_collection(config):  # fetching or listing it will tell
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
