"""What every stage of one dataset's build works with."""

from dataclasses import dataclass

from robodata_pipeline.config import DatasetConfig
from robodata_pipeline.progress import Progress
from robodata_pipeline.store.cache import Cache
from robodata_pipeline.store.output import Output
from robodata_pipeline.workers import Workers


@dataclass(frozen=True)
class Context:
    name: str
    config: DatasetConfig
    cache: Cache
    output: Output
    workers: Workers
    progress: Progress
