"""A dataset that grows by one per cent each night."""

import os
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import yaml

from benchmarks import inputs
from benchmarks.measure import (
    BUILD,
    ROBODATA,
    Result,
    Unavailable,
    afresh,
    against,
    best,
    let_files_settle,
    run,
)

EPISODES, STEPS, NIGHTS = 400, 150, 30


def _build(folder: Path) -> float:
    let_files_settle()
    return run(BUILD, folder).wall


def _start_up(folder: Path) -> float:
    """A build with next to nothing in it, which still starts Dagster, the decoder and workers."""
    folder.mkdir()
    inputs.video_dataset(folder / "source", 4, 2, (64, 64))
    inputs.configure(folder)
    return best(afresh(BUILD, folder, "out", ".robodata/cache"), rounds=5)[0].wall


def _on_disk(folder: Path) -> int:
    files = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum({file.st_ino: file.st_size for file in files}.values())


def _current(folder: Path) -> Path:
    return max((folder / "out/bench").glob("[0-9a-f]*/"), key=lambda path: path.stat().st_mtime)


def _start(folder: Path, size: tuple[int, int], **settings: object) -> None:
    """Configures 200 shards."""
    steps = inputs.video_dataset(folder / "source", EPISODES, STEPS, size)
    inputs.configure(folder, shuffle="groups", max_samples=2 * steps, **settings)


def nightly(folder: Path) -> Iterator[Result]:
    _start(folder, (480, 640), image={"size": [224, 224]})
    start_up = _start_up(folder / "tiny")
    first = _build(folder) - start_up
    run([*ROBODATA, "pin", "bench"], folder)
    _build(folder)
    run([*ROBODATA, "gc", "--yes"], folder)
    shares, times, episodes = [], [], EPISODES
    for _ in range(NIGHTS):
        episodes += episodes // 100
        inputs.video_dataset(folder / "source", episodes, STEPS)
        before = _on_disk(folder / "out")
        # Scaled, since each night adds more episodes than the one before.
        times.append((_build(folder) - start_up) * EPISODES / episodes)
        shares.append(100 * (_on_disk(folder / "out") - before) / _on_disk(_current(folder)))
    work, mean = "1% more episodes on 200 shards", sum(times) / NIGHTS
    detail = f"the worst of {NIGHTS} nights; {sum(shares) / NIGHTS:.1f}% on average"
    yield Result(f"{work}: bytes written", max(shares), detail, "%")
    detail = f"{against(mean, first)}, on average, without {start_up:.1f} s of start-up"
    yield Result(f"{work}: speed over the first build", first / mean, detail)
    all_versions, last = _on_disk(folder / "out"), _on_disk(_current(folder))
    detail = f"{all_versions / 1e6:.0f} MB against {last / 1e6:.0f} MB"
    yield Result(f"{NIGHTS} nightly versions: disk over the last", all_versions / last, detail)


def nightly_as_video(folder: Path) -> Iterator[Result]:
    _start(folder, (480, 640), image={"size": [224, 224]}, shards="video")
    _build(folder)
    shares = []
    for night in range(1, 6):
        inputs.video_dataset(folder / "source", EPISODES + night * EPISODES // 100, STEPS)
        before = _on_disk(folder / "out")
        _build(folder)
        shares.append(100 * (_on_disk(folder / "out") - before) / _on_disk(_current(folder)))
    work = "1% more episodes on 200 video shards, with no `pin`: bytes written"
    yield Result(work, max(shares), "the worst of five nights", "%")


def nightly_on_s3(folder: Path) -> Iterator[Result]:
    if "ROBODATA_TEST_WEED" not in os.environ:
        raise Unavailable("set ROBODATA_TEST_WEED to SeaweedFS's `weed`")
    from robodata_pipeline_tests.support.s3 import FlakyProxy, S3Server

    _start(folder, (64, 64), normalization={"method": "none"})
    config = yaml.safe_load((folder / "datasets.yaml").read_text())
    (folder / "datasets.yaml").write_text(yaml.safe_dump(config | {"output": "s3://robots/bench"}))
    (folder / "s3").mkdir()
    with S3Server(folder / "s3") as server, FlakyProxy(server.endpoint) as counter:
        server.start()
        with patch.dict(os.environ, server.environment | {"AWS_ENDPOINT_URL": counter.endpoint}):
            run(BUILD, folder)
            first, sent = counter.sent, []
            for night in range(1, 4):
                inputs.video_dataset(
                    folder / "source", EPISODES + night * EPISODES // 100, STEPS, (64, 64)
                )
                counter.sent = 0
                run(BUILD, folder)
                sent.append(counter.sent)
    detail = f"{max(sent) / 1e6:.1f} MB against {first / 1e6:.0f} MB, the worst of three nights"
    work = "1% more episodes on 200 shards: bytes uploaded to S3"
    yield Result(work, 100 * max(sent) / first, detail, "%")
