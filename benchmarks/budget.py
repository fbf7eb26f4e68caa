"""Builds a source on a loopback Hub that is ten times its download budget."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG
from unittest.mock import patch

from benchmarks import inputs
from benchmarks.measure import BUILD, Cost, Result, against_with_cpu, bytes_in, run
from robodata_pipeline_tests.support.hub import URL, HubServer

MIRRORS = ".robodata/cache/mirrors"


def ten_times_the_budget(episodes: int, folder: Path) -> Iterator[Result]:
    inputs.video_dataset(folder / "source", episodes, 150)
    size = bytes_in(folder / "source")
    budget, sent = size // 10_000 * 1000, []
    settings = {"path": URL, "shards": "video", "image": {"size": 224}}
    with HubServer() as hub, patch.dict(os.environ, hub.environment(folder / "hf-home")):
        hub.entries_per_page = 1000
        hub.send = lambda name, content: sent.append(len(content)) or [content]
        hub.commit(folder / "source")
        inputs.configure(folder, **settings)
        at_once, whole_peak = _first_build(folder)
        expected = _shards(folder)

        sent.clear()
        inputs.configure(folder, **settings, download_budget=f"{budget // 1000}kB")
        in_turns, peak = _first_build(folder)
        first = sum(sent)
        run(BUILD, folder)
    if _shards(folder) != expected:
        raise RuntimeError("the budget has changed the shards")

    work = "A remote source ten times `download_budget`"
    detail = f"{peak / 1e6:.1f} MB of {budget / 1e6:.1f} MB; {whole_peak / 1e6:.0f} MB without one"
    yield Result(f"{work}: peak disk of its downloads", 100 * peak / budget, detail, "%")
    detail = against_with_cpu(in_turns, at_once)
    yield Result(f"{work}: time over downloading all first", in_turns.wall / at_once.wall, detail)
    detail = f"and {sum(sent) - first:,} bytes in the next build"
    yield Result(f"{work}: bytes fetched over its size", first / size, detail)


def _first_build(folder: Path) -> tuple[Cost, int]:
    """Builds from nothing, and returns the cost and the most bytes that the mirror ever held."""
    sizes, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            with suppress(FileNotFoundError):  # a file went while the others were counted
                found = map(Path.lstat, (folder / MIRRORS).rglob("*"))
                # By inode, or a download that is renamed meanwhile would count under both names.
                files = {file.st_ino: file.st_size for file in found if S_ISREG(file.st_mode)}
                sizes.append(sum(files.values()))

    for output in ("out", ".robodata"):
        shutil.rmtree(folder / output, ignore_errors=True)
    threading.Thread(target=watch, daemon=True).start()
    try:
        return run(BUILD, folder), max(sizes)
    finally:
        done.set()


def _shards(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.glob("out/bench/*/*.tar")}
