"""Reading samples for training, on one core, with their images decoded."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import inputs
from benchmarks.measure import BUILD, CHECKOUT, Result, baseline, bytes_in, python_in, run


def against_webdataset(folder: Path) -> Iterator[Result]:
    inputs.shard_builder(folder / "source", 6000)
    ours, theirs = _race(folder, "stock", "out/bench", sys.executable, 5000)
    detail = f"{ours:.2f} ms against {theirs:.2f} ms; both read the same {_size(folder / 'out')}"
    yield Result(
        "The loader, two 224 px cameras: speed over webdataset, `np.load` and Pillow",
        theirs / ours,
        3,
        True,
        detail,
    )


def against_lerobot(folder: Path) -> Iterator[Result]:
    python = python_in("ROBODATA_BENCH_LEROBOT")
    os.environ["HF_HUB_OFFLINE"] = "1"
    np.save(folder / "frames.npy", np.array(list(inputs.camera_frames(100, (480, 640)))))
    run(baseline("record", python=python), folder)
    ours, theirs = _race(folder, "lerobot", "source", python, 350)
    sizes = f"{_size(folder / 'out')} on disk against {_size(folder / 'source')}"
    detail = f"{ours:.2f} ms against {theirs:.1f} ms; {sizes}"
    yield Result(
        "The loader, two 640x480 cameras: speed over `LeRobotDataset`, shuffled",
        theirs / ours,
        5,
        True,
        detail,
    )


def _race(folder: Path, rival: str, path: str, python: str, count: int) -> tuple[float, float]:
    """Our milliseconds for a sample, and the rival's."""

    def read(python: str, *arguments: object) -> float:
        command = [python, "-m", "benchmarks.readers", *map(str, arguments), str(count)]
        return 1000 * float(subprocess.check_output(command, cwd=CHECKOUT).split()[-1])

    inputs.configure(folder)
    run(BUILD, folder)
    rounds = [
        (read(sys.executable, "ours", folder / "out/bench"), read(python, rival, folder / path))
        for _ in range(3)
    ]
    return min(ours for ours, _ in rounds), min(theirs for _, theirs in rounds)


def _size(folder: Path) -> str:
    return f"{bytes_in(folder) / 1e6:,.1f} MB"
