"""Reads an exported LeRobot dataset the plain way, and asks real lerobot to."""

import json
import os
import pickle
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from robodata_pipeline_tests.support.takes import TASKS, read_picture

EXPORT = "out/arm/exports/lerobot"


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@dataclass
class ExportedEpisode:
    columns: dict
    tasks: list
    files: dict  # by camera
    starts: dict
    fps: float

    def images(self, camera):
        """Found by time, as strictly as lerobot does."""
        with av.open(str(self.files[camera])) as video:
            frames = {frame.time: frame.to_ndarray(format="rgb24") for frame in video.decode(0)}
        times = np.array(list(frames))
        gaps = np.abs(times - self.starts[camera] - self.columns["timestamp"])
        assert gaps.min(axis=1).max() < 1e-4
        assert gaps[-1].argmin() == len(times) - 1
        return [frames[time] for time in times[gaps.argmin(axis=1)]]


class ExportedSet:
    def __init__(self, root):
        self.root = Path(root)
        self.info, self.stats, self.modality = (
            json.loads((self.root / f"meta/{name}.json").read_text())
            for name in ("info", "stats", "modality")
        )
        self.cameras = [k for k, one in self.info["features"].items() if one["dtype"] == "video"]
        if self.info["codebase_version"] == "v3.0":
            self.listing = pq.read_table(self.root / "meta/episodes").to_pylist()
            self.tasks = pq.read_table(self.root / "meta/tasks.parquet")["task"].to_pylist()
        else:
            self.listing = lines(self.root / "meta/episodes.jsonl")
            self.tasks = [row["task"] for row in lines(self.root / "meta/tasks.jsonl")]
        self.episodes = list(map(self.read_episode, self.listing))

    def read_episode(self, row):
        def path(template, of, **more):
            place = {name: row.get(f"{of}/{name}") for name in ("chunk_index", "file_index")}
            number = {"episode_index": index, "episode_chunk": index // 1000}
            return self.root / self.info[template].format(**place, **number, **more)

        index = row["episode_index"]
        table = pq.read_table(path("data_path", "data")).filter(pc.field("episode_index") == index)
        columns = {
            key: np.array(values).reshape(row["length"], -1)
            for key, values in table.to_pydict().items()
            if not key.startswith("language_")
        }
        return ExportedEpisode(
            columns,
            [self.tasks[task] for task in columns["task_index"].ravel()],
            {key: path("video_path", f"videos/{key}", video_key=key) for key in self.cameras},
            {key: row.get(f"videos/{key}/from_timestamp", 0) for key in self.cameras},
            self.info["fps"],
        )

    def assert_holds(self, takes, cameras, steps=None):
        """`cameras` says what each feature shows, and `steps` which of a take's are kept."""
        assert self.cameras == list(cameras)
        first = 0
        for index, (episode, take) in enumerate(zip(self.episodes, takes, strict=True)):
            kept = np.arange(len(take))[(steps or {}).get(take.number, slice(None))]
            counted, columns = np.arange(len(kept)), episode.columns
            assert np.array_equal(columns["observation.state"], take.state[kept])
            assert np.array_equal(columns["action"], take.action[kept])
            assert columns["frame_index"].ravel().tolist() == counted.tolist()
            assert columns["index"].ravel().tolist() == (first + counted).tolist()
            assert set(columns["episode_index"].ravel()) == {index}
            assert set(episode.tasks) <= {TASKS[take.task], ""}
            for key, camera in cameras.items():
                shown = list(map(read_picture, episode.images(key)))
                assert shown == [(mark, camera) for mark in take.marks[kept]]
            first += len(kept)
        assert (self.info["total_frames"], self.info["total_episodes"]) == (first, len(takes))


def packets(path):
    with av.open(str(path)) as video:
        return [bytes(packet) for packet in video.demux(video=0) if packet.size]


def in_lerobot(folder, *arguments):
    """Runs the Python that has lerobot, with its caches in `folder`."""
    environment = os.environ | {"HF_HOME": str(folder / "huggingface"), "HF_HUB_OFFLINE": "1"}
    command = [os.environ["ROBODATA_TEST_LEROBOT"], "-I", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
    return done.stdout + done.stderr


def ask_lerobot(folder, code, *arguments):
    """Runs `code` with `arguments` at hand, and returns what it leaves in `answer`."""
    script = "\n".join(
        [
            "import pickle, sys",
            "from lerobot.datasets.lerobot_dataset import LeRobotDataset",
            "arguments = sys.argv[1:]",
            textwrap.dedent(code),
            "with open('answer', 'wb') as file: pickle.dump(answer, file)",
        ]
    )
    in_lerobot(folder, "-c", script, *arguments)
    return pickle.loads((folder / "answer").read_bytes())
