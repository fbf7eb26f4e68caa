"""Reads video shards with stock `webdataset`, PyAV and NumPy."""

import io
import json
from dataclasses import dataclass

import av
import numpy as np
import webdataset

from robodata_pipeline_tests.support.takes import read_picture


@dataclass
class Stretch:
    key: str
    facts: dict
    steps: dict
    videos: dict  # by slot, such as "cam0"

    def frames(self, slot, format="rgb24"):
        with av.open(io.BytesIO(self.videos[slot])) as container:
            return [frame.to_ndarray(format=format) for frame in container.decode(video=0)]

    def pictures(self, slot):
        return [read_picture(frame) for frame in self.frames(slot)]


def stretches(published, split="train"):
    shards = [str(published.folder / shard) for shard in published.shards(split)]
    return [
        Stretch(
            sample["__key__"],
            json.loads(sample["json"]),
            dict(np.load(io.BytesIO(sample["steps.npz"]))),
            {name.removesuffix(".mp4"): sample[name] for name in sample if name.endswith(".mp4")},
        )
        for sample in webdataset.WebDataset(shards, shardshuffle=False)
    ]


def assert_video_holds(published, takes, cameras=("top", "wrist")):
    """Each take is one sample, with its values as recorded and each step's numbered pictures."""
    found = stretches(published)
    assert published.manifest["format_version"] == 2
    assert published.manifest["samples"] == sum(map(len, takes))
    for stretch, take in zip(found, takes, strict=True):
        assert np.array_equal(stretch.steps["state"], take.state)
        assert np.array_equal(stretch.steps["action"], take.action)
        assert len(stretch.videos) == len(cameras)
        for slot, camera in enumerate(cameras):
            assert stretch.pictures(f"cam{slot}") == [(mark, camera) for mark in take.marks]
