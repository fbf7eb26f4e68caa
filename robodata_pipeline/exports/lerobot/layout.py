"""Which files an export has, and the key of each. Nothing of the source is read for that."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate

from robodata_pipeline.core.batching import batched
from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.versions import EXPORTS_VERSION
from robodata_pipeline.exports.lerobot import Encoding, LeRobot
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.info import digest_of
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader

CHUNK = 1000  # files in a folder
VALUES_IN_A_TABLE = 5_000_000
IMAGES = "observation.images."

V3_DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
V3_VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
V2_DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
# v2.1 numbers its files by position, so its templates hold a key of the content instead. Readers
# that take all of data/ must find no earlier version's there, so the tables are in both places.
V2_KEYED_DATA = "data-KEY/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
V2_VIDEO = "videos/chunk-{episode_chunk:03d}-KEY/{video_key}/episode_{episode_index:06d}.mp4"

_NAMED_BY_CONTENT = re.compile(r"videos/.+/file-\d+\.mp4|videos/chunk-\d+-\w+|data-\w+")
_KEY_DIGITS = 10**8
_GROUPS = re.compile(r"^((observations?|obs|images?|data)[/.])+")  # they tell no cameras apart
_FOLDER_NAME = re.compile(r"[\w-][\w. -]{0,99}")


@dataclass(frozen=True)
class Video:
    """One camera in one episode."""

    name: str
    key: str
    place: tuple[int, int]  # v3's chunk and file numbers
    camera: int  # of the source's
    is_blank: bool  # the episode has no image from this camera


@dataclass(frozen=True)
class Entry:
    """An episode as the export numbers it."""

    accepted: Accepted
    index: int
    first_row: int
    tasks: Mapping[int, int]  # from its own task numbers to the export's
    videos: Mapping[str, Video]  # by feature

    def __len__(self) -> int:
        return self.accepted.info.steps


@dataclass(frozen=True)
class Table:
    name: str
    key: str
    place: tuple[int, int]
    entries: list[Entry]


class Layout:
    """The training episodes come first, since LeRobot's splits are ranges."""

    def __init__(self, plan: Plan, catalog: Catalog, reader: EpisodeReader, options: LeRobot):
        self._plan, self._reader = plan, reader
        self.is_v3 = options.version == "v3.0"
        self.rate = _rate(catalog)
        self.cameras = _camera_keys(catalog)
        self._encoding = options.model_dump(mode="json", include=set(Encoding.model_fields))
        train, validation = (
            sorted(side, key=_number) for side in (catalog.train, catalog.validation)
        )
        episodes, self.train = train + validation, len(train)
        self._first_validation_chunk = _number(train[-1]) // CHUNK + 1
        self.tasks = list(
            dict.fromkeys(text or "" for one in episodes for text in one.texts.values())
        )
        numbers = {text: number for number, text in enumerate(self.tasks)}
        by_camera = {
            feature: self._video_keys(episodes, at) for feature, at in self.cameras.items()
        }
        steps = [(_steps_key(one), one.info.steps, [*one.texts.items()]) for one in episodes]
        key = key_of(steps, by_camera, str(self.rate))[:12]
        self.data_path = V3_DATA if self.is_v3 else V2_KEYED_DATA.replace("KEY", key)
        self.video_path = V3_VIDEO if self.is_v3 else V2_VIDEO.replace("KEY", key)
        first_rows = accumulate((one.info.steps for one in episodes), initial=0)
        self.entries = [
            Entry(
                accepted,
                index,
                first_row,
                {task: numbers[text or ""] for task, text in accepted.texts.items()},
                {f: self._video(accepted, index, f, keys[index]) for f, keys in by_camera.items()},
            )
            for index, (accepted, first_row) in enumerate(zip(episodes, first_rows, strict=False))
        ]
        self.tables = list(self._tables(sum(catalog.widths)))

    @property
    def fps(self) -> float:
        return int(self.rate) if self.rate.denominator == 1 else float(self.rate)

    def keys(self) -> dict[str, str]:
        """Of the tables and the videos, by name."""
        videos = (video for entry in self.entries for video in entry.videos.values())
        return {one.name: one.key for one in self.tables} | {one.name: one.key for one in videos}

    def _video(self, accepted: Accepted, index: int, feature: str, key: str) -> Video:
        camera = self.cameras[feature]
        # v3 leaves a file's numbers to the writer. Ours rise with the episodes and end in a part of
        # the key, so that a name means the same frames in every version of an export.
        chunk, position = divmod(_number(accepted), CHUNK)
        chunk += self._first_validation_chunk * (index >= self.train)
        file = position * _KEY_DIGITS + int(key, 16) % _KEY_DIGITS
        name = self.video_path.format(
            video_key=feature,
            chunk_index=chunk,
            file_index=file,
            episode_chunk=index // CHUNK,
            episode_index=index,
        )
        return Video(name, key, (chunk, file), camera, not accepted.info.images[camera])

    def _video_keys(self, episodes: list[Accepted], camera: int) -> list[str]:
        keys = [one.info.images[camera] and self._video_key(one, camera) for one in episodes]
        model = next(filter(None, keys))  # a blank video takes its size from a real one
        return [
            key or key_of(model, one.info.steps) for key, one in zip(keys, episodes, strict=True)
        ]

    def _video_key(self, accepted: Accepted, camera: int) -> str:
        """A transform counts only by the frames that it shows."""
        episode, settings = accepted.planned.episode, self._reader.cameras[camera]
        track = episode.tracks[camera]
        assert track, "it has images"
        files = [file for stream in track.streams for file in stream.files]
        shown: object = accepted.info.steps
        if accepted.transformed:
            frames = self._reader.read(accepted).frames[settings.key]
            if frames.tolist() != list(range(len(frames))):
                shown = digest_of(frames)
        return key_of(
            EXPORTS_VERSION,
            [self._plan.fingerprints[file].digest for file in files],
            [track.cache_key, settings.cache_key, *(one.cache_key for one in track.streams)],
            accepted.planned.steps_key,  # the table says which frame goes with which step
            shown,
            str(self.rate),
            self._encoding,
            self.is_v3,
        )

    def _tables(self, width: int) -> Iterator[Table]:
        enough = VALUES_IN_A_TABLE if self.is_v3 else 0
        for number, entries in enumerate(batched(self.entries, lambda e: len(e) * width, enough)):
            chunk, file = divmod(number, CHUNK)
            content = [
                (
                    _steps_key(entry.accepted),
                    (len(entry), entry.index, entry.first_row, [*entry.tasks.items()]),
                )
                for entry in entries
            ]
            key = key_of(EXPORTS_VERSION, str(self.rate), content)
            for template in [self.data_path] if self.is_v3 else [self.data_path, V2_DATA]:
                name = template.format(
                    chunk_index=chunk, file_index=file, episode_chunk=chunk, episode_index=number
                )
                yield Table(name, key, (chunk, file), entries)


