"""Looking into a LeRobot dataset from Python: `open_episodes` beside lerobot's own class."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import BUILD, CHECKOUT, ROUNDS, Result, against, python_in, run
from robodata_pipeline_tests.support import lerobot


def against_lerobot(episodes: int, folder: Path) -> Iterator[Result]:
    python = python_in("ROBODATA_TEST_LEROBOT")
    steps = inputs.video_dataset(folder / "source", episodes, 150)
    for number in range(1, episodes):  # one file for all, so that the build decodes it once
        (video := lerobot.video_path(folder / "source", number)).unlink()
        video.hardlink_to(lerobot.video_path(folder / "source", 0))
    inputs.configure(folder, shards=False, exports=["lerobot"])
    run(BUILD, folder)
    dataset = folder / "out/bench/exports/lerobot"

    def timings(python: str, reader: str) -> dict[str, float]:
        command = [python, "-m", "benchmarks.explorers", reader, str(dataset)]
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "hf")}
        printed = subprocess.check_output(command, cwd=CHECKOUT, env=environment)
        return json.loads(printed.splitlines()[-1])

    rounds = [(timings(sys.executable, "ours"), timings(python, "theirs")) for _ in range(ROUNDS)]
    for work in rounds[0][0]:
        ours, theirs = (min(taken[work] for taken in side) for side in zip(*rounds, strict=True))
        yield Result(
            f"{work}, {episodes:,} episodes of {steps} steps: CPU speed over `LeRobotDataset`",
            theirs / ours,
            against(ours, theirs),
        )
