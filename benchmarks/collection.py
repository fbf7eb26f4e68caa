"""A collection of many sessions, to which one more is added."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks import inputs
from benchmarks.measure import (
    BUILD,
    ROBODATA,
    Result,
    against_with_cpu,
    best,
    let_files_settle,
    run,
)
from robodata_pipeline_tests.support import lerobot

EPISODES_OF_A_SESSION, STEPS, OPERATORS = 100, 20, 10

_BARE_STAT = """
import os
for folder, _, names in os.walk("sessions"):
    for name in names:
        os.stat(f"{folder}/{name}")
"""
_OPEN = """
import sys
from robodata_pipeline.loader import open_dataset
open_dataset("out/bench", where=sys.argv[1] or None)
"""


def _add_session(folder: Path, number: int) -> None:
    """Copies a LeRobot session without cameras, and makes each table's bytes its own.

    Else the cache, which goes by content, would read only one session's tables.
    """
    session = folder / f"sessions/operator{number % OPERATORS}/day{number // OPERATORS}"
    shutil.copytree(folder / "model", session)
    writer = pq.read_metadata(lerobot.table_path(session, 0)).created_by.encode()
    other = f"session {number}".encode().ljust(len(writer))
    for table in session.rglob("*.parquet"):
        table.write_bytes(table.read_bytes().replace(writer, other))


def _shard_files(folder: Path) -> set[int]:
    """Returns the inodes of the published shards. One that is not written again keeps its own."""
    shards = json.loads((folder / "out/bench/manifest.json").read_bytes())["shards"]
    return {os.stat(folder / "out/bench" / shard).st_ino for shard in shards}


def one_more_session(sessions: int, folder: Path) -> Iterator[Result]:
    inputs.tables(folder / "model", EPISODES_OF_A_SESSION, STEPS, 6)
    for number in range(sessions):
        _add_session(folder, number)
    inputs.configure(folder, path="sessions/{operator}/{day}", shards="video")
    let_files_settle()
    first = run(BUILD, folder)
    size = f"{sessions:,} sessions, {sessions * EPISODES_OF_A_SESSION:,} episodes"

    status = [*ROBODATA, "status"]
    ours, bare = best(
        lambda: run(status, folder), lambda: run([sys.executable, "-c", _BARE_STAT], folder)
    )
    work = f"`status` of {size}: time over a bare `stat` of the files"
    yield Result(work, ours.wall / bare.wall, against_with_cpu(ours, bare))

    sliced, whole = best(
        lambda: run([sys.executable, "-c", _OPEN, "operator != 'operator0'"], folder),
        lambda: run([sys.executable, "-c", _OPEN, ""], folder),
    )
    work = f"Opening a slice of {size}: time beyond opening the whole"
    yield Result(work, sliced.wall - whole.wall, against_with_cpu(sliced, whole), " s")

    before = _shard_files(folder)
    _add_session(folder, sessions)
    let_files_settle()
    noticing, again = run(status, folder), run(BUILD, folder)
    after = _shard_files(folder)
    work, written = f"One more session after {size}", len(after - before)
    detail = f"{written:,} of {len(after):,}"
    yield Result(f"{work}: video shards written", 100 * written / len(after), detail, "%")
    detail = f"{against_with_cpu(again, first)}; {again.megabytes:,.0f} MB"
    yield Result(f"{work}: speed over the first build", first.wall / again.wall, detail)
    yield Result(f"{work}: `status`", noticing.wall, f"{noticing.megabytes:,.0f} MB", " s")
