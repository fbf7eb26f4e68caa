"""Keeps the episode cache, whose entries are named by their inputs so that datasets share them.

Nothing here is synced to disk: every byte is under a checksum, and all can be made again.
"""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from robodata_pipeline.core.arrays import Floats
from robodata_pipeline.core.columns import number_texts
from robodata_pipeline.core.episode import Episode
from robodata_pipeline.core.errors import DamagedCache
from robodata_pipeline.core.steps import Steps
from robodata_pipeline.ingest.entries import (
    damaged,
    finish_entry,
    read_entry,
    read_records,
    write_records,
)
from robodata_pipeline.media.geometry import Compressed
from robodata_pipeline.media.looks import LOOK, Look, LookMeter
from robodata_pipeline.storage.atomic import replacing

# A dataset keeps the keys of its entries under these names, so that `gc` spares them.
IN_USE, TRANSFORMED_IN_USE = "in-use", "transformed-in-use"
MIRRORED = "source-url"  # likewise, the URL of a remote source
# Transformed episodes are named by their content, so until they are made, a time stands for them.
TRANSFORMING_SINCE = "transforming-since"

_NO_IMAGE = Compressed(b"", 0, 0)

# An image, the reason why the frame is unusable, or None where the source has none.
CachedFrame = Compressed | str | None


@dataclass(frozen=True)
class StreamIndex:
    """The offset, checksum, size and time of each JPEG of one frame stream in the episode cache."""

    offset: NDArray[np.uint64]
    size: NDArray[np.uint32]  # 0 where there is no image
    check: NDArray[np.uint64]
    shape: NDArray[np.uint16]  # [N, 2]: height, width
    subsampling: NDArray[np.uint16]
    time: Floats
    look: NDArray[Any]  # LOOK; zeros for depth, and where there is no image
    faults: dict[int, str]  # why the frame at a position is unusable


class StreamWriter:
    """Writes one camera's JPEGs, or only its frames' hashes, into a cache file with an index."""

    def __init__(self, file: BinaryIO, is_depth: bool) -> None:
        self._file = file
        self._meter = None if is_depth else LookMeter()
        self._rows: list[tuple[int, int, int, int, int, float]] = []
        self._looks: list[Look] = []
        self._faults: list[tuple[int, str]] = []

    def add(self, time: float, image: CachedFrame) -> None:
        """Appends a frame's compressed image and timestamp to a file of the episode cache.

        For an unreadable frame, `image` is the reason. That is stored instead, so that only the
        episode which uses the frame is bad.
        """
        if isinstance(image, str):
            self._faults.append((len(self._rows), image))
        if not isinstance(image, Compressed):
            image = _NO_IMAGE
        meter = self._meter if image.content else None
        self._looks.append(meter.measure(image.source) if meter else Look())
        size = self._file.write(image.content)
        self._rows.append((size, image.check, image.height, image.width, image.subsampling, time))

    def finish(self) -> None:
        """Ends a frame stream's cache file with an index of the JPEGs written to it."""
        columns = [("size", "<u4"), ("check", "<u8"), ("h", "<u2"), ("w", "<u2")]
        rows = np.array(self._rows, [*columns, ("subsampling", "<u2"), ("time", "<f8")])
        arrays = {name: rows[name] for name in ("size", "check", "subsampling", "time")}
        arrays |= {"shape": np.c_[rows["h"], rows["w"]], "look": np.array(self._looks, LOOK)}
        finish_entry(self._file, self._faults, arrays)


