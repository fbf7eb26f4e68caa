"""Runs the manual's recipes as they are printed."""

import shutil

import h5py
import numpy as np
import pytest
import zarr
from scipy.spatial.transform import Rotation

from robodata_pipeline.loader import open_dataset
from robodata_pipeline.normalize import Normalizer
from robodata_pipeline_tests.support.docs import write_example
from robodata_pipeline_tests.support.hdf5 import write_droid_frames, write_libero
from robodata_pipeline_tests.support.lerobot import edit_info, write_v2
from robodata_pipeline_tests.support.media import decode
from robodata_pipeline_tests.support.takes import picture, take


def cook(workspace, heading, name, source=None):
    """The samples in order, and their first actions as packed and in the robot's units."""
    write_example("recipes.md", heading, workspace.folder)
    if source:
        workspace.source.symlink_to(source)
    workspace.robodata("build")
    published = workspace.published(name)
    samples = sorted(published.samples(), key=lambda sample: sample["__key__"])
    packed = np.array([sample["meta"]["action_chunk"][0] for sample in samples])
    return samples, packed, Normalizer.from_manifest(published.folder).unnormalize_action(packed)


def test_bridge(workspace, real_data):
    options = {"cameras": [], "last_step": "keep", "normalization": {"method": "none"}}
    recorded = {}
    for sample in workspace.build(path=real_data / "rlds-bridge", **options).samples():
        recorded[sample["episode"], sample["frame"]] = sample["meta"]
    heading = "Bridge, as OpenVLA prepares it"
    samples, packed, actions = cook(workspace, heading, "bridge", real_data / "rlds-bridge")
    assert len(samples) == len(recorded) - 2 * 25
    for sample, action, gripper in zip(samples, actions, packed[:, 6], strict=True):
        now, after = (recorded[sample["episode"], sample["frame"] + ahead] for ahead in (1, 2))
        assert np.allclose(action[:6], (after["state"] - now["state"])[:6], atol=1e-5)
        commands = now["action_chunk"][:, 6]
        decided = [float(value > 0.95) for value in commands if not 0.05 <= value <= 0.95]
        assert gripper == pytest.approx([*decided, commands[-1]][0])


def test_push_t_without_the_blocks_pose(workspace, real_data):
    write_example("replay-buffers.md", "Push-T", workspace.folder)
    workspace.source.symlink_to(real_data / "pusht.zarr")
    workspace.run_stages("pusht")
    recorded = zarr.open_array(real_data / "pusht.zarr/data/state", mode="r")[:1347]
    stats = workspace.published("pusht").json("stats.json")["observation.state"]
    assert stats["mean"] == pytest.approx(recorded[:, :2].mean(axis=0), rel=1e-4)


def write_droid(workspace, real_data, key):
    """A real recording with made-up frames. Returns its actions."""
    (folder := workspace.source / "demo").mkdir(parents=True)
    real = next((real_data / "droid-trajectory-h5").rglob("trajectory.h5"))
    with h5py.File(shutil.copy(real, folder)) as file:
        kept = ~file["observation/timestamp/skip_action"][:]
        write_droid_frames(folder, range(kept.sum()))
        return np.c_[file[f"action/{key}"][:], file["action/gripper_position"][:]][kept]


def test_droid_for_openvla(workspace, real_data):
    recorded = write_droid(workspace, real_data, "cartesian_velocity")
    _, packed, actions = cook(workspace, "DROID, as OpenVLA prepares it", "droid")
    assert np.allclose(actions[:, :6], recorded[:, :6], atol=1e-5)
    assert np.allclose(packed[:, 6], 1 - recorded[:, 6], atol=1e-6)


def test_droid_for_openpi(workspace, real_data):
    recorded = write_droid(workspace, real_data, "joint_velocity")
    with h5py.File(workspace.source / "demo/trajectory.h5", "r+") as file:
        held = "observation/robot_state/joint_positions", "observation/robot_state/gripper_position"
        for key in (*held, "action/gripper_position"):
            file[key][280:320] = file[key][280]
        file["action/joint_velocity"][280:320] = 0
        first = np.count_nonzero(~file["observation/timestamp/skip_action"][:280])
    samples, _, actions = cook(workspace, "DROID, as openpi prepares it", "droid")
    kept = [one["frame"] for one in samples]
    assert np.allclose(actions[:first], recorded[:first], atol=1e-5)
    # The arm also halts while the gripper closes, which is no pause.
    skipped = set(range(len(recorded))) - set(kept)
    assert set(range(first, first + 36)) <= skipped <= set(range(first, first + 40))


def test_libero(workspace):
    one = take(0, state=8, action=7)
    one.action[:, 6] = [-1] * 6 + [1] * 6
    one.action[[0, 3, 6, 7], :6] = 0  # at step 6 the gripper closes
    write_libero(workspace.source / "task.hdf5", [one])
    heading = "LIBERO, as OpenVLA and openpi prepare it"
    samples, packed, actions = cook(workspace, heading, "libero")
    kept = [1, 2, 4, 5, 6, 8, 9, 10, 11]
    assert np.allclose(actions[:, :6], one.action[kept, :6], atol=1e-5)
    assert packed[:, 6].tolist() == [1] * 4 + [0] * 5
    for sample, step in zip(samples, kept, strict=True):
        expected = picture(one.marks[step])[:, ::-1]
        assert np.abs(decode(sample["cam0.jpg"]) - expected.astype(int)).mean() < 4


def test_a_lower_rate_loses_no_motion(workspace):
    one = take(0, 90, action=4)
    one.action[:30] = 0
    one.state = np.cumsum(one.action[:, :3], axis=0) - one.action[:, :3]
    write_v2(workspace.source, [one], cameras=())
    edit_info(workspace.source, fps=30)
    _, _, actions = cook(workspace, "30 Hz to 10 Hz", "arm")
    assert np.allclose(actions[:, :3].sum(axis=0), one.action[:, :3].sum(axis=0), atol=1e-3)
    assert 22 <= len(actions) <= 24 and workspace.published().manifest["fps"] == 10


def test_two_robots_meet_in_one_action_space(workspace):
    first, second, random = take(0), take(0), np.random.default_rng(0)
    place, opening = random.normal(size=(12, 3)), random.random((12, 1))
    turns = Rotation.from_quat(random.normal(size=(12, 4)))
    first.action = np.c_[place * 1000, turns.as_euler("xyz", degrees=True), 100 - 100 * opening]
    second.action = np.c_[opening, place, turns.as_quat()[:, [3, 0, 1, 2]]]
    write_v2(workspace.folder / "first", [first])
    write_v2(workspace.folder / "second", [second])
    expected = np.c_[place, turns.apply([1, 0, 0]), turns.apply([0, 1, 0]), opening]
    for name in ("first", "second"):
        _, packed, actions = cook(workspace, "Two robots in one action space", name)
        assert np.allclose(actions, expected, atol=1e-5)
        assert np.allclose(packed[:, 3:], expected[:, 3:], atol=1e-6)
    assert next(iter(open_dataset(workspace.folder / "out/both")))["action_chunk"].shape == (50, 10)
