"""Reads published data with stock libraries, and compares it with takes."""

import hashlib
import io
import json
import tarfile

import numpy as np
import webdataset

from robodata_pipeline_tests.support.media import decode
from robodata_pipeline_tests.support.takes import TASKS, read_picture

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}


def numpy_stats(values):
    values = np.asarray(values, np.float64)
    stats = {name: getattr(values, name)(axis=0) for name in ("mean", "std", "min", "max")}
    return stats | {name: np.quantile(values, q, axis=0) for name, q in QUANTILES.items()}


def assert_stats(found, values, names=None):
    """To 1e-9 of each value, or to rounding at the data's own magnitude."""
    expected = numpy_stats(values)
    rounding = np.abs(np.asarray(values, np.float64)).max(axis=0) * 1e-13
    for name in names or expected:
        error = np.abs(np.array(found[name]) - expected[name])
        assert np.all(error <= 1e-9 * np.abs(expected[name]) + rounding), (name, error)
    if names is None:
        assert found["count"] == len(values)


def joined(takes, name):
    return np.concatenate([getattr(take, name) for take in takes]).astype(np.float64)


def deltas(takes):
    return np.concatenate([np.diff(take.action.astype(np.float64), axis=0) for take in takes])


def standardised(values, stats):
    mean, std = np.array(stats["mean"]), np.array(stats["std"])
    return np.where(std < 1e-6, 0, (values - mean) / np.maximum(std, 1e-6))


def chunk_of(action, frame, chunk):
    return np.array([action[min(frame + ahead, len(action) - 1)] for ahead in range(chunk)])


class Published:
    def __init__(self, folder):
        self.folder = folder
        self.manifest = json.loads((folder / "manifest.json").read_bytes())
        inside = folder / self.manifest["version"]
        self.version_folder = inside if inside.exists() else folder
        self.skipped = {bad["episode"]: bad["reason"] for bad in self.manifest["skipped"]}

    def json(self, name):
        return json.loads((self.version_folder / name).read_bytes())

    def episodes(self):
        lines = (self.version_folder / "episodes.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def files(self):
        files = sorted(path for path in self.version_folder.rglob("*") if path.is_file())
        return {str(path.relative_to(self.version_folder)): path.read_bytes() for path in files}

    def shards(self, split="train"):
        return (self.manifest if split == "train" else self.manifest["validation"])["shards"]

    def samples(self, split="train"):
        """In the shards' order, once webdataset, tarfile and the manifest agree on them."""
        samples = []
        for shard in self.shards(split):
            path, info = self.folder / shard, self.manifest["shard_info"][shard]
            with open(path, "rb") as file:
                opened = [{"url": shard, "stream": file}]
                members = webdataset.tariterators.tar_file_expander(opened)
                found = list(webdataset.tariterators.group_by_keys(members))
            with tarfile.open(path) as tar:
                members = {member.name: tar.extractfile(member).read() for member in tar}
            assert members == {
                f"{sample['__key__']}.{suffix}": content
                for sample in found
                for suffix, content in sample.items()
                if not suffix.startswith("__")
            }
            checksum = hashlib.sha256(path.read_bytes()).hexdigest()
            assert info == {"size": path.stat().st_size, "samples": len(found), "sha256": checksum}
            samples += found
        for sample in samples:
            sample["episode"], sample["frame"] = map(int, sample["__key__"].split("_")[-2:])
            sample["meta"] = dict(np.load(io.BytesIO(sample["meta.npz"])))
        return samples

    def assert_holds(self, takes, cameras=("top", "wrist"), stats=None, tasks=TASKS, split="train"):
        """Every step is there once, with its own arrays, instruction and numbered pictures."""
        name, chunk = self.manifest["name"], self.manifest["chunk"]
        stats = stats or {
            "observation.state": numpy_stats(joined(takes, "state")),
            "action": numpy_stats(joined(takes, "action")),
        }
        samples = {sample["__key__"]: sample for sample in self.samples(split)}
        counted = self.manifest if split == "train" else self.manifest["validation"]
        assert len(samples) == counted["samples"] == sum(map(len, takes))
        numbered_tasks = self.json("tasks.json")
        for take in takes:
            state = standardised(take.state, stats["observation.state"])
            action = standardised(take.action, stats["action"])
            for frame in range(len(take)):
                sample = samples[f"{name}_{take.number:06d}_{frame:05d}"]
                meta = sample["meta"]
                assert np.allclose(meta["state"], state[frame], rtol=1e-6, atol=1e-6)
                expected = chunk_of(action, frame, chunk)
                assert meta["action_chunk"].shape == expected.shape
                assert np.allclose(meta["action_chunk"], expected, rtol=1e-6, atol=1e-6)
                pads = [frame + ahead >= len(take) for ahead in range(chunk)]
                assert meta["action_is_pad"].tolist() == pads
                assert (meta["state_dim"], meta["action_dim"]) == (state.shape[1], action.shape[1])
                text = sample["task.txt"].decode()
                assert text == tasks[take.task] == numbered_tasks[str(meta["task_index"])]
                for index, camera in enumerate(cameras):
                    shown = read_picture(decode(sample[f"cam{index}.jpg"]))
                    assert shown == (take.marks[frame], camera), sample["__key__"]
