"""How time and memory grow."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.commands import FIRST_SAMPLE
from benchmarks.measure import (
    BUILD,
    ROBODATA,
    Result,
    afresh,
    against,
    against_with_cpu,
    baseline,
    best,
    let_files_settle,
    memory_together,
    run,
)


def tenfold(folder: Path) -> Iterator[Result]:
    for name, samples in (("few", 18_000), ("many", 180_000)):
        inputs.shard_builder(folder / name / "source", samples)
        inputs.configure(folder / name)
    few, many = best(
        *(afresh(BUILD, folder / name, "out", ".robodata/cache") for name in ("few", "many")),
        rounds=2,
    )
    work = "A build of 180,000 samples over one of 18,000"
    yield Result(f"{work}: time", many.wall / few.wall, against(many.wall, few.wall))
    detail = f"{many.megabytes:.0f} MB against {few.megabytes:.0f} MB"
    yield Result(f"{work}: largest process", many.megabytes / few.megabytes, detail)


def many_episodes(folder: Path) -> Iterator[Result]:
    for name, episodes in (("one", 1), ("many", 100_000)):
        inputs.tables(folder / name / "source", episodes, 5, 6)
        inputs.configure(folder / name, 2)
        let_files_settle()
        together = memory_together(BUILD, folder / name)
        cost = afresh(BUILD, folder / name, "out", ".robodata")()
    work = "100,000 short episodes, tables only"
    detail = f"the largest takes {cost.megabytes:.0f} MB; {cost.wall:.0f} s"
    yield Result(f"{work}: memory of the build's three processes", together, detail, " MB")

    opening = afresh(FIRST_SAMPLE, folder / "many"), afresh(FIRST_SAMPLE, folder / "one")
    many, one = best(*opening)
    detail = f"{against(many.wall, one.wall)}; {many.megabytes:.0f} MB"
    yield Result(
        f"{work}: the loader's first sample, over one episode's", many.wall / one.wall, detail
    )

    commands = [*ROBODATA, "status"], baseline("stat", "source")
    costs = best(
        *(afresh(command, folder / name) for command in commands for name in ("many", "one")),
        rounds=5,
    )
    ours, plain = costs[0].wall - costs[1].wall, costs[2].wall - costs[3].wall
    yield Result(
        f"{work}: `status` over a bare `stat`, start-up aside", ours / plain, against(ours, plain)
    )


def ten_times_the_episodes(episodes: int, folder: Path) -> Iterator[Result]:
    """Builds some short episodes and ten times as many. A million need 50 GB of disk."""
    costs = []
    for count in (episodes, 10 * episodes):
        project = folder / str(count)
        inputs.stamped_tables(project / "source", count, 5, 6)
        inputs.configure(project, 2, chunk=5)
        let_files_settle()
        costs.append(cost := run(BUILD, project))
        again = run(BUILD, project)
        detail = f"{cost.wall:.0f} s; with nothing to do, {again.megabytes:,.0f} MB"
        work = f"A build of {count:,} short episodes: its largest process"
        yield Result(work, cost.megabytes, f"{detail} and {again.wall:.0f} s", " MB")
    few, many = costs
    work = f"A build of {10 * episodes:,} short episodes over one of {episodes:,}: time"
    yield Result(work, many.wall / few.wall, against_with_cpu(many, few))
