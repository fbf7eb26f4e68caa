"""Makes the files under meta/ and scores/ of a LeRobot export."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from robodata_pipeline.core.arrays import StatsTable
from robodata_pipeline.core.columns import LANGUAGE_EVENTS, LANGUAGE_PERSISTENT, Column
from robodata_pipeline.core.errors import readable
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.source import Vector
from robodata_pipeline.exports.cameras import IMAGES
from robodata_pipeline.exports.columns import free_name, tag_types
from robodata_pipeline.exports.lerobot import LeRobotExporter
from robodata_pipeline.exports.lerobot.columns import ANNOTATION, COUNTERS, SUBTASK
from robodata_pipeline.exports.lerobot.layout import CHUNK, ExportedEpisode, ExportLayout, TableFile
from robodata_pipeline.exports.lerobot.scores import score_file
from robodata_pipeline.exports.lerobot.statistics import ExportStatistics
from robodata_pipeline.exports.lerobot.tables import arrow_array, parquet_bytes
from robodata_pipeline.exports.lerobot.videos import WrittenVideo
from robodata_pipeline.exports.versions import INFO, STATS
from robodata_pipeline.format.manifest import ACTION, STATE, json_bytes
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.reader import Accepted
from robodata_pipeline.stats import groot
from robodata_pipeline.stats.exact import STATISTICS

Row = dict[str, Any]

# One file, since lerobot's merging loses track of any other.
V3_EPISODES = "meta/episodes/chunk-000/file-000.parquet"
# What a row of the episodes' listing has of its own, besides keys with a slash.
_LISTED = ("episode_index", "tasks", "length", "dataset_from_index", "dataset_to_index")
_TAG_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


class MetadataFiles:
    """Makes the files that describe a whole LeRobot export, such as info.json and stats.json.

    They are written anew for each version.
    """

    def __init__(
        self, layout: ExportLayout, catalog: Catalog, context: Context, options: LeRobotExporter
    ):
        self._reader = catalog.reader(context.cache)
        self.repo_id = options.repo_id or f"local/{context.name}"
        self._tags = _tag_fields(catalog.episodes)
        self._layout, self._catalog, self._version = layout, catalog, options.version
        self._robot_type = options.robot_type or catalog.source.robot_type
        source, (states, actions) = catalog.source, catalog.widths
        self._columns = {
            STATE: _feature("float32", [states], source.state.names_for(states)),
            ACTION: _feature("float32", [actions], source.action.names_for(actions)),
            "timestamp": _feature("float32", [1]),
            **{name: _feature("int64", [1]) for name in COUNTERS},
            **{
                name: _column_feature(name, feature.column)
                for name, feature in layout.columns.features.items()
            },
        }
        for_groot = context.config.stats_formats.get("groot")
        self._has_fingerprints = bool(for_groot and for_groot.fingerprints)

    def key(self) -> str:
        """Hashes a LeRobot export's metadata: features, instructions, tags and robot type."""
        layout = self._layout
        plain = self._version, self._robot_type, self._has_fingerprints, layout.tasks
        repo_id = self.repo_id if layout.columns.scores else None
        episodes = [(_origin(entry), self._tags_of(entry)) for entry in layout.entries]
        return key_of(plain, repo_id, self._columns, self._modality(), episodes)

    def names(self) -> list[str]:
        own = ["meta/tasks.jsonl", "meta/episodes.jsonl", "meta/episodes_stats.jsonl"]
        if self._layout.clock.is_v3:
            own = [V3_EPISODES, "meta/tasks.parquet"]
        if self._layout.columns.subtasks:
            own.append("meta/subtasks.parquet")
        own += [f"scores/{name}.parquet" for name in self._layout.columns.scores]
        return [*own, "meta/origins.jsonl", "meta/modality.json", STATS, INFO]

    def contents(
        self, videos: Mapping[str, WrittenVideo], stats: ExportStatistics
    ) -> Iterator[Iterable[bytes]]:
        """Yields the bytes of each metadata file of a LeRobot export, in the order of `names`."""
        layout = self._layout
        if layout.clock.is_v3:
            yield [parquet_bytes(self._v3_rows(table, videos, stats) for table in layout.tables)]
            yield [_numbered_texts("task", layout.tasks)]
        else:
            texts = enumerate(layout.tasks)
            yield _lines({"task_index": at, "task": readable(text)} for at, text in texts)
            yield _lines(self._listed(entry) | self._tags_of(entry) for entry in layout.entries)
            yield _lines(
                {"episode_index": entry.index, "stats": self._for_lerobot(stats.of_episode(entry))}
                for entry in layout.entries
            )
        if layout.columns.subtasks:
            # lerobot finds a subtask by its row, so a number that no step has gets an empty one.
            by_number = {number: text for text, number in layout.columns.subtasks.items()}
            rows = [by_number.get(number, "") for number in range(max(by_number) + 1)]
            yield [_numbered_texts(SUBTASK, rows)]
        for signals in layout.columns.scores.values():
            yield [score_file(signals, layout, self._reader, self.repo_id)]
        yield _lines(map(_origin, layout.entries))
        yield [json_bytes(self._modality())]
        for_trainer = self._for_lerobot if layout.clock.is_v3 else self._for_groot
        yield [json_bytes(for_trainer(stats.whole))]
        yield [json_bytes(self._info(videos))]

    def _for_lerobot(self, stats: StatsTable) -> StatsTable:
        """Drops the statistics of non-camera columns named like "image", which lerobot refuses."""
        features = self._layout.columns.features
        return {name: stats[name] for name in stats if "image" not in name or name not in features}

    def _for_groot(self, stats: StatsTable) -> Row:
        """Cuts a LeRobot v2.1 stats.json down to the float features and statistics GR00T uses.

        That does lerobot no harm, since it reads a v2.1 dataset's statistics from another file.
        """
        floats = {key: kind for key, kind in self._columns.items() if "float" in kind["dtype"]}
        table: Row = {key: {name: stats[key][name] for name in STATISTICS} for key in floats}
        return table | (groot.fingerprints(floats) if self._has_fingerprints else {})

    def _listed(self, entry: ExportedEpisode) -> Row:
        tasks = [readable(self._layout.tasks[task]) for task in dict.fromkeys(entry.tasks.values())]
        return {"episode_index": entry.index, "tasks": tasks, "length": len(entry)}

    def _tags_of(self, entry: ExportedEpisode) -> Row:
        """Returns an episode's tags, named and typed as in LeRobot's episode metadata."""
        tags = entry.accepted.info.tags
        return {name: kind(tags[tag]) for tag, (name, kind) in self._tags.items() if tag in tags}

    def _v3_rows(
        self, table: TableFile, videos: Mapping[str, WrittenVideo], stats: ExportStatistics
    ) -> pa.Table:
        """Returns LeRobot v3's episode metadata for one data file. A missing tag is null."""
        rows = pa.Table.from_pylist(
            [self._v3_row(entry, table, videos, stats) for entry in table.entries]
        )
        tags = [self._tags_of(entry) for entry in table.entries]
        for name, kind in self._tags.values():
            values = [own.get(name) for own in tags]
            rows = rows.append_column(name, pa.array(values, _TAG_TYPES[kind]))
        return rows

    def _v3_row(
        self,
        entry: ExportedEpisode,
        table: TableFile,
        videos: Mapping[str, WrittenVideo],
        stats: ExportStatistics,
    ) -> Row:
        row = self._listed(entry)
        row["data/chunk_index"], row["data/file_index"] = table.place
        row["dataset_from_index"] = entry.first_row
        row["dataset_to_index"] = entry.first_row + len(entry)
        for feature, video in entry.videos.items():
            of, lead = f"videos/{feature}", videos[video.name].lead
            row[f"{of}/chunk_index"], row[f"{of}/file_index"] = video.place
            row[f"{of}/from_timestamp"] = float(lead / self._layout.clock.rate)
            row[f"{of}/to_timestamp"] = float((lead + len(entry)) / self._layout.clock.rate)
        for feature, figures in self._for_lerobot(stats.of_episode(entry)).items():
            row |= {f"stats/{feature}/{name}": values for name, values in figures.items()}
        return row | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}

    def _info(self, videos: Mapping[str, WrittenVideo]) -> Row:
        layout = self._layout
        count, first = len(layout.entries), layout.entries[0]
        rate = layout.clock.rate
        fps = int(rate) if rate.denominator == 1 else float(rate)
        v2_totals = {"total_videos": len(layout.videos), "total_chunks": -(-count // CHUNK)}
        cameras = {key: _camera_feature(videos[v.name], fps) for key, v in first.videos.items()}
        return {
            "codebase_version": self._version,
            "robot_type": self._robot_type,
            "total_episodes": count,
            "total_frames": layout.rows,
            "total_tasks": len(layout.tasks),
            **({} if layout.clock.is_v3 else v2_totals),
            "chunks_size": CHUNK,
            "fps": fps,
            "splits": {"train": f"0:{count}"},
            "data_path": layout.data_path,
            "video_path": layout.video_path if cameras else None,
            "features": cameras | self._columns,
        }

    def _modality(self) -> Row:
        """Returns GR00T's modality.json, which names state and action parts, cameras and tasks."""
        catalog, cameras = self._catalog, self._layout.entries[0].videos
        widths = catalog.train[0].info.key_widths
        features = self._layout.columns.features
        annotations = [name for name, feature in features.items() if feature.indexes_tasks]
        by_task = {"original_key": "task_index"}
        return {
            "state": _groups(catalog.source.state, catalog.widths[0], widths),
            "action": _groups(catalog.source.action, catalog.widths[1], widths),
            "video": {key.removeprefix(IMAGES): {"original_key": key} for key in cameras},
            "annotation": {
                **{name.removeprefix(ANNOTATION): {} for name in annotations},
                # Its configurations use either name for the instruction.
                "human.task_description": by_task,
                "human.action.task_description": by_task,
            },
        }


def _feature(dtype: str, shape: list[int], names: Sequence[str] = ()) -> Row:
    return {"dtype": dtype, "shape": shape, "names": list(names) or None}


def _column_feature(name: str, column: Column) -> Row:
    if column.is_text:
        is_language = name in (LANGUAGE_PERSISTENT, LANGUAGE_EVENTS)
        return _feature("language" if is_language else "string", [1])
    return _feature(column.dtype, list(column.shape or [1]), column.names)


def _tag_fields(episodes: Sequence[Accepted]) -> dict[str, tuple[str, type]]:
    """Returns each tag's name in LeRobot's episode metadata, and one type for all its values."""
    fields: dict[str, tuple[str, type]] = {}
    taken = set(_LISTED)
    for tag, kind in tag_types(episodes).items():
        name = free_name(tag.replace("/", "."), taken)
        taken.add(name)
        fields[tag] = name, kind
    return fields


def _numbered_texts(name: str, texts: Sequence[str]) -> bytes:
    """Returns LeRobot's tasks.parquet or subtasks.parquet, with the texts as pandas' index."""
    numbers, described = f"{name}_index", []
    for column, kind, stored in ((numbers, "int64", "int64"), (name, "unicode", "object")):
        types = {"pandas_type": kind, "numpy_type": stored, "metadata": None}
        described.append({"name": column, "field_name": column, **types})
    pandas = {"index_columns": [name], "column_indexes": [], "columns": described}
    columns = {numbers: np.arange(len(texts)), name: np.array(texts, object)}
    table = pa.table({column: arrow_array(values) for column, values in columns.items()})
    return parquet_bytes(iter([table.replace_schema_metadata({"pandas": json.dumps(pandas)})]))


def _camera_feature(video: WrittenVideo, fps: float) -> Row:
    info = {
        "video.height": video.height,
        "video.width": video.width,
        "video.codec": video.codec,
        "video.pix_fmt": video.pixels,
        "video.is_depth_map": False,
        "video.fps": fps,
        "video.channels": 3,
        "has_audio": False,
    }
    return _feature("video", [*video.size, 3], ["height", "width", "channels"]) | {"info": info}


def _groups(vector: Vector, width: int, key_widths: Mapping[str, int]) -> Row:
    """Divides a state or action into named ranges of dimensions, for GR00T's modality.json.

    It uses the ranges that the source names, or else one for each column that the vector was joined
    from. Failing both, it separates "gripper" from "arm" by the dimensions' names.
    """
    bounds = dict(vector.groups)
    if not bounds:
        labels = [
            key.replace("/", ".").rpartition(".")[2]
            for key in vector.keys
            for _ in range(key_widths.get(key, 0))
        ]
        if len(vector.keys) < 2 or len(labels) != width:
            names = vector.names_for(width) or [""] * width
            labels = ["gripper" if "gripper" in name.lower() else "arm" for name in names]
            labels = labels if "gripper" in labels else ["all"] * width
        start = 0
        for label, run in groupby(labels):
            end = start + len([*run])
            bounds[f"{label}_{start}" if label in bounds else label] = start, end
            start = end
    return {name: {"start": start, "end": end} for name, (start, end) in bounds.items()}


def _origin(entry: ExportedEpisode) -> Row:
    accepted = entry.accepted
    return {
        "episode_index": entry.index,
        "episode": accepted.number,
        "source": accepted.episode.name,
        "source_steps": accepted.source_ranges or [[0, len(entry)]],
    }


def _lines(rows: Iterable[Row]) -> Iterator[bytes]:
    return (f"{json.dumps(row)}\n".encode() for row in rows)
