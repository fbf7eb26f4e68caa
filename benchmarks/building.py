"""Packing, decoding, and builds with nothing to do."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import (
    BUILD,
    PACK,
    Cost,
    Result,
    afresh,
    against,
    baseline,
    best,
    let_files_settle,
    run,
)
from robodata_pipeline.storage import page_cache


def pack(samples: int, folder: Path) -> Iterator[Result]:
    inputs.shard_builder(folder / "source", samples)
    plain, ours = best(
        afresh(baseline("pack", "source", "out"), folder, "out"), afresh(PACK, folder, "out")
    )
    work = f"`robodata pack`, {samples:,} samples"
    yield Result(
        f"{work}: speed over the plain way", plain.wall / ours.wall, against(ours.wall, plain.wall)
    )
    detail = f"the plain way takes {plain.megabytes:.0f} MB"
    yield Result(f"{work}: largest process", ours.megabytes, detail, " MB")


def repack(folder: Path) -> Iterator[Result]:
    inputs.shard_builder(folder / "source", 90_000)
    inputs.configure(folder)
    let_files_settle()
    run(BUILD, folder)
    (folder / "out").rename(folder / "packed")
    copy = afresh(["sh", "-c", "cp -r --reflink=never packed out && sync"], folder, "out")
    copy()  # brings its input into memory
    copying, ours = best(copy, afresh(BUILD, folder, "out"))
    work = "Re-pack of 90,000 samples from a warm cache: time over `cp` and `sync`"
    yield Result(work, ours.wall / copying.wall, against(ours.wall, copying.wall))

    def cold(measure: Callable[[], Cost], source: str, memory: int | None = None) -> Cost:
        inputs.configure(folder, memory=memory)
        for path in filter(Path.is_file, (folder / source).rglob("*")):
            with open(path, "rb") as file:
                page_cache.forget(file.fileno())
        return measure()

    build = partial(cold, afresh(BUILD, folder, "out"), ".robodata/cache")
    copying, *builds = best(partial(cold, copy, "packed"), build, partial(build, 300), rounds=2)
    for how, ours in zip(("", ", in two passes with 300 MB"), builds, strict=True):
        work = f"The same with the file cache emptied{how}"
        yield Result(work, ours.wall / copying.wall, against(ours.wall, copying.wall))


def jpeg(folder: Path) -> Iterator[Result]:
    inputs.video_dataset(folder / "source", 25, 150)
    converting = [sys.executable, "-m", "benchmarks.video_frames"]
    decoding, ours = best(afresh(baseline("decode", "source"), folder), afresh(converting, folder))
    work = "AV1 640x480 to 224 px JPEG, frames alone: CPU time over decoding alone"
    yield Result(work, ours.cpu / decoding.cpu, against(ours.cpu, decoding.cpu))


def video(folder: Path) -> Iterator[Result]:
    def first_build(workers: int) -> Cost:
        inputs.configure(folder, workers, image={"size": [224, 224]})
        return afresh(BUILD, folder, "out", ".robodata/cache")()

    inputs.video_dataset(folder / "source", 200, 150)
    let_files_settle()
    decoding, one, two = best(
        afresh(baseline("decode", "source"), folder),
        partial(first_build, 1),
        partial(first_build, 2),
        rounds=2,
    )
    work = "AV1 640x480 to shards at 224 px, whole build"
    yield Result(
        f"{work}: CPU time over decoding alone",
        two.cpu / decoding.cpu,
        against(two.cpu, decoding.cpu),
    )
    yield Result(
        f"{work}: speed of two workers over one", one.wall / two.wall, against(two.wall, one.wall)
    )

    added = []
    for episodes in (201, 202, 203):
        inputs.video_dataset(folder / "source", episodes, 150)
        added.append(run(BUILD, folder).wall)
    work = "One episode added to those 200: speed over the first build"
    yield Result(work, two.wall / min(added), against(min(added), two.wall))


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
    yield Result(work, ours.wall / importing.wall, detail)
