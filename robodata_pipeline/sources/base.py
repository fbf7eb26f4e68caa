"""What a source format provides."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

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

    @abstractmethod
    def open(self, config: "DatasetConfig", cached_map: CachedMap) -> "SourceIndex":
        """Lists the source without reading its bulk. Raises RobodataError if it cannot."""
