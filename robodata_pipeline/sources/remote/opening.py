"""Lists a source wherever it lies, and fetches no more of it than the chosen episodes need.

A file that is not fetched yet is empty, which to a reader makes only that file's episodes bad. So
the source is listed, the files that the chosen episodes name are fetched, and it is listed again,
until they lack nothing. With a download budget, large files are read from the server instead.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.urls import SourceUrl
from robodata_pipeline.core.errors import RobodataError, counted, human_bytes
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.sources.base import CachedMap, SourceFormat, uncached_map
from robodata_pipeline.sources.opening import format_of, open_source, scan_request
from robodata_pipeline.sources.walk import natural

if TYPE_CHECKING:
    from robodata_pipeline.sources.remote.mirror import Snapshot


class Wanted(NamedTuple):
    """Says which episodes of a remote dataset will be read, so that only their files are fetched.

    The other episodes are still listed, but their details may be wrong without their files.
    """

    choose: Callable[[Sequence[EpisodeRef]], Sequence[EpisodeRef]] = lambda episodes: episodes
    are_few: bool = False  # whether the other episodes' tables are worth leaving unfetched


class NotFetched(RobodataError):
    """The error that stops a dry run when it needs remote files that are not yet downloaded."""


def fetch_source(
    config: DatasetConfig,
    wanted: Wanted,
    progress: Progress,
    cached_map: CachedMap = uncached_map,
    *,
    dry_run: bool = False,
) -> SourceIndex:
    """Returns an index of a dataset's episodes, downloading the `wanted` ones if remote.

    A dry run waits for no lock, and raises NotFetched instead of downloading.
    """
    if not (url := config.url):
        return open_source(config, cached_map)
    from robodata_pipeline.sources.remote.budget import BudgetedPath
    from robodata_pipeline.sources.remote.mirror import Mirror
    from robodata_pipeline.storage.locking import locked

    with nullcontext() if dry_run else locked(config.path, progress):
        snapshot = Mirror(url, config.path).snapshot()
        path = snapshot.tree / url.path
        local = config.at(BudgetedPath(path) if config.budget else path)
        copy = BudgetedPath(path).locate()[0] if config.budget else None

        source_format: SourceFormat

        def fetched(root: Path, files: Iterable[str]) -> bool:
            prefix = root.relative_to(snapshot.tree)
            lacking = snapshot.lacking(f"{prefix}/{file}" for file in files)
            lacking = [name for name in lacking if not (copy and copy.is_transient(name))]
            if lacking and dry_run:
                raise NotFetched(_to_fetch(snapshot, lacking))
            if lacking and copy:
                pattern = source_format.read_in_parts
                snapshot.fetch(copy.mark_transient(lacking, pattern, config.budget), progress)
            elif lacking:
                snapshot.fetch(lacking, progress)
            return bool(lacking)

        root = local.path if local.path.is_dir() else local.path.parent
        start = len(str(root.relative_to(snapshot.tree))) + 1
        sizes = {name[start:]: snapshot.files[name].size for name in snapshot.files}
        files = sorted(sizes, key=natural)

        def listing() -> AbstractContextManager[CachedMap]:
            if copy and not dry_run:
                return copy.keeping_excerpts(config.budget, cached_map, progress)
            return nullcontext(cached_map)

        while True:
            with _speaking_of(url, local.path):
                with listing():  # told anew each time, since HDF5 layouts show only inside a file
                    source_format = format_of(local)[1]
                    reads = source_format.listing_reads(scan_request(local), files)
                tables = _one_of(reads.tables, sizes, config) if wanted.are_few else reads.tables
                if fetched(root, [*reads.metadata, *tables]):
                    continue
                with listing() as listing_map:
                    source = open_source(local, listing_map)
            names = {episode.name for episode in source.episodes}
            if reads.hide_episodes and not names <= {*reads.tables} and fetched(root, reads.tables):
                continue
            if not fetched(source.root, _needed(source, wanted)):
                origin = {"url": str(url), "commit": snapshot.commit}
                # Fetched files never change, and another build may yet fetch the others.
                return replace(source, origin=origin, listed_from={})


def _needed(source: SourceIndex, wanted: Wanted) -> Iterator[str]:
    """Yields the files that must be fetched before the wanted episodes can be read."""
    chosen = [episode for episode in wanted.choose(source.episodes) if not episode.failed]
    for episode in chosen:
        yield from episode.files()
    # The listing weighs episodes' files against one another. For a few, that is left undone
    # unless a fault is blamed on a file, which may only be unfetched.
    faults = "\n".join({episode.fault for episode in chosen if episode.fault})
    yield from (file for file in source.listed_from if not wanted.are_few or file in faults)


def _one_of(tables: Sequence[str], sizes: dict[str, int], config: DatasetConfig) -> list[str]:
    """Picks a remote file to learn the columns from: a chosen episode's, else a typical one."""
    included = {str(episode).partition("#")[0] for episode in config.episodes.include or ()}
    for table in tables:
        number = re.search(r"episode_?0*([0-9]+)\.\w+$", table)
        if included & {table, table.rpartition("/")[0], number and number[1]}:
            return [table]
    usual = median([sizes[table] for table in tables] or [0])
    return [table for table in tables if 10 * sizes[table] >= usual][:1]


def _to_fetch(snapshot: "Snapshot", names: Sequence[str]) -> str:
    """Describes how many files and bytes a build would download, for a dry run's message."""
    least, most = (
        human_bytes(sum(snapshot.files[name].size for name in some))
        for some in (names, snapshot.lacking(snapshot.files))
    )
    of = f" of the commit {snapshot.commit[:7]}" if snapshot.commit else ""
    return f"at least {counted(len(names), 'file')}{of} must be fetched: {least} to {most}"


@contextmanager
def _speaking_of(url: SourceUrl, path: Path) -> Iterator[None]:
    """Replaces the download folder by the dataset's URL in errors: users do not know the folder."""
    try:
        yield
    except RobodataError as error:
        raise type(error)(str(error).replace(str(path), str(url))) from None
