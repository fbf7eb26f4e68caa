"""Writes takes as LeRobot datasets."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robodata_pipeline_tests.support.media import encode, write_video
from robodata_pipeline_tests.support.takes import TASKS, picture

FPS = 10
V2_DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
V2_VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
V3_DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
V3_VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"


def key(camera):
    return f"observation.images.{camera}"


def table_path(root, number):
    return root / V2_DATA.format(episode_chunk=number // 1000, episode_index=number)


def video_path(root, number, camera="top"):
    place = {"episode_chunk": number // 1000, "episode_index": number}
    return root / V2_VIDEO.format(video_key=key(camera), **place)


def vectors(array):
    offsets = np.arange(len(array) + 1, dtype=np.int32) * array.shape[1]
    return pa.ListArray.from_arrays(offsets, array.ravel())


def table_of(take, **replaced):
    frames = np.arange(len(take))
    columns = {
        "observation.state": vectors(take.state),
        "action": vectors(take.action),
        "timestamp": (frames / FPS).astype(np.float32),
        "frame_index": frames,
        "episode_index": np.full(len(take), take.number),
        "task_index": np.full(len(take), take.task),
    }
    return pa.table(columns | replaced)


def write_table(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def edit_json(path, change):
    values = json.loads(path.read_text())
    change(values)
    path.write_text(json.dumps(values))


def _write_info(root, version, data, video, takes, cameras, camera_type):
    features = {
        name: {
            "dtype": "float32",
            "shape": [width],
            "names": [f"{name[0]}{i}" for i in range(width)],
        }
        for name, width in (
            ("observation.state", takes[0].state.shape[1]),
            ("action", takes[0].action.shape[1]),
        )
    }
    features |= {key(camera): {"dtype": camera_type, "shape": [48, 80, 3]} for camera in cameras}
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 1000, "features": features}
    (root / "meta").mkdir(parents=True, exist_ok=True)
    (root / "meta/info.json").write_text(
        json.dumps(info | {"data_path": data, "video_path": video})
    )


def write_v2(root, takes, cameras=("top", "wrist"), stills=None, tasks=TASKS, **video):
    """Files that exist already are kept. `stills` is an image format to embed instead of video."""
    _write_info(root, "v2.1", V2_DATA, V2_VIDEO, takes, cameras, "image" if stills else "video")
    write_lines(
        root / "meta/tasks.jsonl", ({"task_index": i, "task": t} for i, t in enumerate(tasks))
    )
    episodes = (
        {"episode_index": take.number, "length": len(take), "tasks": [tasks[take.task]]}
        for take in takes
    )
    write_lines(root / "meta/episodes.jsonl", episodes)
    for take in takes:
        if table_path(root, take.number).exists():
            continue
        embedded = {}
        for camera in cameras:
            images = (picture(mark, camera) for mark in take.marks)
            if stills:
                embedded[key(camera)] = [{"bytes": encode(i, stills), "path": "x"} for i in images]
            else:
                write_video(video_path(root, take.number, camera), images, fps=FPS, **video)
        write_table(table_path(root, take.number), table_of(take, **embedded))
    return root


def write_v3(root, takes, per_file=None, task_column="task", tasks=TASKS, **video):
    """`per_file` gives each camera's episodes in one MP4. Tables roll after three."""
    per_file = {"top": 100, "wrist": 2} if per_file is None else per_file
    _write_info(root, "v3.0", V3_DATA, V3_VIDEO, takes, per_file, "video")
    # Not in the order of their numbers, to catch a look-up by position.
    listed = {"task_index": list(range(len(tasks)))[::-1], task_column: tasks[::-1]}
    write_table(root / "meta/tasks.parquet", pa.table(listed))
    rows = [
        {
            "episode_index": take.number,
            "length": len(take),
            "tasks": [tasks[take.task]],
            "data/chunk_index": 0,
            "data/file_index": position // 3,
        }
        for position, take in enumerate(takes)
    ]
    for first in range(0, len(takes), 3):
        table = pa.concat_tables(table_of(take) for take in takes[first : first + 3])
        write_table(root / V3_DATA.format(chunk_index=0, file_index=first // 3), table)
    for camera, count in per_file.items():
        for file, first in enumerate(range(0, len(takes), count)):
            group, start = takes[first : first + count], 0.0
            path = root / V3_VIDEO.format(video_key=key(camera), chunk_index=0, file_index=file)
            write_video(
                path, (picture(m, camera) for t in group for m in t.marks), fps=FPS, **video
            )
            for row, take in zip(rows[first:], group, strict=False):
                end = start + len(take.marks) / FPS
                place = {"chunk_index": 0, "file_index": file}
                place |= {"from_timestamp": start, "to_timestamp": end}
                row |= {f"videos/{key(camera)}/{name}": value for name, value in place.items()}
                start = end
    write_table(root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(rows))
    return root


def edit_listing(root, change):
    """`change` alters the list of the episodes' rows, of either version."""
    if (path := root / "meta/episodes.jsonl").exists():
        change(rows := [json.loads(line) for line in path.read_text().splitlines()])
        write_lines(path, rows)
    else:
        path = root / "meta/episodes/chunk-000/file-000.parquet"
        change(rows := pq.read_table(path).to_pylist())
        pq.write_table(pa.Table.from_pylist(rows), path)


def edit_info(root, **values):
    edit_json(root / "meta/info.json", lambda info: info.update(values))
