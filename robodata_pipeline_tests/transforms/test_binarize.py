import re
import shutil

import numpy as np
import pytest
import yaml

from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import take
from robodata_pipeline_tests.transforms.test_built_in import packed_actions

RAW = {"normalization": {"method": "none"}}


def write_grippers(workspace, *grippers):
    recorded = [take(number, len(gripper)) for number, gripper in enumerate(grippers)]
    for episode, gripper in zip(recorded, grippers, strict=True):
        episode.action[:, 1] = gripper
    write_v2(workspace.source, recorded, [])


@pytest.mark.parametrize("levels", [[0.8, 1], [0.9, 0.55, 0.7, 1], [0.3, 0.35]], ids=str)
@pytest.mark.parametrize("open_is_1", [False, True])
@pytest.mark.parametrize("lets_go", [False, True])
def test_a_partial_grasp_stops_it_and_the_suggested_bounds_keep_every_grasp(
    workspace, levels, open_is_1, lets_go
):
    grasp = np.r_[[0] * 5, [1] * 9, [0 if lets_go else 1] * 4]
    noise = np.random.default_rng(0).uniform(-0.02, 0.02, len(grasp))
    write_grippers(workspace, *(abs(open_is_1 - level * grasp) + noise for level in levels))
    message = workspace.refusal(transforms={"binarize": {"action": [1]}})
    assert "in episode 0, action dimension 1 stays near" in message and "steps 5 to" in message
    bounds = yaml.safe_load("{" + re.search(r"`(low: .*)`", message)[1] + "}")
    published = workspace.build(transforms={"binarize": {"action": [1], **bounds}}, **RAW)
    assert packed_actions(published)[:, 1].tolist() == [*abs(open_is_1 - grasp)] * len(levels)


@pytest.mark.parametrize(("opened", "closed"), [(-1, -0.2), (0, -0.04), (0, -45)])
def test_a_gripper_that_moves_below_zero_is_not_erased(workspace, opened, closed):
    grasp = np.r_[[0] * 5, [1] * 9, [0] * 4]
    write_grippers(workspace, opened + (closed - opened) * grasp)
    assert "Set `low` and `high`" in workspace.refusal(transforms={"binarize": {"action": [1]}})
    shutil.rmtree(workspace.source)
    write_grippers(workspace, 2 * grasp - 1, 0.02 * grasp - 1)
    published = workspace.build(transforms={"binarize": {"action": [1]}}, **RAW)
    assert packed_actions(published)[:, 1].tolist() == [*grasp, *0 * grasp]


def test_a_slow_gripper_may_travel_but_not_halt_on_the_way(workspace):
    travel, halt = np.linspace(0.1, 0.9, 12), np.full(12, 0.4)
    write_grippers(workspace, np.r_[0, travel, 1], np.r_[0, halt, 1])
    settings = {"transforms": {"binarize": {"action": [1]}}, **RAW}
    assert "in episode 1," in workspace.refusal(**settings)
    published = workspace.build(episodes={"exclude": [1]}, **settings)
    assert packed_actions(published)[:, 1].tolist() == [0] + [1] * 13
