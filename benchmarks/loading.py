"""Reading samples for training, with their images decoded."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import BUILD, CHECKOUT, ROUNDS, Result, bytes_in, python_in, run
from robodata_pipeline_tests.support.media import read_video

SAMPLES = 4_000
OUT = "out/bench"


def against_webdataset(folder: Path) -> Iterator[Result]:
    inputs.shard_builder(folder / "source", 6000)
    _build(folder)
    ours, theirs = _race(
        _reader("our_samples", folder / OUT), _reader("stock_samples", folder / OUT)
    )
    yield Result(
        "Samples on one core, two 224 px cameras: speed over webdataset, `np.load` and Pillow",
        ours / theirs,
        _against(ours, theirs),
    )


def against_decoding(folder: Path) -> Iterator[Result]:
    _record(folder)
    for label, settings in (("224 px", {"image": {"size": 224}}), ("640x480", {})):
        _build(folder, **settings)
        ours, floor = _race(
            _reader("our_batches", folder / OUT), _reader("decoding_alone", folder / OUT)
        )
        yield Result(
            f"Batches of 64 at {label}: speed over two threads that only decode the JPEGs",
            100 * ours / floor,
            _against(ours, floor),
            "%",
        )


def against_lerobot(folder: Path) -> Iterator[Result]:
    python, theirs_in = python_in("ROBODATA_TEST_LEROBOT"), folder / OUT / "exports/lerobot"
    _record(folder)
    _build(folder, exports=["lerobot"])  # the same video, copied into LeRobot v3
    shards = sum(path.stat().st_size for path in (folder / OUT).glob("*/shard-*.tar"))
    sizes = f"{shards / 1e6:,.0f} MB on disk against {bytes_in(theirs_in) / 1e6:,.0f} MB"
    for label, history in (("", []), (" with `history=2`", [2])):
        ours, theirs = _race(
            _reader("our_batches", folder / OUT, *history),
            _reader("lerobot_batches", theirs_in, *history, python=python),
        )
        yield Result(
            f"Batches of 64 at 640x480{label}: speed over lerobot with torchcodec and two workers",
            ours / theirs,
            f"{_against(ours, theirs)}; {sizes}",
        )


def _record(folder: Path) -> None:
    """About `SAMPLES` steps of one camera, however long the clip is."""
    inputs.video_dataset(folder / "source", 1, 150)
    steps = sum(1 for _ in read_video(folder / inputs.CLIP))
    inputs.video_dataset(folder / "source", -(-SAMPLES // steps), steps)


def _build(folder: Path, **settings: object) -> None:
    inputs.configure(folder, **settings)
    run(BUILD, folder)


def _reader(*arguments: object, python: str = sys.executable) -> list[str]:
    return [python, "-m", "benchmarks.readers", *map(str, arguments)]


def _race(*commands: list[str]) -> list[float]:
    """The samples a second of each, at its best. They take turns."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}

    def rate(command: list[str]) -> float:
        return float(subprocess.check_output(command, cwd=CHECKOUT, env=environment).split()[-1])

    rounds = [list(map(rate, commands)) for _ in range(ROUNDS)]
    return [max(rates) for rates in zip(*rounds, strict=True)]


def _against(ours: float, theirs: float) -> str:
    return f"{ours:,.0f} samples a second against {theirs:,.0f}"
