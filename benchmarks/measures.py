"""What the measures of each episode cost."""

from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import (
    BUILD,
    ROBODATA,
    Cost,
    Result,
    afresh,
    against,
    against_with_cpu,
    best,
    let_files_settle,
    run,
)
from robodata_pipeline_tests.support.demos import demo
from robodata_pipeline_tests.support.lerobot import write_v2

EPISODES = [*ROBODATA, "episodes", "bench"]


def measuring_again(command: list[object], folder: Path) -> Callable[[], Cost]:
    """With the episodes cached, but not their measures."""

    def measure() -> Cost:
        (home,) = folder.glob(".robodata/cache/datasets/*/bench")
        for name in ("profiles", "rows"):
            (home / name).unlink()
        return run(command, folder)

    return measure


def share_of_a_build(folder: Path) -> Iterator[Result]:
    inputs.video_dataset(folder / "source", 100, 150)
    # With one worker, since the second build would pay for starting workers again.
    inputs.configure(folder, 1, image={"size": [224, 224]})
    let_files_settle()
    first = run(BUILD, folder)
    # Two whole builds differ by more than the measures take, so those are timed on their own.
    measuring, idling = best(measuring_again(BUILD, folder), afresh(BUILD, folder), rounds=5)
    added = measuring.cpu - idling.cpu
    yield Result(
        "CPU time that the measures add to a first build from AV1 640x480, once frames are read",
        100 * added / (first.cpu - added),
        f"{added:.2f} s of {first.cpu:.1f} s",
        "%",
    )


def listing(folder: Path) -> Iterator[Result]:
    few, many = folder / "few", folder / "many"
    for place, count in ((few, 2_000), (many, 10_000)):
        write_v2(place / "source", [demo(n, 250 + n % 100, joints=6) for n in range(count)], [])
        inputs.configure(place)
        let_files_settle()
        run(EPISODES, place)
    stats, cached, measuring, measuring_few = best(
        afresh([*ROBODATA, "stats", "source"], many),
        afresh(EPISODES, many),
        measuring_again(EPISODES, many),
        measuring_again(EPISODES, few),
        rounds=2,
    )
    work = "`robodata episodes`, 10,000 cached episodes of 300 steps"
    for how, ours in (("", cached), (", all measured anew", measuring)):
        detail = against_with_cpu(ours, stats)
        yield Result(f"{work}{how}: time over `stats`", ours.wall / stats.wall, detail)
    yield Result(
        f"{work}, all measured anew: time over 2,000",
        measuring.wall / measuring_few.wall,
        against(measuring.wall, measuring_few.wall),
    )
