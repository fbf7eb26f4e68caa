"""An action that only repeats the state teaches a policy to stand still."""

import numpy as np
import pytest

from robodata_pipeline_tests.support import bags, hdf5, lerobot
from robodata_pipeline_tests.support.takes import takes

WORDS = "the action repeats the state"


def warnings_of(published):
    return [warning for warning in published.manifest["warnings"] if WORDS in warning]


def write_bags(folder, recorded):
    for episode in recorded:
        bags.write_mcap(folder / f"run_{episode.number}.mcap", bags.arm(episode, ["top"]))


def write_lerobot(folder, recorded):
    lerobot.write_v2(folder, recorded, [])


@pytest.mark.parametrize("write", [write_bags, write_lerobot, hdf5.write_aloha])
def test_the_episodes_are_named_in_any_format(workspace, write):
    recorded = takes(4, action=3)
    recorded[1].action = recorded[1].state.copy()
    recorded[2].action[:, :2] = recorded[2].state[:, :0:-1]  # but for a gripper, in another order
    recorded[3].action[:, :2] = recorded[3].state[:, :2] = np.float32(0)  # joints that are unused
    write(workspace.source, recorded)
    assert WORDS in workspace.robodata("add", workspace.source, "--name", "added")
    (warning,) = warnings_of(workspace.build())
    assert warning.startswith("in episode 1, 2, ")


def test_it_is_judged_as_it_is_packed(workspace):
    write_lerobot(workspace.source, takes(2))
    assert warnings_of(workspace.build(action="observation.state"))
    shift = [{"shift_action": {"steps": 1}}]
    assert not warnings_of(workspace.build(action="observation.state", transforms=shift))
    assert not warnings_of(workspace.build(action="next_state"))
    back = [{"shift_action": {"steps": -1}}]
    assert warnings_of(workspace.build(action="next_state", transforms=back))
