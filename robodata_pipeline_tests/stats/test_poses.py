"""Relative poses, against SciPy's rotations and 4x4 matrices."""

import json
import re
import shutil

import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from robodata_pipeline.core.rotations import ROTATION_FORMS
from robodata_pipeline.format.manifest import Normalization
from robodata_pipeline.loader import open_dataset, open_indexed
from robodata_pipeline.normalize import Normalizer
from robodata_pipeline_tests.support.lerobot import edit_json, write_v2
from robodata_pipeline_tests.support.published import assert_stats, chunk_of, standardised
from robodata_pipeline_tests.support.takes import takes

CHUNK = 5
pytestmark = pytest.mark.filterwarnings("ignore:Gimbal lock")


def written(turns, form, degrees=False):
    if form.startswith("quat"):
        return turns.as_quat(canonical=True, scalar_first=form == "quat_wxyz")
    if form == "axis_angle":
        return turns.as_rotvec(degrees=degrees)
    if form.startswith("euler"):
        return turns.as_euler(form[-3:].upper() if "intrinsic" in form else form[-3:], degrees)
    matrix = turns.as_matrix()
    parts = {"rot6d": matrix.mT[:, :2], "rot6d_rows": matrix[:, :2]}
    return parts.get(form, matrix[:, :, :2]).reshape(-1, 6)


def relative(state, action, form, degrees=False):
    """inv(T_state) @ T_action, where each is a pair of positions and rotations."""
    matrices = np.zeros((2, len(action[0]), 4, 4))
    for matrix, (position, turns) in zip(matrices, (state, action), strict=True):
        matrix[:, :3, :3], matrix[:, :3, 3], matrix[:, 3, 3] = turns.as_matrix(), position, 1
    moved = np.linalg.inv(matrices[0]) @ matrices[1]
    return np.c_[moved[:, :3, 3], written(Rotation.from_matrix(moved[:, :3, :3]), form, degrees)]


def unscaled(form, degrees=False):
    """The normalizer of an action and a state that are one pose each."""
    width = 3 + len(ROTATION_FORMS[form])
    pose = {"position": [0, 1, 2], "rotation": [*range(3, width)]}
    pose |= {f"state_{key}": at for key, at in pose.items()} | {"form": form, "degrees": degrees}
    scaling = {"offset": [0] * width, "scale": [1] * width}
    packed = {"kind": "relative_poses", "dimensions": [], "state_dimensions": [], "poses": [pose]}
    return Normalizer(
        Normalization(method="none", stats="", state=scaling, action=scaling, action_form=packed)
    )


@pytest.mark.parametrize("form", ROTATION_FORMS)
def test_every_form_equals_scipy_and_comes_back(form):
    random = np.random.default_rng([*form.encode()])
    for degrees in (False, True):
        normalizer, unit = unscaled(form, degrees), 60 if degrees else 1
        state, action = [
            (random.normal(size=(200, 3)), Rotation.from_quat(random.normal(size=(200, 4))))
            for _ in range(2)
        ]
        states, actions = (np.c_[at, written(turn, form, degrees)] for at, turn in (state, action))
        packed = normalizer.normalize_action(actions[:, None], state=states)
        expected = relative(state, action, form, degrees)
        assert np.allclose(packed[:, 0], expected, rtol=1e-7, atol=1e-12)
        commands = normalizer.unnormalize_action(packed, state=states)
        again = normalizer.normalize_action(commands, state=states)
        assert np.allclose(again, packed, rtol=0, atol=3e-7 * unit)

        # An action near the state comes back as the same numbers, on whatever branch they lie.
        if form.startswith("quat"):
            states[:, 3:] *= random.choice([-1, 1], (200, 1))
            near = states + random.normal(0, 0.05, states.shape)
            near[:, 3:] /= np.linalg.norm(near[:, 3:], axis=1, keepdims=True)
        elif form.startswith("rot6d"):
            near = actions
        else:
            states[:, 3:] = random.uniform(-7, 7, (200, 3)) * unit
            near = states + random.normal(0, 0.02, states.shape) * unit
            middle = np.radians(near[:, 4]) if degrees else near[:, 4]
            length = np.linalg.norm(near[:, 3:], axis=1) * (np.pi / 180 if degrees else 1)
            regular = np.abs(np.sin(length / 2 if form == "axis_angle" else 2 * middle)) > 0.3
            states, near = states[regular], near[regular]
        packed = normalizer.normalize_action(near[:, None], state=states)
        commands = normalizer.unnormalize_action(packed, state=states)[:, 0]
        assert np.allclose(commands, near, rtol=2e-7, atol=1e-6 * unit)


