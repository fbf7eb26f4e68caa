"""Reading a mixture of many datasets, beside one dataset that holds the same episodes.

`python -m benchmarks.mixing PATH` reads one of them, and prints what that cost.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from benchmarks import inputs
from benchmarks.measure import CHECKOUT, Result
from benchmarks.readers import BATCH, keep_to_cores
from robodata_pipeline import build
from robodata_pipeline.loader import open_dataset

DATASETS, EPISODES_EACH, STEPS = 40, 2, 200
ROUNDS = 6  # more than elsewhere, since single readings of one dataset can differ twofold
SAMPLES_READ = 49_152  # three of the widest shuffle windows
NAMES = ["x", "y", "z", "roll", "pitch", "yaw", "gripper", "torso"]


class Reading(NamedTuple):
    """What it cost to open a dataset or mixture and to read batches from it."""

    first_batch: float  # seconds, with the opening
    rate: float  # samples a second after that
    cpu: float  # seconds for each of those samples
    megabytes: float  # by which the process grew at most


def against_one(folder: Path) -> Iterator[Result]:
    inputs.video_dataset(folder / "source", DATASETS * EPISODES_EACH, STEPS, size=(224, 224))
    for label, shards in (("JPEG", True), ("video", "video")):
        many, one = quickest_readings(_build(folder, shards))
        work = f"A mixture of {DATASETS} datasets, {label} shards at 224 px"
        detail = f"{one.first_batch:.2f} s for one dataset"
        yield Result(f"{work}: first batch", many.first_batch, detail, " s")
        detail = f"{many.rate:,.0f} samples a second against {one.rate:,.0f}; "
        detail += f"{many.cpu * 1e6:.0f} µs of CPU each against {one.cpu * 1e6:.0f}"
        yield Result(f"{work}: speed over one dataset", 100 * many.rate / one.rate, detail, "%")
        detail = f"{many.megabytes:.0f} MB against {one.megabytes:.0f} MB"
        yield Result(f"{work}: memory over one dataset", many.megabytes / one.megabytes, detail)


def _build(folder: Path, shards: bool | str) -> list[Path]:
    """Builds a mixture whose datasets differ in their dimensions' order, and the one dataset."""
    datasets: dict[str, object] = {"one": {}}
    for number in range(DATASETS):
        names = [NAMES[(number + at) % len(NAMES)] for at in range(6)]
        first = number * EPISODES_EACH
        datasets[f"part_{number}"] = {
            "episodes": {"include": [*range(first, first + EPISODES_EACH)]},
            "transforms": [{"rename": {"state": names, "action": names}}],
        }
    mixture = {"parts": ["part_*"], "cameras": ["top"], "state": NAMES, "action": NAMES}
    config = {
        "output": f"out-{shards}",
        "workers": 1,
        "defaults": {"path": "source", "shards": shards, "image": {"size": 224}},
        "datasets": datasets,
        "mixtures": {"many": mixture},
    }
    (file := folder / "datasets.yaml").write_text(yaml.safe_dump(config))
    return [Path(build(file, name).manifest_path) for name in ("many", "one")]


def quickest_readings(paths: list[Path]) -> list[Reading]:
    """Reads the datasets in turns, each time in a new process, and returns each one's quickest."""
    rounds = [list(map(_read_apart, paths)) for _ in range(ROUNDS)]
    return [max(own, key=lambda read: read.rate) for own in zip(*rounds, strict=True)]


def _read_apart(path: Path) -> Reading:
    command = [sys.executable, "-m", "benchmarks.mixing", str(path)]
    return Reading(*json.loads(subprocess.check_output(command, cwd=CHECKOUT)))


def _read(path: str) -> Reading:
    import torch  # noqa: F401, since a trainer has imported it before it opens a dataset

    keep_to_cores(2)
    memory, opened = _megabytes(), time.perf_counter()
    batches = iter(open_dataset(path, batch_size=BATCH, samples_per_epoch=SAMPLES_READ))
    next(batches)
    started, cpu = time.perf_counter(), time.process_time()
    count = sum(len(batch["state"]) for batch in batches)
    rate, cpu = count / (time.perf_counter() - started), (time.process_time() - cpu) / count
    return Reading(started - opened, rate, cpu, _megabytes() - memory)


def _megabytes() -> float:
    """Returns the most memory that this process has held since its program began, on Linux."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


if __name__ == "__main__":
    print(json.dumps(_read(sys.argv[1])))
