"""Which files, and which stretch of each video, belong to each episode."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robodata_pipeline import limits
from robodata_pipeline.errors import RobodataError
from robodata_pipeline.sources.arrow import open_parquet
from robodata_pipeline.sources.footage import Clip
from robodata_pipeline.sources.lerobot.info import Info, fill
from robodata_pipeline.sources.metadata import add_task, read_json_lines, reading

_CLIP_COLUMNS = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")


@dataclass(frozen=True, slots=True)
class EpisodeFiles:
    table: str
    clips: dict[str, Clip]  # by camera; a camera that the metadata does not place is absent

    def under(self, prefix: str) -> "EpisodeFiles":
        clips = {key: replace(clip, file=prefix + clip.file) for key, clip in self.clips.items()}
        return EpisodeFiles(prefix + self.table, clips)


def list_episodes(root: Path, info: Info) -> dict[int, EpisodeFiles]:
    videos = info.videos
    episodes: dict[int, EpisodeFiles] = {}
    for file in _listing_files(root, info):
        with reading(file):
            rows = _v3_rows(root / file) if info.is_v3 else read_json_lines(root / file)
            for row in rows:
                number = int(row["episode_index"])
                if not 0 <= number < limits.EPISODE_NUMBER:
                    raise ValueError(f"the episode number {number} is out of range")
                files = (
                    _v3_files(info, row, videos) if info.is_v3 else v2_files(info, number, videos)
                )
                if episodes.setdefault(number, files) != files:
                    raise ValueError(f"episode {number} is listed twice, with different files")
    return dict(sorted(episodes.items()))


def _listing_files(root: Path, info: Info) -> list[str]:
    if not info.is_v3:
        return ["meta/episodes.jsonl"]
    files = sorted(root.glob("meta/episodes/*/[!.]*.parquet"))
    if not files:
        raise RobodataError("meta/episodes/ holds no parquet file. Fetch the dataset again.")
    return [file.relative_to(root).as_posix() for file in files]


def v2_files(info: Info, number: int, videos: list[str]) -> EpisodeFiles:
    place = {"episode_index": number, "episode_chunk": number // info.chunks_size}
    clips = {key: Clip(fill(info.video_path, video_key=key, **place)) for key in videos}
    return EpisodeFiles(fill(info.data_path, **place), clips)


def _v3_rows(path: Path) -> list[dict[str, Any]]:
    with open_parquet(path) as parquet:
        wanted = ("episode_index", "data/", "videos/")
        columns = [name for name in parquet.schema_arrow.names if name.startswith(wanted)]
        return list(parquet.read(columns, use_threads=False).to_pylist())


def _v3_files(info: Info, row: dict[str, Any], videos: list[str]) -> EpisodeFiles:
    clips = {}
    for key in videos:
        place: list[Any] = [row.get(f"videos/{key}/{column}") for column in _CLIP_COLUMNS]
        if all(value is not None and math.isfinite(value) for value in place):
            chunk, file, start, end = place
            path = fill(
                info.video_path, video_key=key, chunk_index=int(chunk), file_index=int(file)
            )
            clips[key] = Clip(path, float(start), float(end))
    chunk, file = int(row["data/chunk_index"]), int(row["data/file_index"])
    return EpisodeFiles(fill(info.data_path, chunk_index=chunk, file_index=file), clips)


def read_tasks(root: Path) -> dict[int, str]:
    """Empty where the dataset has no task file."""
    tasks: dict[int, str] = {}
    if (root / "meta/tasks.parquet").exists():
        with reading("meta/tasks.parquet"), open_parquet(root / "meta/tasks.parquet") as parquet:
            for row in parquet.read(use_threads=False).to_pylist():
                # pandas names the column after its index, which older writers left unnamed.
                text = row["task"] if "task" in row else row["__index_level_0__"]
                add_task(tasks, row["task_index"], text)
    elif (root / "meta/tasks.jsonl").exists():
        with reading("meta/tasks.jsonl"):
            for row in read_json_lines(root / "meta/tasks.jsonl"):
                add_task(tasks, row["task_index"], row["task"])
    return dict(sorted(tasks.items()))
