"""What `processed_demos` does to frames before the model sees them, as a program of its own."""

from pathlib import Path

import numpy as np

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.source import Camera, Footage, Pairing
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.exports.demos import save_frames
from robodata_pipeline.exports.pixels import pixels_by_step
from robodata_pipeline.sources.registry import open_source

ROOT = Path("source").absolute()


def shrink(job: tuple[str, Footage]) -> None:
    name, footage = job
    pairing = Pairing.in_one_reel(np.arange(len(footage.reels[0].files)))
    save_frames(Path(name), pixels_by_step(ROOT, Camera(name), footage, pairing, (224, 224)))


if __name__ == "__main__":
    source = open_source(DatasetConfig(path=ROOT))
    jobs = [
        (f"{episode.identity}-{camera.key}.ours", footage)
        for episode in source.episodes
        for camera, footage in zip(source.cameras, episode.footage, strict=True)
    ]
    with Workers() as workers:
        workers.map(shrink, jobs)
