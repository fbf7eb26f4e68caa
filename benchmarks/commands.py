"""Every other command and interface, on a small and a large dataset, each beside its floor."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import (
    BUILD,
    ROBODATA,
    Cost,
    Result,
    afresh,
    against,
    baseline,
    best,
    let_files_settle,
    run,
)

IMAGE = {"size": [224, 224]}
IN_PYTHON = "from robodata_pipeline import build; build('datasets.yaml', 'bench')"
_OPENING = """
import sys
sys.modules["torch"] = None  # its import is the trainer's cost
from robodata_pipeline.loader import open_dataset
next(iter(open_dataset("out/bench")))
"""
FIRST_SAMPLE: list[object] = [sys.executable, "-c", _OPENING]
HASHING = """
import hashlib, pathlib
for shard in pathlib.Path("out").rglob("*.tar"):
    hashlib.file_digest(shard.open("rb"), "sha256")
"""
IN_DAGSTER = ["-m", "dagster", "job", "execute", "-m", "robodata_pipeline.definitions"]
IN_DAGSTER += ["-j", "build_dataset", "--tags", '{"dagster/partition": "bench"}']


def _python(code: str) -> list[object]:
    return [sys.executable, "-c", code]


def _over(work: str, ours: Cost, floor: Cost, what: str) -> Result:
    detail = f"{against(ours.wall, floor.wall)}; {ours.megabytes:.0f} MB"
    return Result(f"{work}: time over {what}", ours.wall / floor.wall, detail)


def interfaces(folder: Path) -> Iterator[Result]:
    inputs.video_dataset(folder / "source", 4, 150)
    inputs.configure(folder, image=IMAGE)
    let_files_settle()
    ways = {
        "in Python": _python(IN_PYTHON),
        "by `robodata build`": BUILD,
        "by `dagster job execute`": [sys.executable, *IN_DAGSTER],
    }
    floor, *costs = best(
        afresh(baseline("decode", "source"), folder),
        *(afresh(command, folder, "out", ".robodata/cache") for command in ways.values()),
    )
    for way, cost in zip(ways, costs, strict=True):
        yield _over(f"A first build of 4 episodes {way}", cost, floor, "decoding on one core")


def upkeep(episodes: int, folder: Path) -> Iterator[Result]:
    steps = inputs.video_dataset(folder / "source", episodes, 150)
    inputs.configure(folder, image=IMAGE)
    let_files_settle()
    run(BUILD, folder)
    size, started = f"{episodes * steps:,} samples", "starting Python with NumPy"
    start = _python("import numpy")

    def adding() -> Cost:
        (folder / "other.yaml").unlink(missing_ok=True)
        return run([*ROBODATA, "--config", "other.yaml", "add", "source"], folder)

    commands = {
        "`add`": adding,
        "`status`": afresh([*ROBODATA, "status"], folder),
        "`episodes`": afresh([*ROBODATA, "episodes", "bench"], folder),
        "`report`": afresh([*ROBODATA, "report", "bench"], folder),
        "`gc`": afresh([*ROBODATA, "gc", "--yes"], folder),
        "The loader's first sample": afresh(FIRST_SAMPLE, folder),
    }
    floor, *costs = best(afresh(start, folder), *commands.values())
    for command, cost in zip(commands, costs, strict=True):
        yield _over(f"{command}, {size}", cost, floor, started)

    verifying = afresh([*ROBODATA, "verify", "bench"], folder)
    floor, ours = best(afresh(_python(HASHING), folder), verifying)
    yield _over(f"`verify`, {size}", ours, floor, "SHA-256 on one core")

    copy = afresh(["sh", "-c", "cp -r --reflink=never out copy && sync"], folder, "copy")
    (floor,), costs = best(copy), []
    for scale in (2, 3):
        change = {"rescale": {"action": {0: {"scale": scale}}}}
        turn = {"of": "state", "dimensions": [3, 4, 5], "from": "euler_xyz", "to": "rot6d"}
        transforms = ["trim_idle", change, {"rotation": turn | {"degrees": True}}]
        inputs.configure(folder, image=IMAGE, transforms=transforms)
        costs.append(run(BUILD, folder))
    ours = min(costs, key=lambda cost: cost.wall)
    yield _over(f"A build after three transforms change, {size}", ours, floor, "`cp` and `sync`")
