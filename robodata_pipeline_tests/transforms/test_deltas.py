"""Whether an action is a delta is judged over the dataset, for each feature that depends on it."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robodata_pipeline.core.deltas import Trajectory, delta_dimensions
from robodata_pipeline.core.source import Vector
from robodata_pipeline_tests.support.demos import delayed, demo, demos, taken
from robodata_pipeline_tests.support.lerobot import edit_json, write_v2

HALF_RATE = {"resample": {"fps": 5}}
RELATIVE = {"kind": "relative", "dimensions": [0, 1]}


def with_deltas(take):
    """Its five joints are commanded by their next change. The gripper stays absolute."""
    changes = np.diff(take.state[:, :5], axis=0, append=take.state[-1:, :5])
    return replace(take, action=np.c_[changes, take.action[:, 5]])


def short_deltas(count, steps=6):
    return [taken(with_deltas(demo(number)), slice(25, 25 + steps)) for number in range(count)]


@given(seed=st.integers(0, 10**6), steps=st.integers(4, 80), lag=st.integers(0, 3))
def test_the_states_order_frame_unit_and_lag_make_no_difference(seed, steps, lag):
    random = np.random.default_rng(seed)
    mixing = np.linalg.qr(random.normal(size=(6, 6)))[0] * 10 ** random.uniform(-3, 3)
    positions = [demo(number, seed=seed) for number in range(40)]
    for recorded, expected in ((positions, []), (map(with_deltas, positions), [0, 1, 2, 3, 4])):
        trajectories = [
            Trajectory((delayed(take.state, lag) @ mixing)[10:][:steps], take.action[10:][:steps])
            for take in recorded
        ]
        assert delta_dimensions(Vector(("action",)), trajectories) == expected


def test_steady_and_swinging_motions_are_told_although_both_fits_suit_them():
    time = np.arange(43.0)[:, None]
    for path in (time * [0.1, -0.2, 0.3], np.sin(time / 5 + [0, np.pi / 2, 1])):
        state, change = path[:40], np.diff(path, axis=0)[:40]
        assert delta_dimensions(Vector(("action",)), [Trajectory(state, change)]) == [0, 1, 2]
        assert delta_dimensions(Vector(("action",)), [Trajectory(state, path[3:])]) == []


def test_short_episodes_are_judged_together_and_the_suggested_sum_keeps_the_motion(workspace):
    write_v2(workspace.source, recorded := short_deltas(20), [])
    for _ in range(2):  # the second time, every episode is cached
        assert "`sum: [0, 1, 2, 3, 4]`" in workspace.refusal(transforms=[HALF_RATE])
    assert "up to date" not in json.dumps(workspace.status())
    summing = {"resample": {"fps": 5, "sum": [0, 1, 2, 3, 4]}}
    published = workspace.build(transforms=[summing], normalization={"method": "none"})
    motion = sum(sample["meta"]["action_chunk"][0, :5] for sample in published.samples())
    assert np.allclose(motion, sum(take.action[:, :5].sum(axis=0) for take in recorded), atol=1e-4)
    overruled = workspace.build(transforms={"resample": {"fps": 5, "sum": []}})
    assert overruled.manifest["samples"] == 60


def test_the_action_is_judged_as_earlier_transforms_leave_it(workspace):
    write_v2(workspace.source, [*map(with_deltas, demos(4))], [])
    chain = [{"select": {"action": [5, 3, 0]}}, {"shift_action": {"steps": 2}}, HALF_RATE]
    assert "`sum: [1, 2]`" in workspace.refusal(transforms=chain)
    (workspace.folder / "fix.py").write_text(
        "def absolute(episode):\n    return episode.replace(action=episode.state + episode.action)"
    )
    workspace.build(transforms=[{"python": "fix.py:absolute"}, HALF_RATE], action_form=RELATIVE)


def test_an_appended_episode_is_the_only_one_transformed(workspace):
    (workspace.folder / "fix.py").write_text(
        "def note(episode):\n    print('saw', episode.number)\n    return episode"
    )
    write_v2(workspace.source, demos(4), [])
    workspace.configure(transforms=[{"python": "fix.py:note"}, HALF_RATE])
    assert workspace.robodata("episodes", "arm").count("saw") == 4
    write_v2(workspace.source, demos(5), [])
    assert workspace.robodata("episodes", "arm").count("saw") == 1


@pytest.mark.parametrize(("name", "is_refused"), [("pos", True), ("vel", False)])
def test_only_a_name_tells_velocities_from_deltas(workspace, name, is_refused):
    write_v2(workspace.source, short_deltas(20), [])
    names = [f"joint{at}.{name}" for at in range(5)] + ["gripper"]
    edit_json(
        workspace.source / "meta/info.json",
        lambda info: info["features"]["action"].update(names=names),
    )
    workspace.configure(transforms=[HALF_RATE])
    assert ("`sum: [" in workspace.robodata("episodes", "arm", status=is_refused)) == is_refused


@pytest.mark.parametrize("form", [RELATIVE, {"kind": "delta", "dimensions": [0, 1]}], ids=str)
def test_no_form_is_applied_to_deltas_unless_it_is_forced(workspace, form):
    write_v2(workspace.source, short_deltas(20), [])
    forced = workspace.build(action_form=form | {"force": True})
    assert forced.manifest["normalization"]["action_form"]["dimensions"] == [0, 1]
    assert "looks like a delta in dimension 0, 1," in workspace.refusal(action_form=form)
    workspace.build(action_form=form | {"dimensions": [5]})

    options = "--action-form", form["kind"], "--dimensions", "0,1"
    assert "--force-form" in workspace.robodata("stats", "source", *options, status=1)
    assert f"action_as_{form['kind']}" in workspace.stats(*options, "--force-form")


@pytest.mark.parametrize(
    ("name", "settings", "has_deltas"),
    [
        ("rlds-bridge", {}, True),
        ("isaaclab-stack", {}, True),
        ("isaaclab-stack", {"state": ["obs/joint_pos", "obs/joint_vel"]}, True),
        ("robosuite-lift", {"state": "states"}, True),
        ("g1-v21", {"episodes": {"include": list(range(20))}}, False),
        ("gr00t-gr1-v20", {}, False),
        ("rerun-reachy2-v30", {}, False),
        ("pusht.zarr", {}, False),
        ("droid-trajectory-h5", {"action": "action/cartesian_position"}, False),
    ],
)
def test_real_recordings(workspace, real_data, name, settings, has_deltas):
    settings = {"path": real_data / name, "cameras": [], "chunk": 1, "fps": 10, **settings}
    if has_deltas:
        assert "`sum: [0, 1, 2, 3, 4, 5]`" in workspace.refusal(transforms=[HALF_RATE], **settings)
        assert "looks like a delta" in workspace.refusal(action_form=RELATIVE, **settings)
    else:
        published = workspace.build(transforms=[HALF_RATE], action_form="delta", **settings)
        assert published.manifest["fps"] == 5
