"""The review page, in Chromium."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa

from benchmarks import inputs
from benchmarks.measure import (
    ROUNDS,
    Result,
    Unavailable,
    let_files_settle,
)
from robodata_pipeline.cli.ports import LOOPBACK, listen
from robodata_pipeline_tests.support import lerobot
from robodata_pipeline_tests.support.reviewing import Server, browsing, press, reviewing
from robodata_pipeline_tests.support.takes import take

_EPISODES_PER_FILE = 5000

_STRIPS_IN_VIEW_ARE_DONE = """() => {
  const strips = [...document.querySelectorAll("#rows .strip")]
    .filter((strip) => strip.getBoundingClientRect().top < innerHeight);
  return strips.some((strip) => strip.querySelector("img"))
    && strips.every((strip) => strip.ariaBusy === "false");
}"""

# The milliseconds of each paint that brought a new step.
_PLAY = """async () => {
  const [button, timeline] = ["play", "timeline"].map((id) => document.getElementById(id));
  const times = [];
  button.click();
  while (button.ariaLabel === "Pause") {
    const shown = timeline.ariaValueNow;
    const now = await new Promise(requestAnimationFrame);
    if (timeline.ariaValueNow !== shown) times.push(now);
  }
  return times;
}"""


def opening(folder: Path) -> Iterator[Result]:
    _need_chromium()
    if not (folder / inputs.RECORDING).exists():
        inputs.video_dataset(folder / inputs.RECORDING, 100, 150)
    inputs.configure(folder, path=inputs.RECORDING, max_bad_fraction=0.1)
    let_files_settle()
    for work, look in (("the first episode plays", _play), ("a screen of the gallery", _gallery)):
        seconds = []
        for _ in range(ROUNDS):
            shutil.rmtree(folder / ".robodata", ignore_errors=True)
            with _opened(folder, look) as (_, elapsed):
                seconds.append(elapsed)
        detail = f"from the command, with an empty cache; the slowest took {max(seconds):.1f} s"
        yield Result(f"The review page: {work}", min(seconds), detail, " s")


def many_episodes(folder: Path) -> Iterator[Result]:
    _need_chromium()
    _write_tables(folder / "source", 100_000, 10)
    inputs.configure(folder)
    let_files_settle()
    for cache in ("an empty cache", "a warm cache"):
        with _opened(folder, _table) as (server, seconds):
            at_first, began = _peak_megabytes(server.process.pid), time.perf_counter()
            measuring = _peak_while_measuring(server)
            waited, at_last = time.perf_counter() - began, _peak_megabytes(server.process.pid)
        work = f"The review page on 100,000 episodes, with {cache}"
        yield Result(f"{work}: the table shows", seconds, f"measures {waited:.0f} s later", " s")
        detail = f"{at_last:.0f} MB once measured; the measuring processes {measuring:.0f} MB"
        yield Result(f"{work}: the server's peak memory", at_first, detail, " MB")


@contextmanager
def _opened(folder: Path, look: Callable[[Any], None]) -> Iterator[tuple[Server, float]]:
    """Starts `robodata review` beside an open browser, and gives the seconds until `look` ends."""
    with listen(0) as free:
        port = free.getsockname()[1]
    with browsing(f"http://{LOOPBACK}:{port}/") as page:
        page.set_viewport_size({"width": 1366, "height": 768})
        began = time.perf_counter()
        with reviewing(folder, "bench", "--port", port, waits=False) as server:
            page.goto(server.url)
            look(page)
            yield server, time.perf_counter() - began


def _table(page: Any) -> None:
    page.wait_for_function("() => document.querySelector('#rows tr')")


def _gallery(page: Any) -> None:
    page.wait_for_function(_STRIPS_IN_VIEW_ARE_DONE)


def _play(page: Any) -> None:
    """Opens the first episode, presses Space, and waits until its third frame shows."""
    _table(page)
    press(page, "j Space")
    page.wait_for_function("() => document.getElementById('timeline').ariaValueNow >= 2")


def _peak_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def _peak_while_measuring(server: Server) -> float:
    """Waits for a review's measures, and returns the peak megabytes of the server's children."""
    peak = 0
    while server.get("progress"):
        with suppress(psutil.Error):  # one has just ended
            children = psutil.Process(server.process.pid).children(recursive=True)
            peak = max(peak, sum(child.memory_full_info().pss for child in children))
        time.sleep(0.2)
    if problem := server.get("dataset")["measuring_problem"]:
        raise RuntimeError(problem)
    return peak / 1e6


def playing(folder: Path) -> Iterator[Result]:
    _need_chromium()
    inputs.video_dataset(folder / "source", 1, 300, cameras=("top", "wrist"))
    inputs.configure(folder, fps=30)
    with reviewing(folder, "bench") as server:
        steps = server.get("episodes/0")["recording"]["steps"]
        for speed, how in (("1", "at 30 Hz"), ("2", "at double speed")):
            with browsing(server.url) as page:  # a new one, which has fetched no frame yet
                page.goto(f"{server.url}#0")
                page.locator("#action-plot .line").first.wait_for(state="attached")
                page.get_by_label("Speed").select_option(speed)
                gaps = np.diff(page.evaluate(_PLAY))
            detail = (
                f"{len(gaps) + 1} of {steps - 1} new frames; the longest took {gaps.max():.0f} ms"
            )
            work = f"The review page playing two 640x480 cameras {how}"
            yield Result(work, 1000 / gaps.mean(), detail, " frames/s")


def _need_chromium() -> None:
    if not shutil.which("chromium"):
        raise Unavailable("install Chromium, so that `chromium` is on the PATH")


def _write_tables(root: Path, episodes: int, steps: int) -> None:
    """LeRobot v3.0 without cameras."""
    lerobot.write_v3(root, [take(0, steps, 6, 6)], {})
    numbers = np.arange(episodes)
    files = numbers // _EPISODES_PER_FILE
    for file in np.unique(files).tolist():
        whole = take(file, steps * np.count_nonzero(files == file), 6, 6)
        frames = np.arange(len(whole)) % steps
        table = lerobot.table_of(
            whole,
            episode_index=numbers[files == file].repeat(steps),
            frame_index=frames,
            timestamp=(frames / lerobot.FPS).astype(np.float32),
        )
        lerobot.write_table(root / lerobot.V3_DATA.format(chunk_index=0, file_index=file), table)
    listing = {"episode_index": numbers, "length": np.full(episodes, steps)}
    listing |= {"data/chunk_index": 0 * files, "data/file_index": files}
    lerobot.write_table(root / "meta/episodes/chunk-000/file-000.parquet", pa.table(listing))
