"""Has LeRobot itself write a two-camera dataset, with its default settings, from frames.npy."""

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

CAMERAS = ("observation.images.top", "observation.images.wrist")
VECTORS = ("observation.state", "action")

if __name__ == "__main__":
    frames, random = np.load("frames.npy"), np.random.default_rng(0)
    video = {"dtype": "video", "shape": frames.shape[1:], "names": ["height", "width", "channels"]}
    vector = {"dtype": "float32", "shape": (6,), "names": None}
    features = dict.fromkeys(CAMERAS, video) | dict.fromkeys(VECTORS, vector)
    dataset = LeRobotDataset.create("local/bench", 10, features, root="source")
    for _ in range(4):
        for frame in frames:
            arrays = {key: random.normal(size=6).astype(np.float32) for key in VECTORS}
            dataset.add_frame(
                {**dict.fromkeys(CAMERAS, frame), **arrays, "task": "pick up the cube"}
            )
        dataset.save_episode()
    dataset.finalize()
