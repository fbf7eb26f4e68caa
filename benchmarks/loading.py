"""Reading samples for training, with their images decoded."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import BUILD, CHECKOUT, ROUNDS, Result, bytes_in, python_in, run
from robodata_pipeline.format.manifest import Manifest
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


def video_against_jpeg(folder: Path) -> Iterator[Result]:
    for cameras in (("top",), ("top", "wrist")):
        _record(folder, cameras)
        for label, settings in (("224 px", {"image": {"size": 224}}), ("640x480", {})):
            jpeg, video = (_build(folder, shards=shards, **settings) for shards in (True, "video"))
            ours, theirs = _race(_reader("our_batches", video), _reader("our_batches", jpeg))
            yield Result(
                f"Batches of 64 from video at {label}, {' and '.join(cameras)}: speed over JPEG",
                ours / theirs,
                f"{_against(ours, theirs)}; {_size(video)} on disk against {_size(jpeg)}",
            )


def against_lerobot(folder: Path) -> Iterator[Result]:
    python, theirs_in = python_in("ROBODATA_TEST_LEROBOT"), folder / OUT / "exports/lerobot"
    _record(folder)
    jpeg = _build(folder)
    video = _build(folder, shards="video", exports=["lerobot"])  # which copies the source's video
    for label, reader, shards, frames in (
        ("JPEG batches", "our_batches", jpeg, ()),
        ("JPEG batches of 2 consecutive steps", "our_batches", jpeg, (-1, 0)),
        ("Video batches", "our_batches", video, ()),
        ("Video batches of 16 consecutive steps", "our_batches", video, range(16)),
        ("Video by random indices", "our_indexed", video, ()),
    ):
        ours, theirs = _race(
            _reader(reader, shards, *frames),
            _reader("lerobot_batches", theirs_in, *frames, python=python),
        )
        yield Result(
            f"{label} at 640x480: speed over lerobot with torchcodec and two workers",
            ours / theirs,
            f"{_against(ours, theirs)}; {_size(shards)} on disk against {_size(theirs_in)}",
        )


def _record(folder: Path, cameras: tuple[str, ...] = ("top",)) -> None:
    """Writes a source dataset of about `SAMPLES` steps, however long the clip is."""
    inputs.video_dataset(folder / "source", 1, 150, cameras=cameras)
    steps = sum(1 for _ in read_video(folder / inputs.CLIP))
    inputs.video_dataset(folder / "source", -(-SAMPLES // steps), steps, cameras=cameras)


def _build(folder: Path, **settings: object) -> Path:
    """Builds the benchmark's dataset, and returns its version's folder, which later builds keep."""
    inputs.configure(folder, **settings)
    run(BUILD, folder)
    return folder / OUT / Manifest.load(folder / OUT).version


def _size(folder: Path) -> str:
    return f"{bytes_in(folder) / 1e6:,.0f} MB"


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
