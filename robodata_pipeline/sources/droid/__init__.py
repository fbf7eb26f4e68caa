"""DROID's demo folders, with their videos or with extracted frames."""

from typing import TYPE_CHECKING

from robodata_pipeline.sources.base import CachedMap, SourceFormat

if TYPE_CHECKING:
    from robodata_pipeline.config.dataset import DatasetConfig
    from robodata_pipeline.core.source import SourceIndex


class Droid(SourceFormat):
    def open(self, config: "DatasetConfig", cached_map: CachedMap) -> "SourceIndex":
        from robodata_pipeline.sources.droid.source import open_source

        return open_source(config)