@pytest.mark.parametrize("form", ROTATION_FORMS)
def test_quarter_and_half_turns_and_gimbal_locks_keep_their_rotation(form):
    cube, normalizer = Rotation.create_group("O"), unscaled(form)
    poses = np.c_[np.zeros((24, 3)), written(cube, form)]
    packed = normalizer.normalize_action(np.tile(poses, (24, 1, 1)), state=poses)
    commands = normalizer.unnormalize_action(packed, state=poses).reshape(24 * 24, 1, -1)
    left = normalizer.normalize_action(commands, state=np.tile(poses, (24, 1)))[:, 0, 3:]
    if form.startswith("euler") and form[-1] == form[-3]:  # only the outer angles' sum counts
        left = np.c_[np.sin((left[:, 0] + left[:, 2]) / 2), left[:, 1], np.zeros(len(left))]
    assert np.allclose(left, written(cube[:1].inv() * cube[:1], form), atol=1e-6)


@pytest.mark.parametrize(
    ("form", "predicted", "meant"),
    [
        ("quat_xyzw", [0, 0, -3, -3], [0, 0, 90]),
        ("quat_wxyz", [0, 0, 0, 0], [0, 0, 0]),
        ("rot6d", [0, 2, 0, -0.5, 0.7, 0], [0, 0, 90]),
        ("rot6d_rows", [0, 2, 0, -0.5, 0.7, 0], [0, 0, -90]),
        ("rot6d_interleaved", [0, -0.5, 2, 0.7, 0, 0], [0, 0, 90]),
        ("rot6d", [0, 1, 1, 0, 2, 2], [0, 0, 0]),
        ("rot6d_rows", [0] * 6, [0, 0, 0]),
    ],
)
def test_a_prediction_that_is_no_rotation_gives_a_valid_command(form, predicted, meant):
    turn = Rotation.from_rotvec([[0.3, -0.2, 0.5]])
    state = np.r_[1, 2, 3, written(turn, form)[0]]
    commands = unscaled(form).unnormalize_action([[0, 0, 0, *predicted]], state=state)
    expected = written(turn * Rotation.from_rotvec(meant, degrees=True), form)
    assert np.allclose(commands, np.c_[[[1, 2, 3]], expected])


LEFT = {"position": [0, 1, 2], "rotation": [3, 4, 5, 6], "form": "quat_xyzw"}
RIGHT = {"position": [7, 8, 9], "rotation": [10, 11, 12], "form": "euler_xyz"}
POSES = [
    LEFT | {"state_position": [7, 8, 9], "state_rotation": [10, 11, 12, 13]},
    RIGHT | {"state_position": [1, 2, 3], "state_rotation": [4, 5, 6]},
]
TWO_ARMS = {"kind": "relative", "poses": POSES, "dimensions": [13], "state_dimensions": [0]}


def two_arms():
    """Two poses, a lift and a gripper. Signs flip, angles wrap, and the state has another order."""
    recorded = takes(state=14, action=15, dtype=np.float64)
    for take in recorded:
        random, steps = np.random.default_rng(take.number), len(take)
        for pose in POSES:
            take.action[:, pose["position"]] = take.state[:, pose["state_position"]]
            take.action[:, pose["position"]] += random.normal(0, 0.1, (steps, 3))
            for values, key in ((take.state, "state_rotation"), (take.action, "rotation")):
                turns = Rotation.from_euler("xyz", random.normal([np.pi, 0, 1], 0.2, (steps, 3)))
                signs = random.choice([-1, 1], (steps, 1)) if pose["form"] == "quat_xyzw" else 1
                values[:, pose[key]] = written(turns, pose["form"]) * signs
    return recorded


