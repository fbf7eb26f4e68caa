"""The columns and tags that HDF5 and DROID give besides the state and the action."""

import json

import h5py
import numpy as np
import pytest

from robodata_pipeline import open_episodes
from robodata_pipeline_tests.support.hdf5 import create, write_droid
from robodata_pipeline_tests.support.takes import TASKS, take, takes

STEPS = np.arange(12)


def write_demos(root):
    with create(root / "a.hdf5") as file:
        for number in range(2):
            demo, recorded = file.create_group(f"data/demo_{number}"), take(number)
            demo["actions"], demo["obs/state"] = recorded.action, recorded.state
            demo["rewards"], demo["dones"] = np.float16(STEPS + number), STEPS == 11
            demo["obs/phase"] = [f"étape {step}" for step in STEPS]
            demo["obs/force"] = np.arange(13)
            demo["calibration"], demo["seed"] = np.eye(3), 7 + number
            demo["events"] = np.zeros(12, [("time", "f4"), ("kind", "i1")])
            demo.attrs.update(model_file="<mujoco/>" * 500, operator=f"op{number}", success=True)
            demo.attrs["ep_meta"] = json.dumps({"style_id": 4, "objects": ["cup"]})
        file["data"].attrs.update(operator="nobody", env_args=json.dumps({"task": "Lift"}))
        file.attrs["site"] = np.bytes_(b"lab")
    return root


def test_every_array_with_a_row_for_each_step_is_a_column(tmp_path):
    columns = open_episodes(write_demos(tmp_path))[1].columns
    assert columns["rewards"].dtype == np.float16 and np.array_equal(columns["rewards"], STEPS + 1)
    assert columns["dones"].tolist() == [False] * 11 + [True]
    assert columns["obs/phase"][3] == "étape 3"
    assert np.array_equal(columns["obs/force"], STEPS)  # less the one after the last action


def test_the_nearest_single_values_are_tags(tmp_path):
    episode = open_episodes(write_demos(tmp_path))[1]
    own = {"operator": "op1", "seed": 8, "style_id": 4, "success": True}
    assert episode.tags == own | {"env_args_task": "Lift", "site": "lab"}
    assert not any(episode.instructions)


@pytest.mark.parametrize(
    ("key", "cause"),
    [("calibration", "has no row for each step"), ("events", "holds neither numbers nor texts")],
)
def test_an_array_that_is_no_column_is_refused_with_the_cause(workspace, key, cause):
    write_demos(workspace.source)
    assert f"'{key}', which {cause}" in workspace.refusal(columns=[key])


def test_an_episodes_own_text_outranks_the_files(workspace):
    with create(workspace.source / "a.h5") as file:
        for recorded, name in zip(takes(3), ("task", "prompt", None), strict=True):
            group = file.create_group(f"ep_{recorded.number}")
            group["state"], group["action"] = recorded.state, recorded.action
            group.attrs.update({name: TASKS[recorded.task]} if name else {})
        file.attrs["instruction"] = TASKS[2]
    workspace.build().assert_holds(takes(3), [])


def test_a_files_flag_does_not_overrule_an_episodes_own(workspace):
    with h5py.File(write_demos(workspace.source) / "a.hdf5", "a") as file:
        del file["data/demo_0"].attrs["success"]
        file["data/demo_0/is_success"], file.attrs["success"] = STEPS == 5, False
    assert workspace.build().manifest["episodes"] == 2


def test_droid_has_its_metadata_as_tags_and_skips_rows_in_every_column(tmp_path):
    recorded = take(0, 12, 8, 8)
    write_droid(tmp_path / "demo", recorded, skip=[0, 5])
    metadata = {"lab": "IRIS", "success": True, "wrist_cam_extrinsics": [0.1, 0.2]}
    (tmp_path / "demo/metadata_x.json").write_text(json.dumps(metadata))
    (episode,) = open_episodes(tmp_path, cameras=[])
    assert episode.tags == {"lab": "IRIS", "success": True, "current_task": TASKS[0]}
    expected = np.delete(-recorded.action[:, :6], [0, 5], axis=0)
    assert np.array_equal(episode.columns["action/cartesian_velocity"], expected)
