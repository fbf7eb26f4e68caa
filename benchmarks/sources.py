"""Replay buffers, and sources behind a URL."""

import os
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.measure import ROBODATA, Result, afresh, against, baseline, best
from robodata_pipeline_tests.support.hub import URL, HubServer
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.media import scenery
from robodata_pipeline_tests.support.replay_buffer import ends_of, joined_arrays, write_arrays
from robodata_pipeline_tests.support.takes import take


def replay_buffer(folder: Path) -> Iterator[Result]:
    """With the sizes, the type and the chunks of Push-T."""
    takes = [take(number, 125) for number in range(100)]
    scenes = np.array([scenery((96, 96), seed) for seed in range(50)], np.float32)
    arrays = joined_arrays(takes, ()) | {"img": np.resize(scenes, (12_500, 96, 96, 3))}
    write_arrays(folder / "source", ends_of(takes), arrays, rows=161)
    pack = [*ROBODATA, "pack", "--src", "source", "--out", "out"]
    ours, plain = best(
        afresh(pack, folder, "out"), afresh(baseline("replay_buffer", "source"), folder)
    )
    detail = f"{against(ours.wall, plain.wall)}; CPU {against(ours.cpu, plain.cpu)}"
    work = "Zarr to shards, 12,500 frames: time against only reading and encoding them"
    yield Result(work, ours.wall / plain.wall, detail)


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
        work = f"`stats` from a Hub on loopback, {what}: time against a local folder"
        yield Result(work, cost.wall / local.wall, against(cost.wall, local.wall))
