"""python -m benchmarks.readers READER FOLDER [OFFSET]...: prints the samples read in a second.

The offsets are the steps that each sample shows, as in `frames`.

Each reader imports its own libraries, since LeRobot lives in another environment.
"""

import io
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

BATCH = 64
CHUNK = 50


def our_samples(folder: Path) -> float:
    from robodata_pipeline.loader import open_dataset

    keep_to_cores(1)
    dataset = open_dataset(folder)  # imports PyTorch, as importing webdataset does
    return _rate_of_passes(lambda: sum(1 for _ in dataset))


def stock_samples(folder: Path) -> float:
    import numpy as np
    import webdataset
    from PIL import Image

    def samples() -> Iterator[Any]:
        shards = sorted(map(str, folder.glob("*/shard-*.tar")))
        for one in webdataset.WebDataset(shards, shardshuffle=False):
            images = [np.asarray(Image.open(io.BytesIO(one[f"cam{at}.jpg"]))) for at in range(2)]
            yield images, dict(np.load(io.BytesIO(one["meta.npz"]))), one["task.txt"].decode()

    keep_to_cores(1)
    return _rate_of_passes(lambda: sum(1 for _ in samples()))


def our_batches(folder: Path, *frames: int) -> float:
    from torch.utils.data import DataLoader

    from robodata_pipeline.loader import open_dataset

    keep_to_cores(2)
    dataset = open_dataset(folder, batch_size=BATCH, frames=frames or None)
    loader = DataLoader(dataset, batch_size=None)
    return _rate_of_passes(lambda: _count(loader, "state"))


def our_indexed(folder: Path) -> float:
    """Batches of samples in a random order, each of which is read and decoded on its own."""
    from torch.utils.data import BatchSampler, DataLoader, RandomSampler

    from robodata_pipeline.loader import open_indexed

    keep_to_cores(2)
    dataset = open_indexed(folder)
    sampler = BatchSampler(RandomSampler(dataset), BATCH, drop_last=False)
    loader = DataLoader(dataset, batch_size=None, sampler=sampler)
    return _rate_of_passes(lambda: _count(loader, "state"))


def decoding_alone(folder: Path) -> float:
    """The floor: two threads decode JPEGs that are in memory, into one array that they reuse."""
    import numpy as np
    import simplejpeg

    from robodata_pipeline.loader import open_dataset

    jpegs = [sample["jpegs"][0] for sample in open_dataset(folder, decode=False)]
    pixels = np.empty((2, BATCH // 2, *simplejpeg.decode_jpeg(jpegs[0]).shape), np.uint8)

    def decode(thread: int) -> int:
        for at, jpeg in enumerate(own := jpegs[thread::2]):
            simplejpeg.decode_jpeg(jpeg, buffer=pixels[thread, at % (BATCH // 2)], strict=False)
        return len(own)

    keep_to_cores(2)
    with ThreadPoolExecutor(2) as pool:
        return _rate_of_passes(lambda: sum(pool.map(decode, range(2))))


def lerobot_batches(folder: Path, *frames: int) -> float:
    """As `lerobot-train` reads them. The workers' start is not counted."""
    from lerobot.datasets.lerobot_dataset import LeRobotDataset, LeRobotDatasetMetadata
    from torch.utils.data import DataLoader

    keep_to_cores(2)
    meta = LeRobotDatasetMetadata("local/bench", folder)
    steps: dict[str, Iterable[int]] = {"action": range(CHUNK)}
    if frames:
        steps |= dict.fromkeys([*meta.camera_keys, "observation.state"], frames)
    seconds = {key: [step / meta.fps for step in some] for key, some in steps.items()}
    dataset = LeRobotDataset(
        "local/bench",
        folder,
        delta_timestamps=seconds,
        video_backend="torchcodec",
        return_uint8=True,
    )
    batches = iter(DataLoader(dataset, BATCH, shuffle=True, num_workers=2))
    _count(islice(batches, 2), "action")
    started = time.perf_counter()
    return _count(islice(batches, 12), "action") / (time.perf_counter() - started)


def keep_to_cores(count: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])


def _count(batches: Iterable[Any], field: str) -> int:
    return sum(len(batch[field]) for batch in batches)


def _rate_of_passes(read_all: Callable[[], int], seconds: float = 2) -> float:
    """Whole passes, each with its start."""
    count, started = 0, time.perf_counter()
    while (taken := time.perf_counter() - started) < seconds:
        count += read_all()
    return count / taken


if __name__ == "__main__":
    readers = [
        our_samples,
        stock_samples,
        our_batches,
        our_indexed,
        decoding_alone,
        lerobot_batches,
    ]
    reader = {one.__name__: one for one in readers}[sys.argv[1]]
    print(reader(Path(sys.argv[2]), *map(int, sys.argv[3:])))
