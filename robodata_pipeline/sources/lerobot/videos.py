"""Finds a dataset's videos on disk: which cameras they show, and which episodes."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from robodata_pipeline.core.errors import BadEpisode, some_of
from robodata_pipeline.sources.cameras import cameras_named
from robodata_pipeline.sources.lerobot.evidence import Evidence
from robodata_pipeline.sources.lerobot.files import (
    ParsedPath,
    Template,
    find_files,
    parse_unusual_path,
)
from robodata_pipeline.sources.lerobot.layout import DatasetLayout
from robodata_pipeline.sources.lerobot.numbering import Numbering
from robodata_pipeline.sources.lerobot.stretches import place_episodes
from robodata_pipeline.sources.tracks import Clip
from robodata_pipeline.sources.walk import VIDEO_SUFFIXES
from robodata_pipeline.storage.fingerprints import signature_of

if TYPE_CHECKING:
    from robodata_pipeline.media.video import VideoFacts

Clips = dict[int, Clip | str]  # each episode's clip, or the reason why it has none


class VideoFiles:
    """The videos of a LeRobot dataset by camera, and each episode's clip of them."""

    def __init__(self, layout: DatasetLayout, numbering: Numbering) -> None:
        self._layout, self._numbering, self.warnings = layout, numbering, list[str]()
        root, info = layout.root, layout.info
        self._template = Template(info.video_path)
        files = find_files(root, ["videos", self._template.folder or "videos"], VIDEO_SUFFIXES)
        if not files and any(info.feature(key).dtype == "video" for key in info.cameras):
            files = find_files(root, [""], VIDEO_SUFFIXES)
        by_name = self._group_by_camera(files)
        self.by_camera = {self._key_of(name, by_name): found for name, found in by_name.items()}

    def _group_by_camera(self, files: list[str]) -> dict[str, dict[str, ParsedPath]]:
        """Groups a LeRobot dataset's videos by the camera that their paths name.

        A non-standard file name is parsed only if its camera has no standard ones. So beside
        `episode_000001.mp4`, `episode_000001_old.mp4` is not taken for a camera called "old".
        """
        paths = {file: self._template.parse(file) for file in files}
        usual = {
            path.camera for path in paths.values() if path.episode is not None or path.position
        }
        bare_numbers = not self._layout.tables.are_shared
        by_name: dict[str, dict[str, ParsedPath]] = defaultdict(dict)
        for file, path in paths.items():
            if path.camera not in usual:
                path = parse_unusual_path(file.rpartition(".")[0], bare_numbers) or path
            by_name[path.camera][file] = path
        return by_name

    def _key_of(self, name: str, names_on_disk: Collection[str]) -> str:
        """Maps the camera name in a video's path to a camera key of LeRobot's meta/info.json.

        The folder `top` maps to `observation.images.top`, unless that key has a folder of its own.
        Videos whose paths name no camera belong to the dataset's only camera, if it has just one.
        """
        declared = self._layout.info.cameras
        if name in declared:
            return name
        free = [key for key in declared if key not in names_on_disk]
        if name:
            keys = cameras_named(name, free)
            return keys[0] if len(keys) == 1 else name
        return free[0] if len(free) == len(names_on_disk) == 1 else "videos"

    def _probe(self, file: str) -> "VideoFacts | None":
        """Reads the times of a video's frames. Returns None if it is missing or damaged."""
        from robodata_pipeline.media.video import probe

        signature = self._layout.tables.signatures[file] = signature_of(self._layout.root, file)
        with suppress(BadEpisode):
            return probe(self._layout.root / file) if signature else None
        return None

    def is_depth(self, key: str) -> bool:
        """Tells from a camera's first video whether it records depth."""
        first = self._probe(next(iter(self.by_camera[key])))
        return bool(first and first.is_depth)

    def covers_all(self, key: str) -> bool:
        """Tells whether a LeRobot camera has videos for all episodes, as far as their paths show.

        Any video that several episodes share, as in v3, is taken to mean that it has.
        """
        numbers = {path.episode for path in self.by_camera[key].values()}
        shared = any(path.position for path in self.by_camera[key].values())
        return shared or numbers >= self._layout.episodes.keys()

    def clips(self, key: str) -> Clips:
        """Returns each episode's clip of one camera's videos, or the reason why it has none."""
        paths = self.by_camera[key]
        as_declared = {file: path for file, path in paths.items() if path.as_declared}
        if not as_declared:
            self.warnings.append(
                f"the videos of '{key}' are not where the metadata puts them, and were found as "
                f"{next(iter(paths))}"
            )
        main, template_fits = as_declared or paths, bool(as_declared)
        if any(path.episode is not None for path in main.values()):
            return self._own_clips(key, template_fits)
        # Files like "file-000 (copy).mp4" have no place in the order.
        numbered = {file: path for file, path in main.items() if path.position} or main
        self._warn_of_strays(key, [file for file in paths if file not in numbered])
        return self._shared_clips(key, numbered, template_fits)

    def _expected(self, key: str, number: int) -> str | None:
        """Returns the path at which the metadata puts an episode's video of this camera."""
        position = self._layout.listing.entry(number).position(f"videos/{key}")
        return self._template.fill(number, self._layout.info.chunks_size, position, video_key=key)

    def _own_clips(self, key: str, template_fits: bool) -> Clips:
        """Returns each episode's video for one camera, or an error message, by episode number.

        Videos are matched by the number in their file names, as in LeRobot v2.
        """
        paths, by_number = self.by_camera[key], defaultdict(list)
        for file, path in paths.items():
            if path.episode is not None:
                by_number[path.episode].append(file)

        def count_frames(number: int) -> int | None:
            video = self._probe(by_number[number][0]) if number in by_number else None
            return len(video.times) if video else None

        file_numbers = self._numbering.pair(key, by_number.keys(), count_frames)
        clips: Clips = {}
        moved, used = [], set[str]()
        for number in self._layout.episodes:
            file_number = file_numbers.get(number, number)
            if isinstance(file_number, str):
                clips[number] = file_number
                used.update(by_number.get(number, ()))  # the fault speaks of them already
                continue
            found = by_number.get(file_number, [])
            expected = self._expected(key, file_number) if template_fits else None
            if expected and (expected in found or not found):  # reading says if it is missing
                clips[number] = Clip(expected)
                used.add(expected)
            elif len(found) == 1:
                clips[number] = Clip(found[0])
                used.add(found[0])
                moved.append(found[0])
            elif found:
                clips[number] = f"its video is one of {' and '.join(found)}: delete the other"
            else:
                clips[number] = f"it has no video like {next(iter(paths))}"
        if moved and template_fits:
            self.warnings.append(
                f"these videos are not where the metadata puts them: {some_of(moved, 3)}"
            )
        self._warn_of_strays(key, [file for file in paths if file not in used])
        return clips

    def _warn_of_strays(self, key: str, files: list[str]) -> None:
        if files:
            self.warnings.append(f"no episode has these videos of '{key}': {some_of(files, 3)}")

    def _shared_clips(self, key: str, paths: dict[str, ParsedPath], template_fits: bool) -> Clips:
        """Returns each episode's clip of one camera's shared videos, or why it has none.

        A clip is a file with a start and an end time. Episodes share videos in LeRobot v3.
        """
        layout, info = self._layout, self._layout.info
        files = {file: path.position for file, path in paths.items()}
        by_position = {position: file for file, position in files.items()}

        def listed_file(number: int) -> str | None:
            position = layout.listing.entry(number).position(f"videos/{key}")
            if not position:
                return next(iter(files)) if len(files) == 1 else None
            if position in by_position:
                return by_position[position]
            expected = self._expected(key, number) if template_fits else None
            return expected or f"file-{position[1]:03d} in chunk-{position[0]:03d} of '{key}'"

        numbers = sorted({*layout.episodes, *layout.tables.episodes_found})
        rows = {number: layout.rows(number) or 0 for number in numbers}
        claims = {}
        for number in numbers:
            duration = rows[number] / info.fps if info.fps else 0
            times = layout.listing.entry(number).times_in_video(key, duration)
            if times and (file := listed_file(number)):
                claims[number] = Clip(file, *times)
        evidence = Evidence(files, rows, claims, info.fps, info.total_episodes or 0, self._probe)
        placed = place_episodes(evidence)
        if placed.counted:
            self.warnings.append(
                f"{layout.listing.name} does not fit the videos of '{key}' in episode "
                f"{some_of(sorted(placed.counted))}, so their frames were found by counting rows"
            )
        if placed.partly_used:
            self.warnings.append(
                f"some frames of {some_of(placed.partly_used, 3)} are no episode's"
            )
        return placed.clips
