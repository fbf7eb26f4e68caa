"""Everything in a LeRobot dataset that is like an image: videos, and columns of its tables."""

import math
from collections.abc import Mapping

from robodata_pipeline.core.source import CameraTrack
from robodata_pipeline.sources.arrow import Column
from robodata_pipeline.sources.cameras import (
    DEPTH,
    NO_FILES,
    Unfit,
    is_encoded_image,
    judge_arrays,
    judge_encoded,
)
from robodata_pipeline.sources.image_arrays import is_image
from robodata_pipeline.sources.lerobot.info import INFO
from robodata_pipeline.sources.lerobot.layout import Layout
from robodata_pipeline.sources.lerobot.videos import Videos
from robodata_pipeline.sources.parquet import ArrayColumn, ImageColumn
from robodata_pipeline.sources.tracks import ByRow, Clip, Timed
from robodata_pipeline.sources.unread_images import is_flat_image

_PARTLY_THERE = Unfit(f"is not in {INFO}, and lacks some episodes' videos", can_be_chosen=True)
_PATHS_ONLY = Unfit("has the paths of its images in the tables, not the images themselves")


class Images:
    def __init__(self, layout: Layout, columns: Mapping[str, Column], taken: set[str]) -> None:
        """`taken` holds the columns of the state and the action."""
        self._layout, self._columns, self.videos = layout, columns, Videos(layout)
        self._clips: dict[str, dict[int, Clip | str]] = {}
        self._arrays = {
            key: shape for key in columns if key not in taken and (shape := self._array_shape(key))
        }
        encoded = (
            key
            for key, column in columns.items()
            if column.kind == "bytes" and is_encoded_image(column.first or b"")
        )
        keys = {*layout.info.cameras, *self._arrays, *encoded, *self.videos.by_camera}
        self.undeclared = sorted(keys - set(layout.info.features or ()))
        in_order = [*(key for key in layout.info.features or () if key in keys), *self.undeclared]
        self.found = {key: self._judge(key) for key in in_order}

    def _array_shape(self, key: str) -> tuple[int, ...] | None:
        column, feature = self._columns[key], self._layout.info.feature(key)
        declared = tuple(side or 0 for side in feature.shape or ())
        if column.kind != "numbers" or column.first is None:
            return None
        is_flat = column.first.shape == (math.prod(declared),)
        shape = declared if is_flat else column.first.shape
        is_like = is_image(shape, column.dtype) or is_flat_image(key, shape, column.dtype)
        return shape if is_like else None

    def _in_table(self, key: str) -> bool:
        column = self._columns.get(key)
        has_bytes = (
            column and column.kind == "bytes" and (column.first or key not in self.videos.by_camera)
        )
        return key in self._arrays or bool(has_bytes)

    def _judge(self, key: str) -> Unfit | None:
        if self._layout.info.feature(key).is_depth:
            return DEPTH
        if key in self._arrays:
            return judge_arrays(key, [self._columns[key].first.reshape(self._arrays[key])])
        if self._in_table(key):
            return judge_encoded(self._columns[key].first)
        if key not in self.videos.by_camera:
            return _PATHS_ONLY if key in self._columns else NO_FILES
        if key in self.undeclared and not self.videos.covers_all(key):
            return _PARTLY_THERE
        # Opening a video is slow, so it is spared where colour is declared. Decoding checks that.
        in_colour = self._layout.info.feature(key).is_colour
        return DEPTH if not in_colour and self.videos.is_depth(key) else None

    def track(self, key: str, number: int, prefix: str) -> CameraTrack | str:
        """One camera's of one episode, or why there is none. `prefix` starts every path."""
        if self._in_table(key):
            table, *others = self._layout.episodes[number].tables
            if others:
                return f"its rows and their images lie in several tables: {table}, {others[0]}"
            if key in self._arrays:
                return ByRow(ArrayColumn(prefix + table, key, self._arrays[key]))
            return ByRow(ImageColumn(prefix + table, key))
        if key not in self._clips:
            self._clips[key] = self.videos.clips(key)
        if isinstance(clip := self._clips[key].get(number, "its table has no rows"), str):
            return clip
        clip = Clip(prefix + clip.file, clip.start, clip.end) if prefix else clip
        return Timed(clip, self._layout.entry(number).length)
