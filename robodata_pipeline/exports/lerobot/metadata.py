"""The files under meta/."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import pyarrow as pa

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.errors import readable
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.source import StatsTable, Vector
from robodata_pipeline.exports.lerobot import LeRobot
from robodata_pipeline.exports.lerobot.cameras import IMAGES
from robodata_pipeline.exports.lerobot.layout import CHUNK, Entry, Layout, Table
from robodata_pipeline.exports.lerobot.statistics import Statistics
from robodata_pipeline.exports.lerobot.tables import COUNTERS, parquet_bytes
from robodata_pipeline.exports.lerobot.videos import VideoFacts
from robodata_pipeline.exports.versions import INFO, STATS
from robodata_pipeline.format.manifest import ACTION, STATE, json_bytes
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.stats import groot
from robodata_pipeline.stats.exact import STATISTICS

Row = dict[str, Any]

# One file, since lerobot's merging loses track of any other.
_V3_EPISODES = "meta/episodes/chunk-000/file-000.parquet"
# LeRobot takes the instruction from pandas' index, and without this the index is the row's number.
_TASK_AS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {
            "name": name,
            "field_name": name,
            "pandas_type": kind,
            "numpy_type": stored,
            "metadata": None,
        }
        for name, kind, stored in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


class Metadata:
    def __init__(self, layout: Layout, catalog: Catalog, config: DatasetConfig, options: LeRobot):
        self._layout, self._catalog, self._version = layout, catalog, options.version
        self._robot_type = options.robot_type or catalog.source.robot_type
        source, (states, actions) = catalog.source, catalog.widths
        self._columns = {
            STATE: _feature("float32", [states], source.state.names_for(states)),
            ACTION: _feature("float32", [actions], source.action.names_for(actions)),
            "timestamp": _feature("float32", [1]),
            **{name: _feature("int64", [1]) for name in COUNTERS},
        }
        for_groot = config.stats_formats.get("groot")
        self._has_fingerprints = bool(for_groot and for_groot.fingerprints)

    def key(self) -> str:
        """Of all that the files say, besides what follows from the tables and the videos."""
        layout = self._layout
        plain = self._version, self._robot_type, self._has_fingerprints, layout.tasks
        return key_of(plain, self._columns, self._modality(), [*map(_origin, layout.entries)])

    def names(self) -> list[str]:
        own = ["meta/tasks.jsonl", "meta/episodes.jsonl", "meta/episodes_stats.jsonl"]
        if self._layout.clock.is_v3:
            own = [_V3_EPISODES, "meta/tasks.parquet"]
        return [*own, "meta/origins.jsonl", "meta/modality.json", STATS, INFO]

    def contents(
        self, videos: Mapping[str, VideoFacts], stats: Statistics
    ) -> Iterator[Iterable[bytes]]:
        """The pieces of each file, in the order of `names`."""
        layout = self._layout
        tasks = [{"task_index": at, "task": readable(text)} for at, text in enumerate(layout.tasks)]
        if layout.clock.is_v3:
            rows = ([self._v3_row(e, t, videos, stats) for e in t.entries] for t in layout.tables)
            yield [parquet_bytes(map(pa.Table.from_pylist, rows))]
            indexed = {"pandas": json.dumps(_TASK_AS_INDEX)}
            yield [parquet_bytes(iter([pa.Table.from_pylist(tasks, metadata=indexed)]))]
        else:
            yield _lines(tasks)
            yield _lines(map(self._listed, layout.entries))
            yield _lines(
                {"episode_index": entry.index, "stats": stats.of_episode(entry)}
                for entry in layout.entries
            )
        yield _lines(map(_origin, layout.entries))
        yield [json_bytes(self._modality())]
        yield [json_bytes(stats.whole if layout.clock.is_v3 else self._for_groot(stats.whole))]
        yield [json_bytes(self._info(videos))]

    def _for_groot(self, stats: StatsTable) -> Row:
        """Keeps what GR00T can use of a v2.1 stats.json. lerobot reads another file there."""
        floats = {key: kind for key, kind in self._columns.items() if kind["dtype"] == "float32"}
        table: Row = {key: {name: stats[key][name] for name in STATISTICS} for key in floats}
        return table | (groot.fingerprints(floats) if self._has_fingerprints else {})

    def _listed(self, entry: Entry) -> Row:
        tasks = [readable(self._layout.tasks[task]) for task in dict.fromkeys(entry.tasks.values())]
        return {"episode_index": entry.index, "tasks": tasks, "length": len(entry)}

    def _v3_row(
        self, entry: Entry, table: Table, videos: Mapping[str, VideoFacts], stats: Statistics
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
        for feature, figures in stats.of_episode(entry).items():
            row |= {f"stats/{feature}/{name}": values for name, values in figures.items()}
        return row | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}

    def _info(self, videos: Mapping[str, VideoFacts]) -> Row:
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
        """GR00T's names for parts of the state and the action, the cameras and the instruction."""
        catalog, cameras = self._catalog, self._layout.entries[0].videos
        widths = catalog.train[0].info.key_widths
        by_task = {"original_key": "task_index"}
        return {
            "state": _groups(catalog.source.state, catalog.widths[0], widths),
            "action": _groups(catalog.source.action, catalog.widths[1], widths),
            "video": {key.removeprefix(IMAGES): {"original_key": key} for key in cameras},
            # Its configurations use either name.
            "annotation": {
                "human.task_description": by_task,
                "human.action.task_description": by_task,
            },
        }


def _feature(dtype: str, shape: list[int], names: Sequence[str] = ()) -> Row:
    return {"dtype": dtype, "shape": shape, "names": list(names) or None}


def _camera_feature(video: VideoFacts, fps: float) -> Row:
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
    """The source's own groups; else its keys; else runs of dimensions named as a gripper or not."""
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


def _origin(entry: Entry) -> Row:
    accepted = entry.accepted
    return {
        "episode_index": entry.index,
        "episode": accepted.planned.episode.number,
        "source": accepted.planned.episode.name,
        "source_steps": accepted.source_ranges or [[0, len(entry)]],
    }


def _lines(rows: Iterable[Row]) -> Iterator[bytes]:
    return (f"{json.dumps(row)}\n".encode() for row in rows)