def chunks_by_scipy(recorded):
    chunks = {}
    for take in recorded:
        for frame, state in enumerate(take.state):
            chunk = chunk_of(take.action, frame, CHUNK)
            left = (state[7:10], Rotation.from_quat(state[10:14]))
            right = (state[1:4], Rotation.from_euler("xyz", state[4:7]))
            chunks[take.number, frame] = np.c_[
                relative(left, (chunk[:, :3], Rotation.from_quat(chunk[:, 3:7])), "quat_xyzw"),
                relative(
                    right,
                    (chunk[:, 7:10], Rotation.from_euler("xyz", chunk[:, 10:13])),
                    "euler_xyz",
                ),
                chunk[:, 13] - state[0],
                chunk[:, 14],
            ]
    return chunks


@pytest.mark.parametrize("shards", [True, "video"])
def test_two_arms_reach_the_loader_with_exact_statistics(workspace, shards):
    recorded = two_arms()
    write_v2(workspace.source, recorded, ["top"])
    published = workspace.build(action_form=TWO_ARMS, chunk=CHUNK, shards=shards)
    expected, stats = chunks_by_scipy(recorded), published.manifest["norm_stats"]["action"]
    assert_stats(stats, np.concatenate([*expected.values()]))
    assert published.manifest["format_version"] > 1  # all that the first release reads
    samples = [*open_dataset(published.folder), open_indexed(published.folder)[7]]
    assert len(samples) == len(expected) + 1
    for sample in samples:
        episode, frame = map(int, re.findall(r"\d+", sample["__key__"]))
        chunk = standardised(expected[episode, frame], stats)
        assert np.allclose(sample["action_chunk"], chunk, rtol=2e-7, atol=1e-9)
    workspace.robodata("verify", "arm", "--source")

    pinned = {"stats": str(published.version_folder / "manifest.json")}
    again = workspace.build(action_form=TWO_ARMS, chunk=CHUNK, shards=shards, normalization=pinned)
    assert again.manifest["norm_stats"]["action"]["std"] == stats["std"]
    plain = {"kind": "relative", "dimensions": [0]}
    pinned = {"stats": str(published.version_folder / "stats.json")}
    assert "no 'action_as_relative'" in workspace.refusal(action_form=plain, normalization=pinned)


def test_the_stats_command_composes_poses_for_groot(workspace):
    recorded = two_arms()
    write_v2(workspace.source, recorded, [])
    options = ["--action-form", "relative", "--chunk", CHUNK, "--poses", json.dumps(POSES)]
    found = workspace.stats(*options, "--format", "groot_relative")["action"]
    whole = [
        chunk[:, :13]
        for (episode, frame), chunk in chunks_by_scipy(recorded).items()
        if frame + CHUNK <= len(recorded[episode])
    ]
    assert np.allclose(found["mean"], np.mean(whole, axis=0), rtol=0, atol=1e-12)
    assert np.allclose(found["q99"], np.quantile(whole, 0.99, axis=0), rtol=0, atol=1e-12)


def write_named(workspace, rotation, form):
    """One arm whose state has the action's names, with the gripper first."""
    names = ["x", "y", "z", *rotation, "lift", "gripper"]
    recorded = takes(2, state=len(names), action=len(names))
    for take in recorded:
        take.action[:, 3:-2] = written(Rotation.from_rotvec(take.action[:, :3]), form)
        take.state[:] = np.roll(take.action, 1, axis=1)
    write_v2(workspace.source, recorded, [])

    def name(info):
        info["features"]["action"]["names"] = names
        info["features"]["observation.state"]["names"] = [names[-1], *names[:-1]]

    edit_json(workspace.source / "meta/info.json", name)


