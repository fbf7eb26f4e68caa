"""python -m benchmarks.explorers ours|theirs FOLDER: prints the CPU seconds of each piece of work.

Each side imports its own libraries, since LeRobot lives in another environment.
"""

import json
import random
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

IMPORT, OPEN, STATES = "Importing", "Opening", "All states"
IN_ORDER, AT_RANDOM = "All frames of four episodes, in order", "One frame at random"
EPISODES_WATCHED, RANDOM_FRAMES = 4, 50

seconds: dict[str, float] = {}


@contextmanager
def timed(work: str, times: int = 1) -> Iterator[None]:
    started = time.process_time()
    yield
    seconds[work] = (time.process_time() - started) / times


def ours(folder: str) -> None:
    with timed(IMPORT):
        import numpy as np

        from robodata_pipeline import open_episodes
    with timed(OPEN):
        episodes = open_episodes(folder)
    with timed(STATES):
        np.concatenate([episode.state for episode in episodes])
    with timed(IN_ORDER):
        for episode in episodes[:EPISODES_WATCHED]:
            for _ in episode.images("top"):
                pass
    with timed(AT_RANDOM, RANDOM_FRAMES):
        for _ in range(RANDOM_FRAMES):
            random.choice(random.choice(episodes).images("top"))


def theirs(folder: str) -> None:
    with timed(IMPORT):
        import numpy as np
        from lerobot.datasets.lerobot_dataset import LeRobotDataset
    with timed(OPEN):
        dataset = LeRobotDataset(
            "local/bench", folder, video_backend="torchcodec", return_uint8=True
        )
    with timed(STATES):  # its quickest way, which skips the videos and the conversion to tensors
        np.asarray(dataset.hf_dataset.with_format("numpy")["observation.state"][:])
    with timed(IN_ORDER):
        for index in range(dataset.meta.episodes[EPISODES_WATCHED - 1]["dataset_to_index"]):
            dataset[index]
    with timed(AT_RANDOM, RANDOM_FRAMES):
        for _ in range(RANDOM_FRAMES):
            dataset[random.randrange(len(dataset))]


if __name__ == "__main__":
    random.seed(0)
    {"ours": ours, "theirs": theirs}[sys.argv[1]](sys.argv[2])
    print(json.dumps(seconds))