def named_by_content(name: str) -> str | None:
    """The file, or the folder above it, whose name never comes to mean anything else."""
    match = _NAMED_BY_CONTENT.match(name)
    return match[0] if match else None


def _steps_key(accepted: Accepted) -> str:
    return accepted.transformed or accepted.planned.steps_key


def _number(accepted: Accepted) -> int:
    return accepted.planned.episode.number


def _rate(catalog: Catalog) -> Fraction:
    if catalog.fps:
        return max(Fraction(catalog.fps).limit_denominator(1001), Fraction(1, 1001))
    rates = {one.fps for one in catalog.episodes}
    if None in rates:
        raise RobodataError(
            "the lerobot export needs to know the steps in a second, and the source does not "
            "say. Set `fps`."
        )
    listed = some_of([f"{rate:g}" for rate in sorted(filter(None, rates))], 5)
    raise RobodataError(
        f"a LeRobot dataset has one rate, but the episodes have {listed} steps in a second. "
        "Bring them to one with the transform `resample`, or set `fps` if they are nearly equal."
    )


def _camera_keys(catalog: Catalog) -> dict[str, int]:
    """The source's cameras that show anything, by their names as features."""
    keys: dict[str, int] = {}
    for camera in catalog.cameras:
        if not any(one.info.images[camera] for one in catalog.episodes):
            continue
        own = catalog.source.cameras[camera].key
        name = own
        if catalog.source.format != "lerobot" or not _FOLDER_NAME.fullmatch(own):
            words = re.sub(r"[^\w-]+", "_", _GROUPS.sub("", own)).strip("_")
            name = IMAGES + (words[-60:] or "camera")
        keys[f"{name}_{camera}" if name in keys else name] = camera
    return keys
