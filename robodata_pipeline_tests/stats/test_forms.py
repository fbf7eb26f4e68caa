import h5py
import numpy as np
import pytest

from robodata_pipeline.normalize import Normalizer
from robodata_pipeline_tests.support.lerobot import edit_json, write_v2
from robodata_pipeline_tests.support.published import assert_stats, chunk_of, standardised
from robodata_pipeline_tests.support.takes import takes

CHUNK = 6
FORMS = [
    "absolute",
    "delta",
    {"kind": "delta", "dimensions": [1]},
    {"kind": "relative", "dimensions": [0, 1, 2]},
]


def awkward_takes():
    recorded = takes(state=5, action=5)
    for one in recorded:
        one.action[:, 1] = 0.5 * np.arange(len(one))  # its deltas are all alike
        one.action[:, 2] = one.state[:, 2] = 97.31
        one.action[:, 4] = 0
    recorded[1].action[3, 4] = 1  # a gripper that closes once
    return recorded


@pytest.mark.parametrize("method", ["mean_std", "quantile", "min_max", "none"])
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_every_sample_turns_back_into_the_sources_actions(workspace, form, method):
    recorded = awkward_takes()
    write_v2(workspace.source, recorded, [])
    published = workspace.build(action_form=form, normalization={"method": method}, chunk=CHUNK)
    normalizer = Normalizer.from_manifest(published.folder)
    for sample in published.samples():
        meta = sample["meta"]
        commands = normalizer.unnormalize_action(
            meta["action_chunk"],
            state=normalizer.unnormalize_state(meta["state"]),
            previous_action=meta.get("previous_action"),
        )
        expected = chunk_of(recorded[sample["episode"]].action, sample["frame"], CHUNK)
        assert np.allclose(commands, expected, rtol=0, atol=2e-5)


def test_deltas_are_between_consecutive_actions(workspace):
    write_v2(workspace.source, takes(), [])
    published = workspace.build(action_form="delta", chunk=CHUNK)
    steps = [np.diff(t.action.astype(float), axis=0, prepend=t.action[:1]) for t in takes()]
    stats = published.manifest["norm_stats"]["action"]
    assert_stats(stats, np.concatenate(steps))
    assert published.json("stats.json")["action_as_delta"] == stats
    for sample in published.samples():
        padded = np.r_[steps[sample["episode"]], np.zeros((CHUNK, 2))]
        expected = standardised(padded[sample["frame"] :][:CHUNK], stats)
        assert np.allclose(sample["meta"]["action_chunk"], expected, atol=1e-5)


def test_relative_joints_are_matched_by_name_and_the_gripper_stays(workspace):
    recorded = takes(state=4, action=3)
    write_v2(workspace.source, recorded, [])
    assert "dimensions: [0, 1" in workspace.refusal(action_form="relative")

    def name(info):
        info["features"]["observation.state"]["names"] = ["base", "elbow", "gripper", "shoulder"]
        info["features"]["action"]["names"] = ["shoulder", "elbow", "gripper"]

    edit_json(workspace.source / "meta/info.json", name)
    published = workspace.build(action_form="relative", chunk=CHUNK)
    relative = {
        (t.number, f): chunk_of(t.action.astype(float), f, CHUNK)
        - [t.state[f, 3], t.state[f, 1], 0]
        for t in recorded
        for f in range(len(t))
    }
    stats = published.manifest["norm_stats"]["action"]
    assert_stats(stats, np.concatenate([*relative.values()]))
    for sample in published.samples():
        expected = standardised(relative[sample["episode"], sample["frame"]], stats)
        assert np.allclose(sample["meta"]["action_chunk"], expected, atol=1e-5)

    workspace.configure(action_form="relative", chunk=CHUNK + 1)
    assert not workspace.run_stages().stats.reused


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ({"kind": "relative", "dimensions": [7]}, "numbered 0 to 3"),
        ({"kind": "relative", "dimensions": ["a9"]}, "not one of the action's"),
        ({"kind": "relative", "dimensions": [0, "a0"]}, "listed twice"),
        ({"kind": "relative", "dimensions": [0, 3]}, "state_dimensions"),
        ({"dimensions": [0]}, "Set its `kind`"),
    ],
)
def test_dimensions_that_do_not_fit(workspace, form, expected):
    write_v2(workspace.source, takes(state=3, action=4), [])
    assert expected in workspace.refusal(action_form=form)


