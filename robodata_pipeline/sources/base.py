"""What a source format provides."""

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

from pydantic import Field

from robodata_pipeline.config.settings import Settings

if TYPE_CHECKING:
    from robodata_pipeline.config.dataset import DatasetConfig
    from robodata_pipeline.core.source import SourceIndex

# For a listing that is costly. It runs a function on each job and returns the results, which JSON
# must be able to hold, under the jobs' keys. A build keeps them, and skips a key that it has seen.
# The result under a key that starts with UNSETTLED is not kept.
CachedMap = Callable[[Callable[[Any], Any], Mapping[str, Any]], Mapping[str, Any]]
UNSETTLED = "unsettled "

InstructionKey = Annotated[str | None, Field(description="HDF5, RLDS, bags: the key of the text.")]


def uncached_map(task: Callable[[Any], Any], jobs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: task(job) for key, job in jobs.items()}


class ListingReads(NamedTuple):
    """The files that `open` reads. A remote source's others are fetched for its episodes."""

    metadata: Sequence[str]
    tables: Sequence[str] = ()  # one that is empty must spoil only its own episodes
    hide_episodes: bool = False  # whether a table's episodes are unknown, unless they bear its name


def matching(files: Sequence[str], pattern: str) -> list[str]:
    return list(filter(re.compile(pattern, re.IGNORECASE).search, files))


class SourceFormat(Settings):
    """Its fields are its options: keys of an entry and, with a description, options of commands.

    Every format's class is imported to read datasets.yaml, so `open` imports the libraries.
    """

    marks: ClassVar[tuple[str, ...]] = ()  # patterns of the files that give it away
    suffixes: ClassVar[tuple[str, ...]] = ()  # in lower case, of a file that is a whole source
    implied_by: ClassVar[str | None] = None  # an option that settles the format

    @classmethod
    def recognises(cls, path: Path) -> bool:
        if path.is_file():
            return path.name.lower().endswith(cls.suffixes)
        return any(any(path.glob(mark)) for mark in cls.marks)

    @classmethod
    def beside(cls, path: Path) -> list[Path]:
        """What it would read outside `path`, and so must be watched too."""
        return []

    def listing_reads(self, config: "DatasetConfig", files: Sequence[str]) -> ListingReads:
        """Picks from all `files` of a remote source. It is asked again once those are fetched."""
        return ListingReads(files)

    @abstractmethod
    def open(self, config: "DatasetConfig", cached_map: CachedMap) -> "SourceIndex":
        """Lists the source without reading its bulk. Raises RobodataError if it cannot."""
