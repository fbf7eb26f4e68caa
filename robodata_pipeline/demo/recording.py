"""Records the synthetic arm as a LeRobot v2.1 dataset."""

import json
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robodata_pipeline.demo.arm import (
    HEIGHT,
    JOINTS,
    TASKS,
    WIDTH,
    Demonstration,
    demonstrate,
    render,
)
from robodata_pipeline.storage.atomic import held_folder

EPISODES = 24
FPS = 15
CAMERAS = {"observation.images.top": "top", "observation.images.wrist": "wrist"}

_DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
_VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"


def write_recording(folder: Path) -> None:
    """Writes the demo's LeRobot dataset to a folder, which appears whole or not at all."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with held_folder(folder.parent) as scratch:
        root = scratch / folder.name
        episodes = [demonstrate(seed) for seed in range(EPISODES)]
        first_row = 0
        for number, episode in enumerate(episodes):
            place = {"episode_chunk": 0, "episode_index": number}
            _write_table(root / _DATA.format(**place), episode, number, first_row)
            for key, camera in CAMERAS.items():
                _write_video(root / _VIDEO.format(video_key=key, **place), episode, camera)
            first_row += len(episode.state)
        _write_meta(root / "meta", episodes)
        root.rename(folder)


def _write_table(path: Path, episode: Demonstration, number: int, first_row: int) -> None:
    frames = np.arange(len(episode.state))
    vector = pa.list_(pa.float32(), len(JOINTS))
    columns = {
        "observation.state": pa.array(episode.state.tolist(), vector),
        "action": pa.array(episode.action.tolist(), vector),
        "timestamp": (frames / FPS).astype(np.float32),
        "frame_index": frames,
        "episode_index": np.full_like(frames, number),
        "index": first_row + frames,
        "task_index": np.full_like(frames, episode.task),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:  # pyarrow itself takes only paths that are UTF-8
        pq.write_table(pa.table(columns), file)


def _write_video(path: Path, episode: Demonstration, camera: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", FPS, {"crf": "18", "preset": "veryfast"})
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = HEIGHT, WIDTH, "yuv420p"
        encoder.thread_count = 1  # the encoder's bytes depend on it
        for state in episode.state:
            image = np.asarray(render(state, episode.cubes, camera))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())


def _write_meta(folder: Path, episodes: list[Demonstration]) -> None:
    vector = {"dtype": "float32", "shape": [len(JOINTS)], "names": JOINTS}
    video = {
        "dtype": "video",
        "shape": [HEIGHT, WIDTH, 3],
        "names": ["height", "width", "channels"],
    }
    counters = ("frame_index", "episode_index", "index", "task_index")
    info = {
        "codebase_version": "v2.1",
        "robot_type": "planar_arm",
        "total_episodes": len(episodes),
        "total_frames": sum(len(episode.state) for episode in episodes),
        "total_tasks": len(TASKS),
        "chunks_size": 1000,
        "fps": FPS,
        "data_path": _DATA,
        "video_path": _VIDEO,
        "features": {
            "observation.state": vector,
            "action": vector,
            **dict.fromkeys(CAMERAS, video),
            "timestamp": {"dtype": "float32", "shape": [1], "names": None},
            **{name: {"dtype": "int64", "shape": [1], "names": None} for name in counters},
        },
    }
    lists: dict[str, list[dict[str, object]]] = {
        "tasks": [{"task_index": index, "task": task} for index, task in enumerate(TASKS)],
        "episodes": [
            {"episode_index": number, "tasks": [TASKS[episode.task]], "length": len(episode.state)}
            for number, episode in enumerate(episodes)
        ],
    }
    folder.mkdir()
    (folder / "info.json").write_text(json.dumps(info, indent=2))
    for name, rows in lists.items():
        (folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
