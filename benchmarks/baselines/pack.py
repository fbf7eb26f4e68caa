"""Shard-builder folder to WebDataset: `np.savez` and `ShardWriter`, one sample at a time."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import webdataset

CHUNK = 50


def main(source: Path, out: Path) -> None:
    stats = json.loads((source / "stats-part0.json").read_text())
    table = pq.read_table(source / "frames-part0.parquet")

    def normalised(column: str, feature: str) -> np.ndarray:
        values = np.stack(table[column].to_numpy())
        return ((values - stats[feature]["mean"]) / stats[feature]["std"]).astype(np.float32)

    states, actions = normalised("state", "observation.state"), normalised("action", "action")
    tasks, lengths = table["task_index"].to_numpy(), np.bincount(table["episode_index"].to_numpy())
    ends = np.cumsum(lengths)
    out.mkdir()
    with webdataset.ShardWriter(f"{out}/shard-%05d.tar", maxcount=3000, verbose=0) as writer:
        for file in sorted(source.glob("shards/*.parquet")):
            for batch in pq.ParquetFile(file).iter_batches(512):
                for row in batch.to_pylist():
                    episode, frame = row["episode_index"], row["frame_index"]
                    ahead = ends[episode] - lengths[episode] + frame + np.arange(CHUNK)
                    meta = io.BytesIO()
                    np.savez(
                        meta,
                        state=states[ahead[0]],
                        action_chunk=actions[np.minimum(ahead, ends[episode] - 1)],
                        action_is_pad=ahead >= ends[episode],
                        action_dim=np.int32(actions.shape[1]),
                        state_dim=np.int32(states.shape[1]),
                        task_index=np.int32(tasks[ahead[0]]),
                        embodiment_id=np.int32(0),
                    )
                    images = {"cam0.jpg": row["cam0"], "cam1.jpg": row["cam1"]}
                    key = f"bench_{episode:06d}_{frame:05d}"
                    writer.write({"__key__": key, **images, "meta.npz": meta.getvalue()})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