@dataclass(frozen=True)
class Cache:
    """The episode cache: a folder of steps, JPEGs and transformed episodes, named by hashes."""

    root: Path
    home: Path  # one dataset's own folder, which its lock covers
    lasting: bool = True  # whether it outlives the build

    @property
    def scratch(self) -> Path:
        return self.home / "scratch"

    @property
    def _videos(self) -> Path:
        return self.home / "videos"

    def path(self, key: str) -> str:
        return f"{self.root}/entries/{key[:2]}/{key}"

    def has(self, key: str) -> bool:
        return os.path.exists(self.path(key))

    def size(self, key: str) -> int:
        return os.path.getsize(self.path(key)) if self.has(key) else 0

    def save_steps(self, key: str, steps: Steps) -> None:
        self._save_record(key, vars(steps))

    def load_steps(self, key: str) -> Steps:
        return Steps(**self._load_record(key))

    def save_episode(self, key: str, episode: Episode) -> None:
        frames = np.array([*episode.frames.values()], np.int64)
        listed = {"cameras": [*episode.frames], "frames": frames, "texts": [*episode.texts.items()]}
        self._save_record(key, vars(episode) | listed)

    def load_episode(self, key: str) -> Episode:
        fields = self._load_record(key)
        fields["frames"] = dict(zip(fields.pop("cameras"), fields["frames"], strict=True))
        fields["texts"] = dict(fields["texts"])
        for name in ("state_names", "action_names"):
            fields[name] = tuple(fields[name])
        return Episode(**fields)

    def _save_record(self, key: str, fields: Mapping[str, Any]) -> None:
        """Writes an episode's arrays, `columns` and JSON values to the episode cache."""
        arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
        facts = {name: value for name, value in fields.items() if name not in arrays}
        facts["columns"] = {}
        for column, values in fields["columns"].items():
            facts["columns"][column], arrays[f"columns/{column}"] = number_texts(values)
        with self._creating(key) as file:
            finish_entry(file, facts, arrays)

    def _load_record(self, key: str) -> dict[str, Any]:
        facts, arrays = read_entry(self.path(key))
        fields, columns = {**facts, **arrays}, {}
        for column, texts in facts["columns"].items():
            values = fields.pop(f"columns/{column}")
            columns[column] = values if texts is None else np.array(texts, object)[values]
        return fields | {"columns": columns}

    def in_use(self) -> list[str]:
        """Returns the keys of the cache files that a dataset uses, which `gc` must spare."""
        return [key for name in (IN_USE, TRANSFORMED_IN_USE) for key in self.get(name) or ()]

    def mark_in_use(self, name: str, keys: list[str]) -> None:
        """Records under `name` which cache files a dataset uses, so that `gc` spares them."""
        if keys != (self.get(name) or []):
            self.put(name, keys)

    @contextmanager
    def saving_stream(self, key: str, is_depth: bool) -> Iterator[StreamWriter]:
        """Yields a writer of JPEGs, whose cache file appears only if the `with` body succeeds."""
        with self._creating(key) as file:
            writer = StreamWriter(file, is_depth)
            yield writer
            writer.finish()

    def load_stream(self, key: str) -> StreamIndex:
        faults, arrays = read_entry(self.path(key))
        offset = np.cumsum(arrays["size"], dtype=np.uint64) - arrays["size"]
        arrays = {**arrays, "look": arrays["look"].view(LOOK)}  # an entry keeps no field names
        return StreamIndex(offset=offset, faults=dict(faults), **arrays)

    def has_video(self, key: str) -> bool:
        return (self._videos / key).exists()

    def video_size(self, key: str) -> int:
        return (self._videos / key).stat().st_size

    def save_video(self, key: str, mp4: bytes) -> None:
        """Saves an MP4 file in the cache under `key`, until the video shards are published."""
        self._videos.mkdir(parents=True, exist_ok=True)
        with replacing(self._videos / key, self.scratch) as file:
            finish_entry(file, None, {"mp4": np.frombuffer(mp4, np.uint8)})

    def load_video(self, key: str) -> bytes:
        return read_entry(str(self._videos / key))[1]["mp4"].tobytes()

    def video_keys(self) -> list[str]:
        return [path.name for path in self._videos.glob("*")]

    def drop_video_if_damaged(self, key: str) -> None:
        """Deletes a cached MP4 file if it fails its checksum, so that the build makes it again."""
        try:
            self.load_video(key)
        except DamagedCache:
            (self._videos / key).unlink(missing_ok=True)

    def drop_videos(self) -> None:
        shutil.rmtree(self._videos, ignore_errors=True)

    def drop_if_damaged(self, key: str) -> None:
        """Deletes a file of the episode cache if any part of it fails its checksum."""
        path = self.path(key)
        try:
            _, arrays = read_entry(path)
            with open(path, "rb") as file:
                for size, check in zip(
                    arrays.get("size", ()), arrays.get("check", ()), strict=True
                ):
                    if xxh3_64_intdigest(file.read(size)) != int(check):
                        raise damaged(path)
        except DamagedCache:
            Path(path).unlink(missing_ok=True)

    def put(self, name: str, value: Any) -> None:
        """Caches a JSON value under a name for the dataset's next build."""
        self.home.mkdir(parents=True, exist_ok=True)
        with replacing(self.home / name, self.home) as file:
            finish_entry(file, value, {})

    def get(self, name: str) -> Any:
        """Returns the JSON value that a build of the dataset cached under `name`, or None."""
        try:
            return read_entry(str(self.home / name))[0]
        except DamagedCache:
            return None

    def put_records(self, name: str, records: Iterable[Sequence[Any]], key: str = "") -> None:
        """Caches a tuple of JSON values for each episode or file, for the dataset's next build."""
        self.home.mkdir(parents=True, exist_ok=True)
        with replacing(self.home / name, self.home) as file:
            write_records(file, key, records)

    def get_records(self, name: str, key: str = "") -> Iterator[tuple[Any, ...]]:
        """Yields each episode's or file's cached tuple, up to any damage, if `key` matches."""
        return read_records(self.home / name, key)

    @contextmanager
    def _creating(self, key: str) -> Iterator[BinaryIO]:
        path = Path(self.path(key))
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, self.scratch) as file:
            yield file