@pytest.mark.parametrize(
    ("action", "state", "refused"),
    [
        ("joint_0_vel", "joint_0", "velocities"),
        ("kLeftElbowVelocity", "kLeftElbow", "velocities"),
        ("delta_pos_x", "pos_x", "deltas"),
        ("dx", "x", "deltas"),
        ("elbow.torque", "elbow.pos", "forces"),
        ("elbow.pos", "elbow.vel", "positions"),
        ("x.vel", "x.vel", None),
        ("swivel_level", "swivel_level", None),
    ],
)
def test_only_like_is_subtracted_from_like(workspace, action, state, refused):
    def name(info):
        info["features"]["observation.state"]["names"] = ["lift", state, "gripper"]
        info["features"]["action"]["names"] = ["lift", action, "gripper"]

    write_v2(workspace.source, takes(state=3, action=3), [])
    edit_json(workspace.source / "meta/info.json", name)
    for form in ("relative", {"kind": "relative", "dimensions": [0, 1]}):
        if refused:
            assert f"holds {refused} in dimension 1," in workspace.refusal(action_form=form)
        else:
            applied = workspace.build(action_form=form).manifest["normalization"]["action_form"]
            assert applied["dimensions"] == [0, 1]
    workspace.build(action_form={"kind": "relative", "dimensions": [0]})


def test_droids_velocities_cannot_be_relative_but_its_positions_can(workspace):
    workspace.source.mkdir()
    random = np.random.default_rng(0)
    with h5py.File(workspace.source / "trajectory.h5", "w") as file:
        for key in (
            "observation/robot_state/joint_positions",
            "action/joint_position",
            "action/joint_velocity",
        ):
            file[key] = random.normal(size=(9, 7))
        for key in ("observation/robot_state/gripper_position", "action/gripper_position"):
            file[key] = random.random(9)
        file["observation/timestamp/skip_action"] = np.zeros(9, bool)
    settings = {"cameras": [], "prompts": "wave", "action_form": "relative"}
    for action in (None, "action/joint_velocity"):
        assert "holds velocities in dimension 0, 1," in workspace.refusal(action=action, **settings)
    published = workspace.build(
        action=["action/joint_position", "action/gripper_position"], **settings
    )
    assert published.manifest["normalization"]["action_form"]["dimensions"] == list(range(7))


def test_statistics_of_another_form_are_refused(workspace):
    write_v2(workspace.source, takes(), [])
    absolute = workspace.build().version_folder
    for file, expected in (
        ("stats.json", "action_as_delta"),
        ("manifest.json", "another `action_form`"),
    ):
        pinned = {"stats": str(absolute / file)}
        assert expected in workspace.refusal(action_form="delta", normalization=pinned)
    delta = workspace.build(action_form="delta")
    for file in ("stats.json", "manifest.json"):
        pinned = {"stats": str(delta.version_folder / file)}
        again = workspace.build(action_form="delta", normalization=pinned)
        assert (
            again.manifest["normalization"]["action"] == delta.manifest["normalization"]["action"]
        )


def test_a_chunk_is_not_undone_without_its_origin(workspace):
    write_v2(workspace.source, takes(), [])
    normalizer = Normalizer.from_manifest(workspace.build(action_form="delta").folder)
    with pytest.raises(ValueError, match="previous_action="):
        normalizer.unnormalize_action(np.zeros((5, 2)))
    with pytest.raises(ValueError, match="one previous_action for each"):
        normalizer.unnormalize_action(np.zeros((5, 2)), previous_action=np.zeros((5, 2)))


def test_pinned_statistics_that_do_not_fit_are_reported(workspace):
    write_v2(workspace.source, takes(), [])
    workspace.stats("--format", "openpi", "--action-form", "relative", "--dimensions", "0")
    pinned = {"normalization": {"stats": "stats.json"}}
    fitting = workspace.build(action_form={"kind": "relative", "dimensions": 0}, **pinned)
    assert fitting.manifest["warnings"] == []
    edit_json(
        workspace.folder / "stats.json", lambda s: s["norm_stats"]["state"].update(std=[99, 2, 2])
    )
    assert (
        "far from observation.state in dimension 0;"
        in workspace.build(**pinned).manifest["warnings"][0]
    )
