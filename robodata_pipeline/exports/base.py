"""Defines the base classes of exports."""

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
    kind: str
    key: str
    folders: Mapping[str, "Folder"]  # by what each is, such as "validation folder"
    files: int
    written: int
    removed: int
    warnings: list[str]


class Export(Protocol):
    """One run of an export, such as to LeRobot, which writes the files that are out of date."""

    key: str  # a hash of all that its files are made from

    @property
    def outdated(self) -> int:
        """Counts the files that an export must write or delete to be up to date."""

    def run(self, version: str, force: bool) -> Exported:
        """Writes an export's outdated files, and returns its folders, file counts and warnings.

        With `force`, it writes all files. `version` names the dataset version that they belong to.
        """


class Exporter(Settings):
    """The base class of the kinds of export, whose fields are their options in datasets.yaml."""

    asset: ClassVar[str]
    description: ClassVar[str]
    tool: ClassVar[str]  # gives the asset its icon
    has_versions: ClassVar[bool] = False  # whether its files only make sense together
    has_validation_folder: ClassVar[bool] = True  # else its one folder holds both splits
    copies_jpegs: ClassVar[bool] = False  # whether its images are those that JPEG shards hold
    # Where it has versions, these patterns pick out files by their paths:
    opened_first: ClassVar[str] = ""  # the one without which no reader opens it
    never_written_to: ClassVar[str] = ""  # by trainers, so that a copy may be a hard link
    trainers_notes: ClassVar[str] = ""  # what they work out from it, and leave in its folder

    @classmethod
    def folders_for(cls, validation_episodes: int) -> int:
        """Counts the folders that a dataset's export has: one, or one for each split."""
        return 2 if validation_episodes and cls.has_validation_folder else 1

    @property
    def reads_every_column(self) -> bool:
        """Tells whether an export needs all source columns, not just the dataset's `columns`."""
        return False

    @abstractmethod
    def prepare(self, context: "Context", plan: "Plan", catalog: "Catalog", kind: str) -> Export:
        """Works out which files an export must write, without writing any.

        `kind` is the export's name in the registry.
        """

    def record(self, export: Export) -> dict[str, object]:
        """Returns an export's entry in manifest.json: its options and a hash of its inputs.

        The name of the dataset version depends on this entry.
        """
        # Options with a path stay out, since a project may move. The key covers what lies there.
        options = {} if any(self.paths()) else self.model_dump(mode="json", exclude_none=True)
        return {**options, "key": export.key}


class EpisodeExporter(Exporter):
    """The base class of exports that write a file for each episode.

    A subclass need not work out which files are out of date, nor record those it wrote.
    """

    file_name: ClassVar[str]  # with {} for the episode's own part
    takes_verbatim: ClassVar[bool] = False  # whether it copies episodes that offer their own rows

    def prepare(self, context: "Context", plan: "Plan", catalog: "Catalog", kind: str) -> Export:
        from robodata_pipeline.exports.stage import EpisodeExport

        return EpisodeExport(context, plan, catalog, kind)

    def cameras(self, catalog: "Catalog") -> tuple[dict[str, int], list[str]]:
        """Returns the source's camera index for each camera name in an export, and warnings."""
        slots = enumerate(catalog.slots)
        return {f"cam{at}": index for at, index in slots if index is not None}, []

    def cache_key(self, context: "Context") -> object:
        """Returns the export's options, so that its files are written again when they change.

        A subclass may add anything else, besides the episode, that its files depend on.
        """
        return self.model_dump(mode="json") or None

    @abstractmethod
    def write(self, context: "Context", jobs: Sequence["ExportJob"]) -> Written:
        """Exports episodes, and yields each job with its file's checksum or the episode's error."""
