"""What an export provides. Finding what is out of date, and the journal, are the stage's job."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar

from robodata_pipeline.config.settings import Settings

if TYPE_CHECKING:
    from robodata_pipeline.core.errors import BadEpisode
    from robodata_pipeline.exports.jobs import ExportJob
    from robodata_pipeline.format.manifest import FileInfo
    from robodata_pipeline.ingest.catalog import Catalog
    from robodata_pipeline.ingest.context import Context

Written = Iterator[tuple["ExportJob", "FileInfo | BadEpisode"]]


class Exporter(Settings):
    """Writes a file for each episode. Its fields are its options."""

    asset: ClassVar[str]
    description: ClassVar[str]
    tool: ClassVar[str]  # gives the asset its icon
    file_name: ClassVar[str]  # with {} for the episode's own part
    takes_verbatim: ClassVar[bool] = False  # whether it copies episodes that offer their own rows

    def cameras(self, catalog: "Catalog") -> tuple[dict[str, int], list[str]]:
        """Which of the source's cameras goes under each name; and warnings."""
        return {f"cam{at}": index for at, index in enumerate(catalog.cameras)}, []

    def cache_key(self, context: "Context") -> object:
        """What a file depends on besides its episode."""
        return self.model_dump(mode="json") or None

    @abstractmethod
    def write(self, context: "Context", jobs: Sequence["ExportJob"]) -> Written:
        """Yields each job as it ends, with its file or with why its episode is bad."""
