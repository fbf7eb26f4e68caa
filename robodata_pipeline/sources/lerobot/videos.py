"""A dataset's videos on disk: which cameras they show, and which episodes."""

from collections import defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING

from robodata_pipeline.core.errors import BadEpisode, some_of
from robodata_pipeline.sources.cameras import cameras_named
from robodata_pipeline.sources.lerobot.files import (
    VIDEO_SUFFIXES,
    Place,
    Template,
    find_files,
    loose_place,
)
from robodata_pipeline.sources.lerobot.layout import Layout
from robodata_pipeline.sources.lerobot.numbering import Numbering
from robodata_pipeline.sources.lerobot.stretches import Stretches
from robodata_pipeline.sources.tracks import Clip
from robodata_pipeline.storage.fingerprints import signature_of

if TYPE_CHECKING:
    from robodata_pipeline.media.video import VideoFacts


class Videos:
    def __init__(self, layout: Layout, numbering: Numbering) -> None:
        self._layout, self._numbering, self.warnings = layout, numbering, list[str]()
        root, info = layout.root, layout.info
        self._template = Template(info.video_path)
        files = find_files(root, ["videos", self._template.folder or "videos"], VIDEO_SUFFIXES)
        if not files and any(info.feature(key).dtype == "video" for key in info.cameras):
            files = find_files(root, [""], VIDEO_SUFFIXES)
        by_name: dict[str, dict[str, Place]] = defaultdict(dict)
        places = {file: self._template.place_of(file) for file in files}
        # Beside videos that are named as usual, one like "episode_000001_old.mp4" is a stray.
        usual = {p.camera for p in places.values() if p.episode is not None or p.position}
        for file, place in places.items():
            if place.camera not in usual:
                place = (
                    loose_place(file.rpartition(".")[0], bare_numbers=not layout.is_shared) or place
                )
            by_name[place.camera][file] = place
        self.by_camera = {self._key_of(name, by_name): found for name, found in by_name.items()}

    def _key_of(self, name: str, on_disk: dict[str, dict[str, Place]]) -> str:
        """A folder may go by the end of its camera's key; a lone camera's videos need none."""
        free = [key for key in self._layout.info.cameras if key not in on_disk]
        if name in self._layout.info.cameras:
            return name
        keys = cameras_named(name, free) if name else free * (len(on_disk) == 1)
        return keys[0] if len(keys) == 1 else name or "videos"

    def _probe(self, file: str) -> "VideoFacts | None":
        from robodata_pipeline.media.video import probe

        signature = self._layout.signatures[file] = signature_of(self._layout.root, file)
        with suppress(BadEpisode):
            return probe(self._layout.root / file) if signature else None
        return None

    def is_depth(self, key: str) -> bool:
        first = self._probe(next(iter(self.by_camera[key])))
        return bool(first and first.is_depth)

    def covers_all(self, key: str) -> bool:
        numbers = {place.episode for place in self.by_camera[key].values()}
        shared = any(place.position for place in self.by_camera[key].values())
        return shared or numbers >= self._layout.episodes.keys()

    def clips(self, key: str) -> dict[int, Clip | str]:
        """Each episode's clip, or why it has none."""
        places = self.by_camera[key]
        fits = any(place.as_declared for place in places.values())
        main = {file: place for file, place in places.items() if place.as_declared or not fits}
        if not fits:
            self.warnings.append(
                f"the videos of '{key}' are not where the metadata puts them, and were found as "
                f"{next(iter(places))}"
            )
        if any(place.episode is not None for place in main.values()):
            return self._own_clips(key, fits)
        # Files like "file-000 (copy).mp4" have no place in the order.
        numbered = {file: place for file, place in main.items() if place.position} or main
        self._warn_of_strays(key, [file for file in places if file not in numbered])
        return self._shared_clips(key, numbered, fits)

    def _expected(self, key: str, number: int) -> str | None:
        return self._template.fill(video_key=key, **self._layout.fields(number, f"videos/{key}"))

    def _own_clips(self, key: str, fits: bool) -> dict[int, Clip | str]:
        places, by_episode = self.by_camera[key], defaultdict(list)
        for file, place in places.items():
            if place.episode is not None:
                by_episode[place.episode].append(file)

        def frames(number: int) -> int | None:
            video = self._probe(by_episode[number][0]) if number in by_episode else None
            return len(video.times) if video else None

        file_numbers = self._numbering.pair(key, by_episode.keys(), frames)
        clips: dict[int, Clip | str] = {}
        moved = []
        for number in self._layout.episodes:
            if isinstance(own := file_numbers.get(number, number), str):
                clips[number] = own
                continue
            found = by_episode.get(own, [])
            expected = self._expected(key, own) if fits else None
            if expected and (expected in found or not found):
                clips[number] = Clip(expected)
            elif len(found) == 1:
                clips[number] = Clip(found[0])
                moved += found * fits
            elif found:
                clips[number] = f"its video is one of {' and '.join(found)}: delete the other"
            else:
                clips[number] = f"it has no video like {next(iter(places))}"
        if moved:
            self.warnings.append(
                f"these videos are not where the metadata puts them: {some_of(moved, 3)}"
            )
        used = {clip.file for clip in clips.values() if isinstance(clip, Clip)}
        used.update(
            file
            for n, one in clips.items()
            if n in file_numbers and isinstance(one, str)
            for file in by_episode.get(n, ())
        )
        self._warn_of_strays(key, [file for file in places if file not in used])
        return clips

    def _warn_of_strays(self, key: str, files: list[str]) -> None:
        if files:
            self.warnings.append(f"no episode has these videos of '{key}': {some_of(files, 3)}")

    def _shared_clips(
        self, key: str, places: dict[str, Place], fits: bool
    ) -> dict[int, Clip | str]:
        layout = self._layout
        files = {file: place.position for file, place in places.items()}
        by_position = {position: file for file, position in files.items()}
        rows = {
            number: layout.rows(number) for number in sorted({*layout.episodes, *layout.on_disk})
        }
        claims = {}
        for number, count in rows.items():
            entry, of = layout.entry(number), f"videos/{key}"
            position = entry.position(of)
            start, end = (entry.seconds(f"{of}/{edge}_timestamp") for edge in ("from", "to"))
            if count and layout.info.fps and (start is None) != (end is None):
                seconds = count / layout.info.fps
                start, end = (
                    (start, start + seconds) if start is not None else ((end or 0) - seconds, end)
                )
            if position:
                absent = (
                    fits and self._expected(key, number)
                ) or f"file-{position[1]:03d} in chunk-{position[0]:03d} of '{key}'"
                file = by_position.get(position, absent)
            else:
                file = next(iter(files)) if len(files) == 1 else ""
            if file and start is not None and end is not None:
                claims[number] = Clip(file, start, end)
        placed = Stretches(
            files, rows, claims, layout.info.fps, layout.info.total_episodes or 0, self._probe
        ).place()
        if placed.counted:
            self.warnings.append(
                f"{layout.listing.name} does not fit the videos of '{key}' in episode "
                f"{some_of(sorted(placed.counted))}, so their frames were found by counting rows"
            )
        if placed.partly_used:
            self.warnings.append(
                f"some frames of {some_of(placed.partly_used, 3)} are no episode's"
            )
        return {**placed.clips, **placed.faults}
