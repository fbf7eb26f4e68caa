"""Reads real LeRobot datasets the plain way."""

import json

import numpy as np
import pyarrow.parquet as pq

from robodata_pipeline_tests.support.takes import Take


def read_takes(root, state=("observation.state",), action=("action",)):
    by_episode = {}
    for file in sorted(root.glob("data/*/*.parquet")):
        for row in pq.read_table(file).to_pylist():
            by_episode.setdefault(row["episode_index"], []).append(row)

    def vectors(rows, keys):
        return np.array([np.concatenate([np.ravel(row[key]) for key in keys]) for row in rows])

    return [
        Take(
            number,
            vectors(rows, state),
            vectors(rows, action),
            task=rows[0].get("annotation.human.action.task_description", rows[0]["task_index"]),
            marks=np.array([row["index"] for row in rows]),
        )
        for number, rows in by_episode.items()
    ]


def read_tasks(root):
    if (root / "meta/tasks.jsonl").exists():
        rows = map(json.loads, (root / "meta/tasks.jsonl").read_text().splitlines())
    else:
        rows = pq.read_table(root / "meta/tasks.parquet").to_pylist()
    return {row["task_index"]: row.get("task", row.get("__index_level_0__")) for row in rows}
