"""HDF5, RLDS, replay buffers, plain files, a reader of the user's, and sources behind a URL."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks import inputs
from benchmarks.measure import (
    BUILD,
    PACK,
    ROBODATA,
    Cost,
    Result,
    afresh,
    against,
    against_with_cpu,
    baseline,
    best,
    let_files_settle,
    python_in,
)
from robodata_pipeline_tests.support.files import csv_text, put, save
from robodata_pipeline_tests.support.hub import URL, HubServer
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.media import scenery
from robodata_pipeline_tests.support.replay_buffer import ends_of, joined_arrays, write_arrays
from robodata_pipeline_tests.support.rlds import leaf, write_rlds
from robodata_pipeline_tests.support.takes import take

READER = """
import h5py

def read(path):
    with h5py.File(path) as file:
        state, frames = file["observations/qpos"][:], dict(file["observations/images"])
        yield {"state": state, "action": file["action"][:], "frames": frames}
"""


def _over(work: str, ours: Cost, plain: Cost, what: str) -> Result:
    detail = against_with_cpu(ours, plain)
    return Result(f"{work}: time over {what}", ours.wall / plain.wall, detail)


def aloha(folder: Path) -> Iterator[Result]:
    inputs.aloha(folder / "source", 16)
    (folder / "rig.py").write_text(READER)
    let_files_settle()

    def build(**settings: object) -> Cost:
        inputs.configure(folder, image={"size": 224}, **settings)
        return afresh(BUILD, folder, "out", ".robodata/cache")()

    plain, ours, own = best(
        afresh(baseline("aloha"), folder), build, lambda: build(format="rig.py:read"), rounds=2
    )
    work = "16 episodes of raw 640x480 HDF5 to shards at 224 px"
    yield _over(work, ours, plain, "only scaling and encoding with Pillow")
    yield _over("The same by a reader of your own", own, ours, "the built-in one")


def rlds(folder: Path) -> Iterator[Result]:
    reading = baseline("rlds", python=python_in("ROBODATA_TEST_TENSORFLOW"))
    jpegs = [inputs.jpeg_of(frame, 90) for frame in inputs.camera_frames(50, (256, 256))]
    shards = [[take(20 * shard + at, 50) for at in range(20)] for shard in range(16)]
    for one in chain.from_iterable(shards):
        one.action[:, -1] = 0
    write_rlds(
        folder / "source",
        {"train": shards},
        lambda take: {"steps/observation/image": jpegs},
        {"image": leaf("image", "uint8", 256, 256, 3), "wrist": None, "depth": None},
    )
    ours, theirs = best(
        afresh([*PACK, "--action", "action/move"], folder, "out"), afresh(reading, folder)
    )
    yield _over("RLDS to shards, 16,000 JPEGs", ours, theirs, "only decoding them with `tf.data`")


def replay_buffer(folder: Path) -> Iterator[Result]:
    """With the sizes, the type and the chunks of Push-T."""
    takes = [take(number, 125) for number in range(100)]
    scenes = np.array([scenery((96, 96), seed) for seed in range(50)], np.float32)
    arrays = joined_arrays(takes, ()) | {"img": np.resize(scenes, (12_500, 96, 96, 3))}
    write_arrays(folder / "source", ends_of(takes), arrays, rows=161)
    ours, plain = best(
        afresh(PACK, folder, "out"), afresh(baseline("replay_buffer", "source"), folder)
    )
    yield _over("Zarr to shards, 12,500 frames", ours, plain, "only reading and encoding them")


def plain_files(folder: Path) -> Iterator[Result]:
    scenes = np.array([scenery((480, 640), seed) for seed in range(200)])
    for kind, count, length in (("small", 5000, 100), ("source", 4, len(scenes))):
        for number in range(count):
            episode, stem = take(number, length, 14, 14), folder / kind / f"episode_{number}"
            images = {"rgb": scenes} if kind == "source" else {}
            save(stem.with_suffix(".npz"), state=episode.state, action=episode.action, **images)
            put(stem.with_suffix(".json"), {"instruction": "pick up the cube", "fps": 10})
    for number in range(2000):
        put(folder / f"tables/episode_{number}.csv", csv_text(take(number, 100, 14, 14)))
    for work, source, command in (
        ("`stats` of 5,000 npz files", "small", [*ROBODATA, "stats", "small"]),
        ("`stats` of 2,000 CSV files", "tables", [*ROBODATA, "stats", "tables"]),
        ("Four npz files of 184 MB to shards", "source", PACK),
    ):
        ours, plain = best(
            afresh(command, folder, "out"), afresh(baseline("plain_files", source), folder)
        )
        yield _over(work, ours, plain, "a plain NumPy loop")


def fetching(folder: Path) -> Iterator[Result]:
    write_v2(folder / "source", [take(number, 200) for number in range(1000)], [])
    with HubServer() as hub, patch.dict(os.environ, hub.environment(folder / "hf-home")):
        hub.entries_per_page = 1000
        hub.commit(folder / "source")
        first, again, local = best(
            afresh([*ROBODATA, "stats", URL], folder, ".robodata"),
            afresh([*ROBODATA, "stats", URL], folder),
            afresh([*ROBODATA, "stats", "source"], folder),
        )
    for what, cost in (("fetching 1,000 tables", first), ("with all fetched", again)):
        work = f"`stats` from a Hub on loopback, {what}: time over a local folder"
        yield Result(work, cost.wall / local.wall, against(cost.wall, local.wall))
