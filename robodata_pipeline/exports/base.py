"""What an export provides."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol

from robodata_pipeline.config.settings import Settings

if TYPE_CHECKING:
    from robodata_pipeline.core.errors import BadEpisode
    from robodata_pipeline.exports.jobs import ExportJob
    from robodata_pipeline.format.manifest import FileInfo
    from robodata_pipeline.ingest.catalog import Catalog
    from robodata_pipeline.ingest.context import Context
    from robodata_pipeline.ingest.plan import Plan
    from robodata_pipeline.storage.folder import Folder

Written = Iterator[tuple["ExportJob", "FileInfo | BadEpisode"]]


@dataclass(frozen=True)
class Exported:
    key: str
    folders: Mapping[str, "Folder"]  # by what each is, such as "validation folder"
    files: int
    written: int
    removed: int
    warnings: list[str]


class Export(Protocol):
    """Making one finds out what is to do, and `run` does it."""

    @property
    def outdated(self) -> int:
        """How many files are to be written or removed."""

    def run(self) -> Exported: ...


class Exporter(Settings):
    """Its fields are its options."""

    asset: ClassVar[str]
    description: ClassVar[str]
    tool: ClassVar[str]  # gives the asset its icon
    has_versions: ClassVar[bool] = False  # whether its files only make sense together

    @property
    def reads_every_column(self) -> bool:
        """Tells whether it wants all of the source's columns, and not only the entry's."""
        return False

    @abstractmethod
    def prepare(
        self, context: "Context", plan: "Plan", catalog: "Catalog", kind: str, force: bool = False
    ) -> Export:
        """Writes nothing. `kind` is its name in the registry."""


class EpisodeExporter(Exporter):
    """Writes a file for each episode. What is out of date, and the journal, are found for it."""

    file_name: ClassVar[str]  # with {} for the episode's own part
    takes_verbatim: ClassVar[bool] = False  # whether it copies episodes that offer their own rows

    def prepare(
        self, context: "Context", plan: "Plan", catalog: "Catalog", kind: str, force: bool = False
    ) -> Export:
        from robodata_pipeline.exports.stage import EpisodeExport

        return EpisodeExport(context, plan, catalog, kind, force)

    def cameras(self, catalog: "Catalog") -> tuple[dict[str, int], list[str]]:
        """Which of the source's cameras goes under each name; and warnings."""
        slots = enumerate(catalog.slots)
        return {f"cam{at}": index for at, index in slots if index is not None}, []

    def cache_key(self, context: "Context") -> object:
        """What a file depends on besides its episode."""
        return self.model_dump(mode="json") or None

    @abstractmethod
    def write(self, context: "Context", jobs: Sequence["ExportJob"]) -> Written:
        """Yields each job as it ends, with its file or with why its episode is bad."""
