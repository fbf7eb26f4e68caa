import json

import h5py
import numpy as np
import pytest

from robodata_pipeline_tests.support.hdf5 import write_aloha, write_libero
from robodata_pipeline_tests.support.lerobot import edit_info, write_v2
from robodata_pipeline_tests.support.takes import takes


@pytest.mark.parametrize(
    ("place", "attributes", "fps"),
    [
        ("data", {"env_args": json.dumps({"env_kwargs": {"control_freq": 20}})}, 20),
        ("data", {"env_args": json.dumps({"sim_args": {"dt": 1 / 120, "decimation": 4}})}, 30),
        ("/", {"FPS": np.float32(12.5)}, 12.5),
        ("data", {"env_args": "not JSON"}, None),
        ("/", {"fps": np.array([1, 2]), "frame_rate": -1}, None),
    ],
)
def test_an_hdf5_file_may_state_its_rate(workspace, place, attributes, fps):
    write_libero(path := workspace.source / "demos.hdf5", takes(2, state=8))
    with h5py.File(path, "a") as file:
        file[place].attrs.update(attributes)
    assert workspace.build(cameras=[]).manifest["fps"] == fps


def test_the_entry_gives_the_rate_that_a_source_lacks(workspace):
    write_aloha(workspace.source, takes(2))
    assert workspace.build(cameras=[]).manifest["fps"] is None
    manifest = workspace.build(cameras=[], fps=50).manifest
    assert manifest["fps"] == 50
    assert not any("fps" in warning for warning in manifest["warnings"])


def test_the_entry_outranks_the_source_with_a_warning(workspace):
    write_v2(workspace.source, takes(2), cameras=())
    assert workspace.build().manifest["fps"] == 10
    manifest = workspace.build(fps=5).manifest
    assert manifest["fps"] == 5
    assert any("the source's own 10" in warning for warning in manifest["warnings"])


@pytest.mark.parametrize(("second", "fps"), [(10, 10), (30, None)])
def test_a_pool_has_a_rate_if_its_datasets_agree(workspace, second, fps):
    for name in "ab":
        write_v2(workspace.source / name, takes(1), cameras=())
    edit_info(workspace.source / "b", fps=second)
    episodes = [{"dataset": name, "episode_index": 0} for name in "ab"]
    (workspace.folder / "index.json").write_text(json.dumps({"episodes": episodes}))
    assert workspace.build(index="index.json").manifest["fps"] == fps
