"""python -m benchmarks.readers READER FOLDER COUNT: prints a sample's seconds, on one core.

Each reader imports its own libraries, since LeRobot lives in another environment.
"""

import io
import os
import random
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

WARM_UP = 50


def ours(folder: Path) -> Iterator[Any]:
    from robodata_pipeline.loader import open_dataset

    return iter(open_dataset(folder))


def stock(folder: Path) -> Iterator[Any]:
    import numpy as np
    import webdataset
    from PIL import Image

    for sample in webdataset.WebDataset(
        sorted(map(str, folder.glob("*/shard-*.tar"))), shardshuffle=False
    ):
        images = [np.asarray(Image.open(io.BytesIO(sample[f"cam{at}.jpg"]))) for at in range(2)]
        yield images, dict(np.load(io.BytesIO(sample["meta.npz"]))), sample["task.txt"].decode()


def lerobot(folder: Path) -> Iterator[Any]:
    import torch
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    torch.set_num_threads(1)
    chunk = {"action": [step / 10 for step in range(50)]}
    dataset = LeRobotDataset("local/bench", folder, delta_timestamps=chunk)
    return (dataset[at] for at in random.Random(0).sample(range(len(dataset)), len(dataset)))


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    reader, count = (
        {"ours": ours, "stock": stock, "lerobot": lerobot}[sys.argv[1]],
        int(sys.argv[3]),
    )
    samples = reader(Path(sys.argv[2]))
    assert sum(1 for _ in islice(samples, WARM_UP)) == WARM_UP
    started = time.perf_counter()
    assert sum(1 for _ in islice(samples, count)) == count
    print((time.perf_counter() - started) / count)
