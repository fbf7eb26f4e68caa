"""Numbers a dataset's episodes, and names its tables and videos.

Trainers open those files as they go, and a build may replace the dataset meanwhile. So each name
holds a key of the content: a trainer then finds the file that it expects, or none.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

from robodata_pipeline.core.batching import batched
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.versions import EXPORTS_VERSION
from robodata_pipeline.exports.columns import steps_key
from robodata_pipeline.exports.lerobot.cameras import PlannedVideo
from robodata_pipeline.exports.lerobot.columns import ColumnPlan, ExportedColumns
from robodata_pipeline.ingest.reader import Accepted

CHUNK = 1000  # files in a folder
VALUES_IN_A_TABLE = 5_000_000

# v3 leaves a file's numbers to the writer, so they hold the key.
V3_DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
V3_VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
# v2.1 numbers its files by position, so its templates hold a key of the whole dataset.
V2_DATA = "data/chunk-{episode_chunk:03d}-KEY/episode_{episode_index:06d}.parquet"
V2_VIDEO = "videos/chunk-{episode_chunk:03d}-KEY/{video_key}/episode_{episode_index:06d}.mp4"
_KEY_DIGITS = 10**8


class Timing(NamedTuple):
    """The rate and the LeRobot version of an export, which together decide its timestamps."""

    rate: Fraction
    is_v3: bool


@dataclass(frozen=True)
class ExportedEpisode:
    """One episode's place in a LeRobot export: its index, first row, task numbers and videos."""

    accepted: Accepted
    index: int
    first_row: int
    tasks: Mapping[int, int]  # from its own task numbers to the export's
    annotations: Mapping[int, int]  # likewise, of the task numbers that its annotations hold
    videos: Mapping[str, PlannedVideo]  # by feature
    columns: ExportedColumns

    def __len__(self) -> int:
        return self.accepted.info.steps


@dataclass(frozen=True)
class TableFile:
    """A parquet file of steps in a LeRobot export, with the episodes that it holds."""

    name: str
    key: str
    place: tuple[int, int]
    entries: list[ExportedEpisode]


class ExportLayout:
    """The plan of a LeRobot export: its episode and task numbers, and its files' names.

    Each of the `episodes` comes with its videos, by feature.
    """

    def __init__(
        self,
        episodes: Sequence[tuple[Accepted, Mapping[str, PlannedVideo]]],
        clock: Timing,
        plan: ColumnPlan,
    ):
        self.clock, self.columns = clock, plan.columns
        episodes = sorted(episodes, key=lambda episode: episode[0].number)
        annotated = [plan.annotations.get(accepted.number, {}) for accepted, _ in episodes]
        texts = [*plan.first_tasks]
        texts += [text or "" for accepted, _ in episodes for text in accepted.texts.values()]
        texts += [text for annotations in annotated for text in annotations.values()]
        numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        self.tasks = list(numbers)
        self.data_path, self.video_path = V3_DATA, V3_VIDEO
        if not clock.is_v3:
            steps = [(steps_key(accepted), [*accepted.texts.items()]) for accepted, _ in episodes]
            shown = [[video.key for video in videos.values()] for _, videos in episodes]
            key = key_of(steps, shown, str(clock.rate), repr(self.columns), self.tasks)[:12]
            self.data_path = V2_DATA.replace("KEY", key)
            self.video_path = V2_VIDEO.replace("KEY", key)
        self.entries: list[ExportedEpisode] = []
        self.rows = 0
        for index, (accepted, videos) in enumerate(episodes):
            tasks = {task: numbers[text or ""] for task, text in accepted.texts.items()}
            named = {key: self._named(video, key, accepted, index) for key, video in videos.items()}
            annotations = {task: numbers[text] for task, text in annotated[index].items()}
            self.entries.append(
                ExportedEpisode(accepted, index, self.rows, tasks, annotations, named, self.columns)
            )
            self.rows += accepted.info.steps
        self.videos = [(entry, video) for entry in self.entries for video in entry.videos.values()]
        self.tables = list(self._tables())

    def keys(self) -> dict[str, str]:
        """Returns a content hash of each parquet file and video of a LeRobot export, by name."""
        tables = {table.name: table.key for table in self.tables}
        return tables | {video.name: video.key for _, video in self.videos}

    def _named(
        self, video: PlannedVideo, feature: str, accepted: Accepted, index: int
    ) -> PlannedVideo:
        # By the source's number, so that dropping an episode renames no other's v3 video.
        place = _place(accepted.number, video.key)
        return replace(video, name=_name(self.video_path, place, index, feature), place=place)

    def _tables(self) -> Iterator[TableFile]:
        width = sum(self.entries[0].accepted.info.widths)
        width += sum(math.prod(feature.column.shape) for feature in self.columns.features.values())
        described = key_of(repr(self.columns))
        enough = VALUES_IN_A_TABLE if self.clock.is_v3 else 0
        for number, entries in enumerate(batched(self.entries, lambda e: len(e) * width, enough)):
            content = [
                (
                    steps_key(entry.accepted),
                    entry.index,
                    entry.first_row,
                    [*entry.tasks.items()],
                    [*entry.annotations.items()],
                )
                for entry in entries
            ]
            key = key_of(EXPORTS_VERSION, str(self.clock), described, content)
            place = _place(number, key)
            yield TableFile(_name(self.data_path, place, number), key, place, entries)


def _place(number: int, key: str) -> tuple[int, int]:
    """Returns the chunk_index and file_index that name a data or video file in LeRobot v3.

    The file_index ends in digits of the content hash `key`, so that new content gets a new name. It
    always has the same length, since lerobot sorts file names as text.
    """
    chunk, position = divmod(number, CHUNK)
    return chunk, (CHUNK + position) * _KEY_DIGITS + int(key, 16) % _KEY_DIGITS


def _name(template: str, place: tuple[int, int], index: int, feature: str = "") -> str:
    return template.format(
        video_key=feature,
        chunk_index=place[0],
        file_index=place[1],
        episode_chunk=index // CHUNK,
        episode_index=index,
    )
