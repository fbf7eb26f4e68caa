"""Reading gzip HDF5 images."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from benchmarks import inputs
from benchmarks.measure import ROUNDS, Result, against
from robodata_pipeline.sources.hdf5.files import each_row
from robodata_pipeline_tests.support import hdf5
from robodata_pipeline_tests.support.takes import take


def gzip_images(folder: Path) -> Iterator[Result]:
    images = np.array(list(inputs.camera_frames(40, (240, 424))))
    trials = [take(number, 40, 8, 8) for number in range(4)]
    hdf5.write_roboset(folder / "a.h5", trials, lambda take, camera: images)

    def seconds(read: Callable[[Any], Iterable[Any]]) -> float:
        started = time.process_time()
        with h5py.File(folder / "a.h5") as file:
            for trial in file.values():
                for camera in ("rgb_left", "rgb_right", "rgb_top"):
                    list(read(trial["data"][camera]))
        return time.process_time() - started

    rounds = [(seconds(lambda found: found[:]), seconds(each_row)) for _ in range(ROUNDS)]
    theirs, ours = map(min, zip(*rounds, strict=True))
    work = "Reading RoboSet's gzip images: speed over h5py"
    yield Result(work, theirs / ours, against(ours, theirs))
