"""`robodata stats`."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import (
    ROBODATA,
    Result,
    afresh,
    against,
    baseline,
    best,
    memory_together,
    run,
)

STATS = [*ROBODATA, "stats", "source", "--out", "stats.json"]


def speed(folder: Path) -> Iterator[Result]:
    inputs.tables(folder / "source", 1000, 400, 6)
    for way, options, rounds in (
        ("running_sums", [], 5),
        ("filtered", ["--format", "genie"], 2),
    ):
        plain, ours = best(
            afresh(baseline("stats", way, "source"), folder),
            afresh(STATS + options, folder),
            rounds=rounds,
        )
        work = f"`robodata stats`, 1,000 episodes: speed over {way.replace('_', ' ')} with pandas"
        detail = against(ours.wall, plain.wall)
        yield Result(work, plain.wall / ours.wall, detail)


def memory(folder: Path) -> Iterator[Result]:
    inputs.tables(folder / "source", 6000, 5000, 14)
    command = [*STATS, "--workers", "2"]
    cost = run(command, folder)
    work = "`robodata stats`, 30 million steps of 14 + 14 dimensions: memory of its three processes"
    detail = f"the largest takes {cost.megabytes:.0f} MB; {cost.wall:.0f} s"
    yield Result(work, memory_together(command, folder), detail, " MB")
