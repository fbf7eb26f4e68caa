"""Follows the guide "Pretraining on many datasets", with Bridge in a bucket and a real Slurm."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from robodata_pipeline import open_episodes
from robodata_pipeline.loader import open_indexed
from robodata_pipeline_tests.support.buckets import on_gcs
from robodata_pipeline_tests.support.guides import Reader
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.published import chunk_of
from robodata_pipeline_tests.support.slurm import running_slurm
from robodata_pipeline_tests.support.takes import picture, read_picture, takes

SMALL = {
    "cluster": {"slurm": {"jobs": 1, "cores": 1, "memory": "1GB", "interface": "lo"}},
    "defaults": {"image": {"size": [48, 80]}},
    "datasets": {"oxe_bridge": {"download_budget": "5MB"}},
}


def six_d(turns):
    return turns.as_matrix().swapaxes(-1, -2)[..., :2, :].reshape(-1, 6)


def write_lab(folder):
    """Returns Alice's takes, whose values are a gripper, a position and a quaternion."""
    recorded = takes(12, state=8, action=8)
    for own in recorded:
        own.action = own.state + own.action / 20  # near where the arm is
        for values in (own.state, own.action):
            values[:, 4:] /= np.linalg.norm(values[:, 4:], axis=1, keepdims=True)
    write_v2(folder / "alice", recorded[:8])
    write_v2(folder / "bob", [replace(own, number=at) for at, own in enumerate(recorded[8:])])
    return recorded[:8]


@on_gcs
@pytest.mark.needs("Slurm")
def test_the_guide(workspace, server, real_data, tmp_path_factory, monkeypatch):
    bridge, alice = real_data / "rlds-bridge", write_lab(workspace.folder / "sessions")
    for file in (path for path in bridge.rglob("*") if path.is_file()):
        server.put(f"bridge/{file.relative_to(bridge)}", file.read_bytes())
    reader = Reader("guides/pretraining.md", workspace)
    reader.follow("1. List the sources")
    reader.follow("2. Give them the same names")
    reader.follow("3. Make the poses relative")
    reader.follow("4. Mix them")
    reader.overrides = SMALL
    with running_slurm(tmp_path_factory.mktemp("slurm"), monkeypatch):
        assert not reader.follow("5. Build")
    reader.overrides = SMALL | {"cluster": None, "workers": 1}

    reader.variables["policy"] = lambda images, mask, state: np.zeros((len(state), 16, 10))
    (copy,) = reader.follow("6. Train")
    assert 0.1 < reader.variables["loss"] < 10
    (workspace.folder / "checkpoint").mkdir()
    subprocess.run(copy, check=True)

    dataset = open_indexed("out/pretrain.run1")
    sample, poses = (
        dataset[2],
        open_episodes(bridge)[dataset.episodes[0].number].state.astype(float),
    )
    ahead, back = chunk_of(poses[1:], 2, 16), Rotation.from_euler("xyz", poses[2, 3:6]).inv()
    turns = six_d(back * Rotation.from_euler("xyz", ahead[:, 3:6]))
    scaling = dataset.manifests["oxe_bridge"].normalization.action
    assert np.allclose(
        sample["action_chunk"] * scaling.scale + scaling.offset,
        np.c_[back.apply(ahead[:, :3] - poses[2, :3]), turns, ahead[:, 6]],
        atol=1e-6,
    )
    assert sample["image_mask"].tolist() == [True, False]

    sample, own = open_indexed("out/pretrain.run1", where="name = 'alice#1'")[2], alice[1]

    def recite(images, mask, state):
        assert [*map(read_picture, images[0])] == [*map(read_picture, sample["images"])]
        assert np.allclose(state[0], sample["state"], atol=1e-5)
        return sample["action_chunk"][None]

    reader.variables["policy"] = recite
    reader.follow("7. Go back to a robot")
    frames, state = (picture(own.marks[2], camera) for camera in ("top", "wrist")), own.state[2]
    closed, position, quaternion = reader.variables["act"](*frames, state[0], state[1:4], state[4:])
    commanded = chunk_of(own.action, 2, 16)
    assert np.allclose(np.c_[closed, position], commanded[:, :4], atol=1e-5)
    assert np.allclose(np.abs((quaternion * commanded[:, 4:]).sum(axis=1)), 1, atol=1e-5)

    reader.follow("For OpenVLA and Octo")
    exported = [
        episode
        for split in ("train", "val")
        for episode in open_episodes("out/lab/exports/rlds", split=split)
    ]
    (found,) = [e for e in exported if e.tags["episode_name"] == "alice#1"]
    turns = six_d(Rotation.from_quat(own.action[:, 4:]))
    assert len(exported) == 12
    assert np.allclose(
        found.action, np.c_[1 - own.action[:, 0], own.action[:, 1:4], turns], 0, 1e-6
    )
