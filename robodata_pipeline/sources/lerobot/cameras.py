"""Everything in a LeRobot dataset that is like an image: columns, videos and image files."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from robodata_pipeline.core.source import Camera, CameraTrack
from robodata_pipeline.sources.arrow import Column
from robodata_pipeline.sources.cameras import (
    DEPTH,
    NO_FILES,
    CameraChoice,
    Unfit,
    choose_with_levels,
    judge_encoded,
)
from robodata_pipeline.sources.lerobot.columns import images_in, later_columns
from robodata_pipeline.sources.lerobot.info import INFO
from robodata_pipeline.sources.lerobot.layout import Layout
from robodata_pipeline.sources.lerobot.numbering import Numbering, sample_of
from robodata_pipeline.sources.lerobot.stills import Stills
from robodata_pipeline.sources.lerobot.videos import Videos
from robodata_pipeline.sources.tracks import ByRow, Clip, Frames, Timed

_LACKS_VIDEOS = Unfit(f"is not in {INFO}, and lacks some episodes' videos", can_be_chosen=True)
_LACKS_FOLDERS = Unfit(f"is not in {INFO}, and lacks some episodes' images", can_be_chosen=True)
_LACKS_COLUMNS = Unfit("has images in only some of the tables", can_be_chosen=True)


class Images:
    def __init__(
        self,
        layout: Layout,
        tables: Collection[str],
        columns: Mapping[str, Column],
        taken: set[str],
    ) -> None:
        """`columns` are those of the first `tables`, and `taken` the state's and the action's."""
        self._layout, self.numbering = layout, Numbering(layout)
        self._videos = Videos(layout, self.numbering)
        self._later = later_columns(layout.root, tables, columns)
        self._columns = {
            key: images
            for key, column in {**columns, **self._later}.items()
            if key not in taken and (images := images_in(key, column, layout.info.feature(key)))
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
        self._found = {key: self._judge(key) for key in in_order}

    def choose(self, chosen: Sequence[str | None] | None, depth: Sequence[str]) -> CameraChoice:
        """Call this before `track`."""

        def sampled(key: str) -> list[Any]:
            has_range = key in self._in_table and self._columns[key].has_range
            return [*map(self._in_table[key], sample_of(list(self._tables)))] if has_range else []

        def camera(key: str) -> Camera:
            feature = self._layout.info.feature(key)
            is_video = key in self._videos.by_camera and key not in self._in_table
            if is_video and self._found[key] == DEPTH and (codes := feature.depth_codes):
                return Camera(key, depth_codes=codes)
            return Camera(key, depth_unit=feature.depth_unit)

        root = self._layout.root
        choice, levels = choose_with_levels(chosen, self._found, root, sampled, camera, depth)
        for key, of_camera in levels.items():
            if key in self._in_table and self._columns[key].has_range:
                self._in_table[key] = partial(self._in_table[key], levels=of_camera)
        return choice

    @property
    def warnings(self) -> list[str]:
        return self._videos.warnings + self.numbering.warnings

    def _judge(self, key: str) -> Unfit | None:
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

    def track(self, key: str, number: int, prefix: str) -> CameraTrack | str:
        """One camera's track in one episode, or why there is none. `prefix` starts every path."""
        if stream := self._in_table.get(key):
            table, *others = self._layout.episodes[number].tables
            if others:
                return f"its rows and their images lie in several tables: {table}, {others[0]}"
            return ByRow(stream(prefix + table))
        if key not in self._in_files:
            is_video = key in self._videos.by_camera
            self._in_files[key] = self._videos.clips(key) if is_video else self._stills.tracks(key)
        if isinstance(found := self._in_files[key].get(number, "its table has no rows"), str):
            return found
        if isinstance(found, Frames):
            files = tuple(prefix + file for file in found.files)
            return Frames(prefix + found.folder, files, found.numbers)
        clip = Clip(prefix + found.file, found.start, found.end) if prefix else found
        return Timed(clip, self._layout.entry(number).length)
