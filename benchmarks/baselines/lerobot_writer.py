"""Writes source/ again with lerobot's own writer, which encodes the frames as they are added.

The arguments are `video` or `hdf5`, and the episodes to leave out.
"""

import sys
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq
from lerobot.datasets.lerobot_dataset import LeRobotDataset

KEYS = "observation.state", "action", "observation.images.top"


def from_video():
    files = (sorted(Path("source").rglob(pattern)) for pattern in ("*.parquet", "*.mp4"))
    for table, video in zip(*files, strict=True):
        columns = pq.read_table(table).to_pydict()
        with av.open(str(video)) as container:
            images = (frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))
            yield *(np.array(columns[key], np.float32) for key in KEYS[:2]), images


def from_hdf5():
    import h5py

    for path in sorted(Path("source").glob("*.hdf5")):
        with h5py.File(path) as file:
            yield file["observations/qpos"][:], file["action"][:], file["observations/images/top"]


def create(state, action, image):
    features = {
        key: {"dtype": "float32", "shape": values.shape, "names": None}
        for key, values in zip(KEYS, (state, action), strict=False)
    }
    sides = ["height", "width", "channels"]
    features[KEYS[2]] = {"dtype": "video", "shape": image.shape, "names": sides}
    # With a shorter queue, it drops the frames that come faster than a camera's.
    return LeRobotDataset.create(
        "bench/written",
        30,
        features,
        root="written",
        streaming_encoding=True,
        encoder_queue_maxsize=1000,
    )


dataset = None
for number, episode in enumerate(from_hdf5() if sys.argv[1] == "hdf5" else from_video()):
    if str(number) not in sys.argv[2:]:
        for step in zip(*episode, strict=True):
            dataset = create(*step) if dataset is None else dataset
            dataset.add_frame({**dict(zip(KEYS, step, strict=True)), "task": "move"})
        dataset.save_episode()
dataset.finalize()
