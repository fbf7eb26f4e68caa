"""What `processed_demos` does to frames before the model sees them, as a program of its own."""

from pathlib import Path

import numpy as np

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.cameras import Alignment, Camera, CameraTrack
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.exports.demos.npz import save_frames
from robodata_pipeline.exports.pixels import pixels_by_step
from robodata_pipeline.sources.opening import open_source

ROOT = Path("source").absolute()


def shrink(job: tuple[str, CameraTrack]) -> None:
    name, track = job
    alignment = Alignment.in_one_stream(np.arange(len(track.streams[0].files)))
    save_frames(Path(name), pixels_by_step(ROOT, Camera(name), track, alignment, (224, 224)))


if __name__ == "__main__":
    source = open_source(DatasetConfig(path=ROOT))
    jobs = [
        (f"{episode.name}-{camera.key}.ours", track)
        for episode in source.episodes
        for camera, track in zip(source.cameras, episode.tracks, strict=True)
    ]
    with Workers() as workers:
        workers.map(shrink, jobs)
