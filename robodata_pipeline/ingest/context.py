"""What every stage of one dataset's build works with."""

from dataclasses import dataclass

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.publish.output import Output


class WorkNeeded(Exception):
    """Ends a look at a dataset. The message says why a build has work to do."""


@dataclass(frozen=True)
class Context:
    name: str
    config: DatasetConfig
    cache: Cache
    output: Output
    workers: Workers
    progress: Progress
    pack_memory: int | None = None  # bytes of file cache to count on; default: half the memory
    dry_run: bool = False  # whether the stages may only find out that they have nothing to do
    verifying: bool = False  # whether the source is read to check a published version

    def begin_work(self, reason: str) -> None:
        if self.dry_run:
            raise WorkNeeded(reason)
