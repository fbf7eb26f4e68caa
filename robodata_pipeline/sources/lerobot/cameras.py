"""Finds all that may be a camera in a LeRobot dataset: columns, videos and image files."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from robodata_pipeline.core.batching import evenly_spread
from robodata_pipeline.core.cameras import Camera, CameraTrack
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.sources.arrow import StoredColumn
from robodata_pipeline.sources.cameras import (
    DEPTH,
    NO_FILES,
    Unfit,
    judge_encoded,
)
from robodata_pipeline.sources.description import FoundImages
from robodata_pipeline.sources.image_arrays import Levels
from robodata_pipeline.sources.lerobot.columns import images_in, later_columns
from robodata_pipeline.sources.lerobot.info import INFO
from robodata_pipeline.sources.lerobot.layout import DatasetLayout
from robodata_pipeline.sources.lerobot.numbering import TABLES_SAMPLED, Numbering
from robodata_pipeline.sources.lerobot.stills import Stills
from robodata_pipeline.sources.lerobot.videos import VideoFiles
from robodata_pipeline.sources.tracks import ByRow, ByTime, Clip, Frames

_LACKS_VIDEOS = Unfit(f"is not in {INFO}, and lacks some episodes' videos", can_be_chosen=True)
_LACKS_FOLDERS = Unfit(f"is not in {INFO}, and lacks some episodes' images", can_be_chosen=True)
_LACKS_COLUMNS = Unfit("has images in only some of the tables", can_be_chosen=True)


class ImageFinder:
    """Finds a LeRobot dataset's cameras and their frames, in parquet tables, videos and folders.

    `columns` are those of the first few `tables`.
    """

    def __init__(
        self, layout: DatasetLayout, tables: Collection[str], columns: Mapping[str, StoredColumn]
    ) -> None:
        self._layout, self.numbering = layout, Numbering(layout)
        self._videos = VideoFiles(layout, self.numbering)
        self._later = later_columns(layout.root, tables, columns)
        self._columns = {
            key: images
            for key, column in {**columns, **self._later}.items()
            if (images := images_in(key, column, layout.info.feature(key)))
        }
        self._in_table = {
            key: images.stream
            for key, images in self._columns.items()
            if images.stream and not (key in self._later and key in self._videos.by_camera)
        }
        self._stills = Stills(layout, self.numbering, {*self._in_table, *self._videos.by_camera})
        self._in_files: dict[str, Mapping[int, Clip | Frames | str]] = {}
        keys = {
            *layout.info.cameras,
            *self._columns,
            *self._videos.by_camera,
            *self._stills.by_camera,
        }
        self._undeclared = sorted(keys - set(layout.info.features or ()))
        in_order = [*(key for key in layout.info.features or () if key in keys), *self._undeclared]
        self._tables = tables
        self.found = {key: self._describe(key) for key in in_order}

    def _describe(self, key: str) -> FoundImages:
        feature, unfit = self._layout.info.feature(key), self._judge(key)
        is_video = key in self._videos.by_camera and key not in self._in_table

        def camera() -> Camera:
            if is_video and unfit == DEPTH and (codes := feature.depth_codes):
                return Camera(key, depth_codes=codes)
            return Camera(key, depth_unit=feature.depth_unit)

        def samples() -> list[Any]:
            if key not in self._in_table or not self._columns[key].has_range:
                return []
            tables = evenly_spread(list(self._tables), TABLES_SAMPLED)
            return [self._in_table[key](table) for table in tables]

        return FoundImages(unfit, samples, camera)

    @property
    def warnings(self) -> list[str]:
        return self._videos.warnings + self.numbering.warnings

    def _judge(self, key: str) -> Unfit | None:
        """Returns why the images with this key are no colour camera, or None if they are one."""
        feature = self._layout.info.feature(key)
        places = self._in_table, self._videos.by_camera, self._stills.by_camera
        if feature.is_depth and any(key in place for place in places):
            return DEPTH
        if key in self._in_table:
            return self._columns[key].unfit or (_LACKS_COLUMNS if key in self._later else None)
        if key in self._videos.by_camera:
            if key in self._undeclared and not self._videos.covers_all(key):
                return _LACKS_VIDEOS
            # Opening a video is slow, so it is spared where colour is declared. Decoding checks.
            return DEPTH if not feature.is_colour and self._videos.is_depth(key) else None
        if folders := self._stills.by_camera.get(key):
            if key in self._undeclared and not folders.keys() >= self._layout.episodes.keys():
                return _LACKS_FOLDERS
            first = next(iter(folders.values()))[0].files[0]
            return judge_encoded((self._layout.root / first).read_bytes())
        return self._columns[key].unfit if key in self._columns else NO_FILES

    def track(self, key: str, number: int, levels: Levels | None) -> CameraTrack:
        """Returns one camera's frames in a LeRobot episode. Raises BadEpisode if it has none."""
        if stream := self._in_table.get(key):
            table, *others = self._layout.episodes[number].tables
            if others:
                raise BadEpisode(
                    f"its rows and their images lie in several tables: {table}, {others[0]}"
                )
            if self._columns[key].has_range:
                stream = partial(stream, levels=levels)
            return ByRow((stream(table),), f"its '{key}'", surplus=None)
        if key not in self._in_files:
            is_video = key in self._videos.by_camera
            self._in_files[key] = self._videos.clips(key) if is_video else self._stills.tracks(key)
        if isinstance(found := self._in_files[key].get(number, "its table has no rows"), str):
            raise BadEpisode(found)
        if isinstance(found, Frames):
            return found.track()
        return ByTime(found, self._layout.listing.entry(number).length)
