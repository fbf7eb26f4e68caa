"""RoboSet to TFRecord with TensorFlow: a process for each file, indexing HDF5 step by step."""

import multiprocessing
from pathlib import Path

import h5py
import tensorflow as tf

KEYS = "ctrl_arm ctrl_ee qp_arm qv_arm qp_ee qv_ee rgb_left rgb_right rgb_top".split()  # noqa: SIM905


def convert(path: Path) -> None:
    with h5py.File(path) as file:
        for name, trial in file.items():
            data = trial["data"]
            with tf.io.TFRecordWriter(f"out/{path.stem}_{name}.tfrecord") as writer:
                for step in range(steps := len(data[KEYS[0]])):
                    example = tf.train.Example()
                    features = example.features.feature
                    for key in KEYS:
                        tensor = tf.io.serialize_tensor(data[key][step])
                        features[key].bytes_list.value.append(tensor.numpy())
                    features["terminate_episode"].int64_list.value.append(int(step == steps - 1))
                    writer.write(example.SerializeToString())


if __name__ == "__main__":
    Path("out").mkdir()
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.map(convert, sorted(Path("source").glob("*.h5")), chunksize=1)
