"""The review page, in Chromium."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks import inputs
from benchmarks.measure import (
    ROBODATA,
    ROUNDS,
    Result,
    Unavailable,
    against,
    let_files_settle,
    run,
)
from robodata_pipeline_tests.support import lerobot
from robodata_pipeline_tests.support.reviewing import browsing, reviewing
from robodata_pipeline_tests.support.takes import take

_EPISODES_PER_FILE = 5000

_NOTE_THE_TABLE = """window.tableShown = new Promise((resolve) => {
  const look = () => document.querySelector("tbody tr") && resolve(performance.now());
  new MutationObserver(look).observe(document, { childList: true, subtree: true });
})"""

_RECEIVED = """() => performance.getEntriesByType("resource")
  .filter((one) => one.name.includes("/api/"))
  .reduce((bytes, one) => bytes + one.encodedBodySize, 0)"""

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


def many_episodes(folder: Path) -> Iterator[Result]:
    _need_chromium()
    for name, episodes in (("few", 100), ("many", 100_000)):
        _write_tables(folder / name / "source", episodes, 10)
        inputs.configure(folder / name)
        let_files_settle()
        run([*ROBODATA, "episodes", "bench"], folder / name)  # fills the cache
    began = time.perf_counter()
    with reviewing(folder / "many", "bench") as large:
        start = time.perf_counter() - began
        with reviewing(folder / "few", "bench") as small:
            rounds = [[_open(server.url) for server in (large, small)] for _ in range(ROUNDS)]
    (many, many_kb), (few, few_kb) = np.min(rounds, axis=0)

    work = "The review page on 100,000 episodes over 100"
    detail = f"{many_kb:.0f} kB against {few_kb:.0f} kB"
    yield Result(f"{work}: data sent", many_kb / few_kb, detail)
    detail = f"{against(many, few)}; from the cache, the command itself starts in {start:.0f} s"
    yield Result(f"{work}: time until the table shows", many / few, detail)


def _open(url: str) -> tuple[float, float]:
    """The seconds until a new browser has the table, and the kilobytes of data that it got."""
    with browsing(url) as page:
        page.add_init_script(_NOTE_THE_TABLE)
        page.goto(url)
        milliseconds = page.evaluate("window.tableShown")
        return milliseconds / 1000, page.evaluate(_RECEIVED) / 1000


def playing(folder: Path) -> Iterator[Result]:
    _need_chromium()
    inputs.video_dataset(folder / "source", 1, 300, cameras=("top", "wrist"))
    inputs.configure(folder, fps=30)
    with reviewing(folder, "bench") as server:
        steps = server.get("episodes/0")["recording"]["steps"]
        for speed, how in (("1", "at 30 Hz"), ("2", "at double speed")):
            with browsing(server.url) as page:  # a new one, which has fetched no frame yet
                page.goto(f"{server.url}#0")
                page.locator("#action-plot .js-line").first.wait_for(state="attached")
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
