"""What video shards save and cost, beside JPEG shards of the same recording."""

import json
import sys
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean

import av
import numpy as np
from av.video.reformatter import Interpolation
from PIL import Image

from benchmarks import inputs
from benchmarks.measure import (
    BUILD,
    Cost,
    Result,
    Unavailable,
    afresh,
    against_with_cpu,
    best,
    bytes_in,
    let_files_settle,
    run,
)
from robodata_pipeline.loader import open_indexed
from robodata_pipeline_tests.support.media import decibels

EPISODES_COMPARED, FRAMES_COMPARED = 5, 100
SEEDS = range(3)
CACHE = ".robodata/cache"
_EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def beside_jpeg(folder: Path) -> Iterator[Result]:
    if not (folder / inputs.RECORDING).exists():
        inputs.video_dataset(folder / inputs.RECORDING, 40, 150)
    let_files_settle()
    for label, size, rounds in (("224 px", 224, 2), ("the source's size", None, 1)):
        jpeg, video = (_project(folder, shards, image={"size": size}) for shards in (True, "video"))
        times = best(partial(_first_build, video), partial(_first_build, jpeg), rounds=rounds)
        work = f"Video shards at {label}"
        ratio = times[0].wall / times[1].wall
        yield Result(f"{work}: first build over JPEG shards", ratio, against_with_cpu(*times))

        source = sum(path.stat().st_size for path in _videos(video))
        ours, theirs = (bytes_in(p / "out") + bytes_in(p / CACHE) for p in (video, jpeg))
        detail = f"{ours / 1e6:.1f} MB against {theirs / 1e6:,.0f} MB"
        yield Result(f"{work}: output and cache over JPEG's", 100 * ours / theirs, detail, "%")
        yield Result(f"{work}: the same over the source", ours / source, f"{source / 1e6:.0f} MB")

        for reference, exact in (("as PyAV gives it", False), ("converted exactly", True)):
            ours, theirs = (_psnr(project, exact) for project in (video, jpeg))
            title = f"{work}: PSNR below JPEG 90, against the source {reference}"
            yield Result(title, theirs - ours, f"{ours:.1f} dB against {theirs:.1f} dB", " dB")


def policies(folder: Path) -> Iterator[Result]:
    if not (folder / inputs.RECORDING).exists():
        raise Unavailable("give a real LeRobot v2 dataset with one camera as --recording")
    for name, shards in (("JPEG", True), ("video", "video")):
        project = _project(folder, shards, image={"size": 96}, chunk=16, validation_fraction=0.2)
        _first_build(project)
        run([sys.executable, "-m", "benchmarks.small_policy", *SEEDS], project)
        losses = json.loads((project / "losses.json").read_text())
        for frames, values in losses.items():
            title = f"A policy from {name} shards: validation loss on {frames}, times 1,000"
            detail = ", ".join(f"{1000 * value:.1f}" for value in values)
            yield Result(title, 1000 * fmean(values), detail, "")


def _project(folder: Path, shards: bool | str, **settings: object) -> Path:
    project = folder / f"shards-{shards}"
    project.mkdir(exist_ok=True)
    path = str(folder / inputs.RECORDING)
    inputs.configure(project, path=path, shards=shards, max_bad_fraction=0.1, **settings)
    return project


def _first_build(project: Path) -> Cost:
    return afresh(BUILD, project, "out", CACHE)()


def _videos(project: Path) -> list[Path]:
    """Lists the source's video of each packed episode."""
    (listing,) = project.glob("out/bench/*/episodes.jsonl")
    files = (
        file for line in listing.read_text().splitlines() for file in json.loads(line)["files"]
    )
    return [project.parent / inputs.RECORDING / file for file in files if file.endswith(".mp4")]


def _psnr(project: Path, exact: bool) -> float:
    """Returns the mean PSNR of the loader's images against the scaled source, without padding."""
    dataset, found = open_indexed(project / "out/bench"), []
    episodes = zip(dataset.episodes, _videos(project), strict=True)
    for episode, path in islice(episodes, EPISODES_COMPARED):
        images = dataset[episode.indices[:FRAMES_COMPARED]]["images"][:, 0]
        with av.open(str(path)) as container:
            for image, frame in zip(images, container.decode(video=0), strict=False):
                truth = _scaled(frame, image.shape[1], exact)
                top = (len(image) - len(truth)) // 2
                found.append(decibels(image[top : top + len(truth)], truth))
    return fmean(found)


def _scaled(frame: av.VideoFrame, width: int, exact: bool) -> np.ndarray:
    """Scales a frame. FFmpeg's default way to RGB, which most trainers use, rounds downwards."""
    size = width, frame.height * width // frame.width
    if exact:
        return frame.reformat(*size, "rgb24", interpolation=_EXACT).to_ndarray()
    return np.asarray(frame.to_image().resize(size, Image.Resampling.BILINEAR))