@pytest.mark.parametrize(
    ("names", "form"),
    [
        (["qx", "qy", "qz", "qw"], "quat_xyzw"),
        ([f"Orientation.{axis}" for axis in "WXYZ"], "quat_wxyz"),
        ([f"eef_quat_{at}" for at in range(4)], "quat_xyzw"),
        ([f"rot6d[{at}]" for at in range(6)], "rot6d_rows"),
        (["r11", "r12", "r21", "r22", "r31", "r32"], "rot6d_interleaved"),
    ],
)
def test_a_named_rotation_is_not_subtracted_and_the_entry_given_builds(workspace, names, form):
    write_named(workspace, names, form)
    entry = yaml.safe_load(workspace.refusal(action_form="relative").splitlines()[-1])
    applied = workspace.build(**entry).manifest["normalization"]["action_form"]
    (pose,), end = applied["poses"], 3 + len(names)
    assert (pose["form"], pose["state_position"]) == (form, [1, 2, 3])
    assert pose["state_rotation"] == [*range(4, end + 1)]
    assert applied["dimensions"] == [end]


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ({"poses": LEFT | {"form": "quat_wxyz"}}, "the names show quat_xyzw"),
        ({"poses": LEFT | {"form": "rot6d"}}, "takes 6 dimensions"),
        ({"poses": LEFT | {"state_position": [1]}}, "`state_position`"),
        ({"poses": LEFT, "dimensions": [2]}, "listed twice"),
        ({"poses": LEFT, "kind": "delta"}, "takes no `poses`"),
        ({"dimensions": [0, 3]}, "hold a rotation"),
    ],
)
def test_poses_that_do_not_fit(workspace, form, expected):
    write_named(workspace, ["qx", "qy", "qz", "qw"], "quat_xyzw")
    assert expected in workspace.refusal(action_form={"kind": "relative"} | form)


def test_a_recorded_value_that_is_no_rotation_is_named_in_either_split(workspace):
    write_v2(workspace.source, two_arms(), [])
    settings = {"action_form": TWO_ARMS, "validation_fraction": 0.5}
    by_split = {row["split"]: row["episode"] for row in workspace.build(**settings).episodes()}
    assert len(by_split) == 2
    for number in by_split.values():
        recorded = two_arms()
        recorded[number].state[4, 10:14] = 0  # as when a tracker loses sight
        shutil.rmtree(workspace.source)
        write_v2(workspace.source, recorded, [])
        expected = f"episode {number}, step 4, state dimensions [10, 11, 12, 13]"
        assert expected in workspace.refusal(**settings)
        options = ["--action-form", "relative", "--poses", json.dumps(POSES)]
        assert expected in workspace.robodata("stats", workspace.source, *options, status=1)


@pytest.mark.parametrize(
    ("form", "key", "places"),
    [
        ({"dimensions": [0, 1, 2, 3, 4, 5]}, "state_dimensions", [1, 2, 3, 4, 5, 6]),
        ({"position": [0, 1, 2], "rotation": [3, 4, 5]}, "state_rotation", [4, 5, 6]),
    ],
)
def test_numbers_do_not_pair_dimensions_whose_names_show_another_order(
    workspace, form, key, places
):
    def settings(form):
        posed = {"poses": [form | {"form": "euler_xyz"}]} if "rotation" in form else form
        names = {"state": ["gripper", "x", "y", "z", "roll", "pitch", "yaw"]}
        names["action"] = ["x", "y", "z", "a", "b", "c", "gripper"]
        return {
            "transforms": [{"rename": names}],
            "action_form": {"kind": "relative", "force": True, **posed},
        }

    write_v2(workspace.source, takes(1, state=7, action=7), [])
    message = workspace.refusal(**settings(form))
    assert "other orders" in message and key in message
    packed = workspace.build(**settings(form | {key: places})).manifest["normalization"]
    assert (packed["action_form"].get("poses") or [packed["action_form"]])[0][key] == places
