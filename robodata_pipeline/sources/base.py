"""Defines the base class of the source formats, and what they are told about a source."""

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

from pydantic import Field

from robodata_pipeline.config.functions import UserFunction
from robodata_pipeline.config.settings import Settings

if TYPE_CHECKING:
    from robodata_pipeline.sources.description import Description

# For a listing that is costly. It runs a function on each job and returns the results, which JSON
# must be able to hold, under the jobs' keys. A build keeps them, and skips a key that it has seen.
# The result under a key that `mark_if_unsettled` has marked is not kept.
CachedMap = Callable[[Callable[[Any], Any], Mapping[str, Any]], Mapping[str, Any]]

InstructionKey = Annotated[
    str | None, Field(description="HDF5, RLDS, bags, files: the key of the text.")
]


def uncached_map(task: Callable[[Any], Any], jobs: Mapping[str, Any]) -> dict[str, Any]:
    """Calls `task` on each value of a mapping, and returns the results under the same keys.

    It stands in for a `CachedMap` where nothing is to be cached or run in parallel.
    """
    return {key: task(job) for key, job in jobs.items()}


class ScanRequest(NamedTuple):
    """The input for listing a dataset's episodes: its path, and which of its contents are wanted.

    Knowing that lets a format skip needless reading and downloads.
    """

    path: Path
    format: str  # its name in the registry, since one class may serve several
    cached_map: CachedMap = uncached_map
    wants_images: bool = True
    judges_images: bool = True  # whether colour must be told from depth, for a default or `depth`
    wants_success: bool = True
    takes_some: bool = False  # whether only some episodes are included
    names_episodes: bool = False  # whether one of those is named by itself, not by a pattern
    state: tuple[str, ...] = ()  # the keys as the user wrote them, if the user did
    action: tuple[str, ...] = ()
    drops_failed: bool = True  # whether failed episodes are left out, and so may be incomplete
    measures_all: bool = False  # whether statistics cover even the episodes that are not included
    fps: float | None = None  # the user's rate, for formats that place the steps themselves
    function: UserFunction | None = None  # the user's own reader, where that is the format


class ListingReads(NamedTuple):
    """The files of a remote dataset that must be downloaded before its episodes can be listed.

    The others are downloaded only for the episodes that need them.
    """

    metadata: Sequence[str]
    tables: Sequence[str] = ()  # one that is empty must spoil only its own episodes
    hide_episodes: bool = False  # whether a table's episodes are unknown, unless they bear its name


def matching(files: Sequence[str], pattern: str) -> list[str]:
    """Returns the files whose paths contain a match of a regular expression, in any case."""
    return list(filter(re.compile(pattern, re.IGNORECASE).search, files))


class SourceFormat(Settings):
    """The base class of recording formats, which recognise a dataset and list its episodes.

    Its fields are the format's options in datasets.yaml. Those with a description are command-line
    options too. Subclasses import heavy libraries only in `scan`, since all are loaded to read
    datasets.yaml.
    """

    marks: ClassVar[tuple[str, ...]] = ()  # patterns of the files that give it away
    suffixes: ClassVar[tuple[str, ...]] = ()  # in lower case, of a file that is a whole source
    # A pattern of the large files that its readers can read from a server, through `LazyPath`.
    read_in_parts: ClassVar[str] = "^$"
    implied_by: ClassVar[str | None] = None  # an option that settles the format

    @classmethod
    def recognises(cls, path: Path) -> bool:
        """Tells whether a file or a folder is evidently a dataset in this recording format."""
        if path.is_file():
            return path.name.lower().endswith(cls.suffixes)
        return any(any(path.glob(mark)) for mark in cls.marks)

    @classmethod
    def beside(cls, path: Path) -> list[Path]:
        """Lists the files outside `path` that a dataset depends on, which must be watched too."""
        return []

    def listing_reads(self, request: ScanRequest, files: Sequence[str]) -> ListingReads:
        """Picks which of a remote dataset's `files` must be downloaded to list its episodes.

        It is called again after the download, since those files may show that more are needed.
        """
        return ListingReads(files)

    @abstractmethod
    def scan(self, request: ScanRequest) -> "Description":
        """Finds a dataset's episodes, columns and cameras without reading the bulk of its data.

        Raises RobodataError if it cannot.
        """
