"""Writes takes as a shard builder's folder."""

import json

import numpy as np
import pyarrow as pa

from robodata_pipeline_tests.support.lerobot import write_table
from robodata_pipeline_tests.support.media import encode
from robodata_pipeline_tests.support.takes import TASKS, picture


def builder_stats(takes):
    """Not quite the true ones, so that a test can tell which were applied."""
    state, action = (np.concatenate([getattr(t, n) for t in takes]) for n in ("state", "action"))
    return {
        name: {"mean": (values.mean(0) + 0.25).tolist(), "std": (values.std(0) * 1.5).tolist()}
        for name, values in (("observation.state", state), ("action", action))
    }


def write_shard_builder(root, takes, wrist=True, parts=2):
    """Rows are shuffled, so that every episode is spread over all files."""
    steps, images = [], []
    for take in takes:
        for frame, mark in enumerate(take.marks):
            place = {"episode_index": take.number, "frame_index": frame}
            arrays = {"state": take.state[frame].tolist(), "action": take.action[frame].tolist()}
            steps.append(place | arrays | {"task_index": take.task})
            second = encode(picture(mark, "wrist")) if wrist else (None, b"")[frame % 2]
            images.append(place | {"cam0": encode(picture(mark)), "cam1": second})
    random = np.random.default_rng(0)
    random.shuffle(steps)
    random.shuffle(images)
    for part in range(parts):
        write_table(root / f"frames-part{part}.parquet", pa.Table.from_pylist(steps[part::parts]))
        write_table(
            root / f"shards/shard-{part}.parquet", pa.Table.from_pylist(images[part::parts])
        )
        tasks = dict(list(enumerate(TASKS))[part::parts])
        (root / f"tasks-part{part}.json").write_text(json.dumps(tasks))
        (root / f"stats-part{part}.json").write_text(json.dumps(builder_stats(takes)))
        (root / f"manifest-part{part}.json").write_text(json.dumps({"fps": 20, "part": part}))
    return root
