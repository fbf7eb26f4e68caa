"""The exports."""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import yaml

from benchmarks import inputs
from benchmarks.measure import (
    BUILD,
    Result,
    afresh,
    against,
    against_with_cpu,
    baseline,
    best,
    python_in,
    run,
)
from robodata_pipeline_tests.support import hdf5, lerobot
from robodata_pipeline_tests.support.media import decibels
from robodata_pipeline_tests.support.takes import take

SHRINK = [sys.executable, "-m", "benchmarks.demo_frames"]


def tfrecords(folder: Path) -> Iterator[Result]:
    plain = baseline("tfrecord", python=python_in("ROBODATA_TEST_TENSORFLOW"))
    images = np.array(list(inputs.camera_frames(40, (240, 424))))
    trials = [take(number, 40, 8, 8, np.float16) for number in range(20)]
    hdf5.write_roboset(folder / "source/a.h5", trials, lambda take, camera: images)
    shutil.copy(folder / "source/a.h5", folder / "source/b.h5")
    inputs.configure(folder, cameras=[], exports=["tfrecord"])
    theirs, ours = best(
        afresh(plain, folder, "out"), afresh(BUILD, folder, "out", ".robodata/cache"), rounds=2
    )
    work = "RoboSet to TFRecord, 40 trials: speed over the plain way with TensorFlow"
    yield Result(work, theirs.wall / ours.wall, against(ours.wall, theirs.wall))


def rlds(episodes: int, folder: Path) -> Iterator[Result]:
    writer = baseline("tfds_writer", python=python_in("ROBODATA_TEST_TENSORFLOW"))
    steps = inputs.video_dataset(folder / "source", episodes, 300)
    # TensorFlow encodes JPEGs at a quality of 95.
    exports = {"rlds": {"name": "bench"}}
    inputs.configure(folder, shards=False, image={"quality": 95}, exports=exports)
    theirs, ours = best(
        afresh(writer, folder, "written"), afresh(BUILD, folder, "out", ".robodata"), rounds=1
    )
    for root in ("written", "out/bench/exports/rlds"):
        info = json.loads((folder / root / "bench/1.0.0/dataset_info.json").read_text())
        assert sum(map(int, info["splits"][0]["shardLengths"])) == episodes
    work = f"LeRobot to RLDS, {episodes} episodes: speed of the first build over TFDS's own writer"
    detail = f"{against_with_cpu(ours, theirs)}; {episodes * steps:,} frames"
    yield Result(work, theirs.wall / ours.wall, detail)


def lerobot_from_lerobot(folder: Path) -> Iterator[Result]:
    writer = baseline("lerobot_writer", "video", python=python_in("ROBODATA_TEST_LEROBOT"))
    inputs.video_dataset(folder / "source", 26, 300)
    lerobot.edit_info(folder / "source", fps=30)
    dropped = [3, 14, 15]
    edits = {"episodes": {number: {"drop": True} for number in dropped}}
    (folder / "edits.yaml").write_text(yaml.safe_dump(edits))
    inputs.configure(folder, shards=False, edits="edits.yaml", exports=["lerobot"])
    work = "LeRobot to LeRobot, 3 of 26 episodes dropped"
    yield _against_writer(work, [*writer, *dropped], folder)


def lerobot_from_hdf5(folder: Path) -> Iterator[Result]:
    writer = baseline("lerobot_writer", "hdf5", python=python_in("ROBODATA_TEST_LEROBOT"))
    inputs.aloha(folder / "source", 12)
    # lerobot's defaults.
    encoding = {"codec": "av1", "crf": 30, "preset": 12, "gop": 2}
    inputs.configure(folder, fps=30, shards=False, exports={"lerobot": encoding})
    yield _against_writer("HDF5 to LeRobot, 12 episodes, both as AV1", writer, folder)


def _against_writer(work: str, writer: list[object], folder: Path) -> Result:
    theirs, ours = best(
        afresh(writer, folder, "written"), afresh(BUILD, folder, "out", ".robodata"), rounds=1
    )
    counts = [
        json.loads((folder / root / "meta/info.json").read_text())["total_frames"]
        for root in ("written", "out/bench/exports/lerobot")
    ]
    assert counts[0] == counts[1]
    detail = f"{against_with_cpu(ours, theirs)}; {counts[0]:,} frames"
    work = f"{work}: speed of the first build over lerobot's streaming writer"
    return Result(work, theirs.wall / ours.wall, detail)


def frames(folder: Path) -> Iterator[Result]:
    jpegs = [inputs.jpeg_of(frame, 90) for frame in inputs.camera_frames(20, (720, 1280))]
    for name, demos, steps in (("short", 8, 100), ("long", 1, 1000)):
        for number in range(demos):
            hdf5.write_droid(
                demo := folder / name / f"source/demo{number}", take(number, steps, 8, 8)
            )
            for camera in hdf5.DROID_CAMERAS:
                (inside := demo / "recordings/frames" / camera).mkdir(parents=True)
                for step in range(steps):
                    (inside / f"{step}.jpg").write_bytes(jpegs[step % len(jpegs)])
    short = folder / "short"
    plain, ours = best(afresh(baseline("frames"), short), afresh(SHRINK, short), rounds=2)
    work = "2,400 JPEG frames from 720p to 224 px"
    yield Result(
        f"{work}: speed over a plain loop", plain.wall / ours.wall, against(ours.wall, plain.wall)
    )
    pictures = (
        np.fromfile(short / f"demo0-hand_camera.{way}", np.uint8).reshape(-1, 224, 224, 3)[
            :, 49:175
        ]
        for way in ("ours", "plain")
    )
    yield Result(
        f"{work}: likeness to its result",
        min(map(decibels, *pictures)),
        "the worst frame, padding aside",
        " dB",
    )
    long = run(SHRINK, folder / "long")
    detail = f"{long.megabytes:.0f} MB against {ours.megabytes:.0f} MB"
    yield Result(
        "The same with ten times longer episodes: largest process",
        long.megabytes / ours.megabytes,
        detail,
    )
