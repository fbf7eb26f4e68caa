"""Flags that recorders write whether they use them or not."""

import json

import h5py
import numpy as np
import pytest

from robodata_pipeline_tests.support.flagged import TAKES, write_flagged
from robodata_pipeline_tests.support.hdf5 import write_roboset
from robodata_pipeline_tests.support.published import assert_stats, joined
from robodata_pipeline_tests.support.takes import takes


def packed(published):
    return [row["episode"] for row in published.episodes()]


@pytest.mark.parametrize(("column", "shared"), [("next.success", False), ("is_success", True)])
def test_a_flag_that_differs_marks_failure_for_every_command(workspace, column, shared):
    write_flagged(workspace.source, [0, 2, 4], column=column, shared=shared)
    good = TAKES[::2]
    assert_stats(workspace.stats()["action"], joined(good, "action"))
    assert "2 marked as failed" in workspace.robodata("add", workspace.source)
    workspace.robodata("pack", "--src", workspace.source, "--out", "flat", "--workers", 1)
    assert json.loads((workspace.folder / "flat/manifest.json").read_text())["episodes"] == 3
    published = workspace.build()
    published.assert_holds(good, [])
    assert published.manifest["failed_episodes"] == [1, 3]
    assert packed(workspace.build(episodes={"failed": "keep"})) == [0, 1, 2, 3, 4]


def test_a_flag_means_nothing_until_an_episode_sets_it(workspace):
    write_flagged(workspace.source, [], count=3)
    assert packed(workspace.build()) == [0, 1, 2]
    write_flagged(workspace.source, [3, 4])
    assert "3 of 5 episodes never set the flag" in workspace.refusal()
    assert packed(workspace.published()) == [0, 1, 2]
    assert "--failed drop" in workspace.robodata("stats", workspace.source, status=1)
    assert "until you decide" in workspace.robodata("add", workspace.source)
    assert packed(workspace.build(episodes={"failed": "drop"})) == [3, 4]


def test_episodes_that_are_not_chosen_give_the_flag_its_meaning(workspace):
    write_flagged(workspace.source, [4])
    assert "every episode as failed" in workspace.refusal(episodes={"include": [0, 1]})
    assert packed(workspace.build(episodes={"include": [3, 4]})) == [4]


def test_each_dataset_of_a_pool_is_judged_by_itself(workspace):
    write_flagged(workspace.source / "marked", [0])
    write_flagged(workspace.source / "unmarked", [])
    chosen = [("marked", 1), ("unmarked", 1), ("unmarked", 2)]
    index = [{"dataset": name, "episode_index": number} for name, number in chosen]
    (workspace.folder / "index.json").write_text(json.dumps({"episodes": index}))
    published = workspace.build(index="index.json")
    assert [row["source"] for row in published.episodes()] == ["unmarked#1", "unmarked#2"]


@pytest.mark.parametrize(("solved", "kept"), [([1, 0, 1], [0, 2]), ([0, 0, 0], [0, 1, 2])])
def test_robosets_solved(workspace, solved, kept):
    write_roboset(workspace.source / "set.h5", takes(3, state=8, action=8))
    with h5py.File(workspace.source / "set.h5", "a") as file:
        for number, flag in enumerate(solved):
            file[f"Trial{number}/config/solved"] = np.float16(flag)
    assert packed(workspace.build(cameras=[])) == kept
