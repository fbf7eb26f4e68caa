"""Defines the context that every stage of one dataset's build is given."""

from dataclasses import dataclass
from functools import cached_property

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.config.lock_file import LockFile
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.publish.output import Output
from robodata_pipeline.publish.soundness import Soundness


@dataclass(frozen=True)
class Context:
    """The settings, cache, output and workers that the stages of one dataset's build share."""

    name: str
    config: DatasetConfig
    cache: Cache
    output: Output
    workers: Workers
    progress: Progress
    pack_memory: int | None = None  # bytes of file cache to count on; default: half the memory
    lock_file: LockFile | None = None  # None where no choice outlives the build
    dry_run: bool = False  # whether planning must stay quick and write nothing, as for `status`
    reviewing: bool = False  # whether nothing will be packed, so that no frame need be stored
    verifying: bool = False  # whether the source is read to check a published version

    @cached_property
    def soundness(self) -> Soundness:
        """Returns the object that checks published shards and exports against their checksums."""
        return Soundness(self.cache, self.workers, self.progress)
