"""Writes source/, a LeRobot dataset, as RLDS with a builder of tensorflow_datasets."""

import os
from pathlib import Path

os.environ["NO_GCE_CHECK"] = "true"  # TensorFlow would ask a cloud's metadata address

import av
import numpy as np
import pyarrow.parquet as pq
import tensorflow_datasets as tfds

tfds.core.utils.gcs_utils._is_gcs_disabled = True  # and TFDS its public bucket
features = tfds.features


class Bench(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        vector = features.Tensor(shape=(6,), dtype=np.float32)
        image = features.Image(shape=(480, 640, 3), encoding_format="jpeg")
        step = {
            "observation": {"state": vector, "top": image},
            "action": vector,
            "language_instruction": features.Text(),
            **dict.fromkeys(("is_first", "is_last", "is_terminal"), np.bool_),
        }
        episode = features.FeaturesDict({"steps": features.Dataset(step)})
        return tfds.core.DatasetInfo(builder=self, features=episode)

    def _split_generators(self, manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        files = (sorted(Path("source").rglob(pattern)) for pattern in ("*.parquet", "*.mp4"))
        for table, video in zip(*files, strict=True):
            yield table.name, {"steps": list(steps_of(table, video))}


def steps_of(table, video):
    rows = pq.read_table(table).to_pylist()
    with av.open(str(video)) as container:
        for at, (row, frame) in enumerate(zip(rows, container.decode(video=0), strict=True)):
            state = np.array(row["observation.state"], np.float32)
            yield {
                "observation": {"state": state, "top": frame.to_ndarray(format="rgb24")},
                "action": np.array(row["action"], np.float32),
                "language_instruction": "move",
                "is_first": at == 0,
                **dict.fromkeys(("is_last", "is_terminal"), at == len(rows) - 1),
            }


Bench(data_dir="written").download_and_prepare()
