"""Packing, decoding, and builds with nothing to do."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import ROBODATA, Result, afresh, baseline, best, let_files_settle, run

BUILD = [*ROBODATA, "build"]


def pack(folder: Path) -> Iterator[Result]:
    inputs.shard_builder(folder / "source", 30_000)
    plain, ours = best(
        afresh(baseline("pack", "source", "out"), folder, "out"),
        afresh([*ROBODATA, "pack", "--src", "source", "--out", "out"], folder, "out"),
    )
    work, detail = (
        "`robodata pack`, 30,000 samples",
        f"{ours.wall:.2f} s against {plain.wall:.1f} s",
    )
    yield Result(f"{work}: speed over the plain way", plain.wall / ours.wall, 5, True, detail)
    detail = f"the plain way takes {plain.megabytes:.0f} MB"
    yield Result(f"{work}: largest process", ours.megabytes, 500, False, detail, " MB")


def video(folder: Path) -> Iterator[Result]:
    inputs.video_dataset(folder / "source", 80, 150)
    inputs.configure(folder, image={"size": [224, 224]})
    decoding, ours = best(
        afresh(baseline("decode", "source"), folder),
        afresh(BUILD, folder, "out", ".robodata/cache"),
    )
    detail = f"{ours.cpu:.1f} s against {decoding.cpu:.1f} s, 12,000 frames"
    work = "AV1 640x480 to shards at 224 px: CPU time over decoding alone"
    yield Result(work, ours.cpu / decoding.cpu, 1.5, False, detail)


def nothing_to_do(folder: Path) -> Iterator[Result]:
    inputs.video_dataset(folder / "source", 1000, 10, (64, 64), ("top", "wrist"))
    inputs.configure(folder)
    let_files_settle()
    run(BUILD, folder)
    importing, ours = best(
        afresh([sys.executable, "-c", "import dagster"], folder), afresh(BUILD, folder), rounds=7
    )
    work = "`robodata build` with nothing to do, 1,000 episodes: time over `import dagster`"
    detail = f"{ours.wall:.2f} s against {importing.wall:.2f} s"
    yield Result(work, ours.wall / importing.wall, 4, False, detail)
