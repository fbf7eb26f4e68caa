"""HDF5 as simulators and labs write it."""

import json

import h5py
import numpy as np
import pytest

from robodata_pipeline_tests.support.hdf5 import create, frames
from robodata_pipeline_tests.support.media import decode, encode
from robodata_pipeline_tests.support.published import assert_stats, joined
from robodata_pipeline_tests.support.takes import COLOURS, TASKS, Take, take, takes

NO_TEXT = [""] * 3


def write_demos(path, recorded, state="obs/joint_pos", **attributes):
    with create(path) as file:
        for one in recorded:
            demo = file.create_group(f"data/demo_{one.number}")
            demo["actions"], demo[state] = one.action, one.state
            demo.attrs.update({name: value(one) for name, value in attributes.items()})
    return path


def write_keys(path, keys):
    """A key like "group@name" is an attribute."""
    with create(path) as file:
        for key, value in keys.items():
            group, is_attribute, name = key.partition("@")
            if is_attribute:
                file.require_group(group or "/").attrs[name] = value
            else:
                file[key] = value


def in_groups(paths):
    return {
        f"{path}/{key}": getattr(one, key)
        for path, one in zip(paths, takes(len(paths)), strict=True)
        for key in ("state", "action")
    }


def without_last(one):
    return Take(one.number, one.state[:-1], one.action[:-1], one.task, one.marks[:-1])


def test_isaac_lab_takes_what_the_robot_senses(workspace):
    recorded = takes(2, state=9, action=7)
    with h5py.File(write_demos(workspace.source / "a.hdf5", recorded, "obs/object"), "a") as file:
        for one in recorded:
            demo = file[f"data/demo_{one.number}"]
            demo["initial_state/robot"], demo["obs/actions"] = one.state[:1], -one.action
            parts = np.split(one.state, [3, 7], 1)
            demo["obs/eef_pos"], demo["obs/eef_quat"], demo["obs/gripper_pos"] = parts
    published = workspace.build()
    published.assert_holds(recorded, [], tasks=NO_TEXT)
    assert published.manifest["settings"]["format"] == "isaaclab"


def write_maniskill(path, recorded, successes):
    with create(path) as file:
        for one, success in zip(recorded, successes, strict=True):
            group = file.create_group(f"traj_{one.number}")
            group["actions"], group["obs/agent/qpos"] = one.action[:-1], one.state
            group["terminated"] = np.zeros(len(one) - 1, bool)
            group["success"] = np.resize(success[::-1], len(one) - 1)[::-1]
            group["obs/sensor_data/base_camera/rgb"] = frames(one)
            group["obs/sensor_data/base_camera/depth"] = np.ones((len(one), 48, 80, 1), np.int16)


def test_maniskill_loses_its_last_observation_and_its_failures(workspace):
    write_maniskill(workspace.source / "trajectory.h5", takes(3), [[0, 1], [1, 0], [1]])
    published, kept = workspace.build(), [*map(without_last, takes(3)[::2])]
    published.assert_holds(kept, ["top"], tasks=NO_TEXT)
    manifest = published.manifest
    assert (manifest["trimmed_steps"], manifest["failed_episodes"], manifest["skipped"]) == (
        2,
        [1],
        [],
    )
    assert list(manifest["left_out_cameras"]) == ["obs/sensor_data/base_camera/depth"]
    assert_stats(workspace.stats()["observation.state"], joined(kept, "state"))
    assert "1 failed and left out" in workspace.printed


def test_one_episode_that_lost_an_action_is_bad_not_shifted(workspace):
    recorded = takes(3)
    recorded[1].action = recorded[1].action[1:]
    write_demos(workspace.source / "a.hdf5", recorded)
    assert "12 rows of 'obs/joint_pos' but 11 of 'actions'" in workspace.refusal()


@pytest.mark.parametrize("no", [False, 0, "False", np.zeros(5, bool)], ids=repr)
def test_failed_demos_are_left_out_and_counted(workspace, no):
    recorded = takes(3)
    recorded[1].state[:] = np.nan  # which would make it bad
    write_demos(workspace.source / "a.hdf5", recorded, success=lambda one: one.number != 1 or no)
    workspace.configure()
    assert "1 failed and left out" in workspace.robodata("build")
    workspace.published().assert_holds(recorded[::2], [], tasks=NO_TEXT)
    assert "state is nan" in workspace.refusal(episodes={"failed": "keep"})


def test_where_all_failed_the_user_decides(workspace):
    write_demos(workspace.source / "a.hdf5", takes(2), success=lambda one: False)
    assert "failed: keep" in workspace.robodata("add", "source")
    assert "failed: keep" in workspace.robodata("build", status=1)
    workspace.robodata("add", "source", "--name", "arm", "--failed", "keep")
    workspace.robodata("build", "arm")
    workspace.published().assert_holds(takes(2), [], tasks=NO_TEXT)


def test_robotwin_from_add_to_shards(workspace):
    one = take(3, 8, 14, 14)
    with create(workspace.source / "data/episode3.hdf5") as file:
        file["joint_action/vector"] = one.state
        for name, camera in (("head", "top"), ("left", "wrist"), ("front", "side")):
            jpegs = [encode(frame[..., ::-1]) for frame in frames(one, camera)]
            file[f"observation/{name}_camera/rgb"] = np.array(jpegs)
    (workspace.source / "instructions").mkdir()
    (workspace.source / "instructions/episode3.json").write_text(json.dumps({"seen": TASKS}))

    assert "arm-colours.png" in workspace.robodata("add", "source", "--name", "arm")
    both = decode((workspace.folder / "arm-colours.png").read_bytes()).astype(int)
    green, blue = COLOURS["side"], COLOURS["wrist"]
    assert np.abs(both[[240, 480], [[200], [600]]] - [[green, blue[::-1]], [green, blue]]).max() < 9
    assert "set `swap_red_blue`" in workspace.robodata("build", status=1)

    text = workspace.config_file.read_text()
    workspace.config_file.write_text(text.replace("# swap_red_blue", "swap_red_blue"))
    workspace.robodata("build")
    shifted = Take(3, one.state[:-1], one.state[1:], 0, one.marks)
    workspace.published().assert_holds([shifted], ["side", "wrist", "top"])
    workspace.robodata("verify", "arm", "--source")


@pytest.mark.parametrize(
    ("place", "is_attribute", "stored"),
    [
        ("data/demo_1/ep_meta", True, json.dumps({"layout_id": 1, "lang": TASKS[1]})),
        ("data/demo_1/language_instruction", True, TASKS[1]),
        ("data/task_description", True, np.bytes_(TASKS[1].encode())),
        ("/instruction", True, TASKS[1]),
        ("data/demo_1/language_raw", False, [TASKS[1], "in other words"]),
        ("data/demo_1/obs/language_instruction", False, [TASKS[1]] * 12),
        ("data/demo_1/task", False, TASKS[1]),
        ("prompt", False, np.array([[TASKS[1].encode()]])),
        ("data/demo_1/instructions", False, [TASKS[1]]),
        ("data/demo_1/task_name", True, TASKS[1]),
        ("data/demo_1/task/lang", False, TASKS[1]),
        ("data/demo_1/instruction", False, np.frombuffer(TASKS[1].encode() + bytes(3), np.uint8)),
        ("data/demo_1/instruction", False, [TASKS[1]] + [""] * 11),
        ("data/demo_1/instruction", False, [TASKS[1]] * 13),
        ("data/demo_1/instruction", True, json.dumps([TASKS[1], "in other words"])),
        ("data/demo_1/metadata", True, json.dumps({"instruction": [TASKS[1], "in other words"]})),
        ("data/problem_info", True, json.dumps({"language_instruction": [*TASKS[1]]})),
    ],
)
def test_instructions_in_their_usual_places(workspace, place, is_attribute, stored):
    with h5py.File(write_demos(workspace.source / "a.hdf5", [take(1)]), "a") as file:
        file["data/demo_1/language"] = np.zeros((12, 512))  # an embedding is no text
        holder, _, name = place.rpartition("/")
        if is_attribute:
            file[holder or "/"].attrs[name] = stored
        else:
            file[place] = stored
    workspace.build().assert_holds([take(1)], [])


@pytest.mark.parametrize("groups", ["episode_{}", "episodes/{}"])
def test_numbered_groups_among_others(workspace, groups):
    with create(workspace.source / "lab.h5") as file:
        file["calibration/camera_0"] = np.eye(3)
        for one in takes(3):
            group = file.create_group(groups.format(one.number))
            group["observation.state"], group["action"] = one.state, one.action
    workspace.build().assert_holds(takes(3), [], tasks=NO_TEXT)


def test_a_group_that_the_pattern_misses_is_named(workspace):
    with h5py.File(write_demos(workspace.source / "a.hdf5", takes(3)), "a") as file:
        file.move("data/demo_2", "data/retake")
    assert "data/retake" in workspace.build().manifest["warnings"][0]


def test_numbered_keys(workspace):
    recorded = [take(0), take(1, 7), take(11)]
    with create(workspace.source / "demos.h5") as file:
        for one in recorded:
            for name, values in (
                ("states", one.state),
                ("actions", one.action),
                ("rgb", frames(one)),
            ):
                file[f"{name}_{one.number}"] = values
    options = "--state 'states_*' --action 'actions_*'"
    assert options in workspace.robodata("add", "source", status=1)
    workspace.robodata("add", "source", "--name", "arm", *options.replace("'", "").split())
    workspace.robodata("build")
    workspace.published().assert_holds(recorded, ["top"], tasks=NO_TEXT)
    published = workspace.build(state="states_0", action="actions_0", cameras=[])
    assert "actions_1, actions_11 may be further episodes" in published.manifest["warnings"][0]


@pytest.mark.parametrize(
    "paths",
    [
        ["pick/demo_0", "pick/demo_1", "pour/demo_0"],
        ["task_0/demo_0", "task_0/demo_1", "task_1/demo_0"],
        ["lab/a/episodes/0", "lab/b/run_0", "other/0"],
    ],
)
def test_episodes_under_several_parents(workspace, paths):
    keys = in_groups([*paths, "failed/demo_0"]) | {
        "shortlist/demo_0": h5py.SoftLink(f"/{paths[0]}")
    }
    write_keys(workspace.source / "a.h5", keys)
    published = workspace.build()
    published.assert_holds(takes(3), [], tasks=NO_TEXT)
    assert "also has actions in failed" in published.manifest["warnings"][0]


def test_demos_outside_data_are_named(workspace):
    with h5py.File(write_demos(workspace.source / "a.hdf5", takes(3)), "a") as file:
        file.move("data/demo_2", "more/demo_0")
    assert "also has actions in more" in workspace.build().manifest["warnings"][0]


def test_keys_that_pick_one_of_several_episodes(workspace):
    write_keys(workspace.source / "a.h5", in_groups(["task_0/demo_0", "task_0/demo_1"]))
    published = workspace.build(state="demo_0/state", action="demo_0/action")
    assert "demo_1/action may be further episodes" in published.manifest["warnings"][0]


@pytest.mark.parametrize(
    ("marks", "failed"),
    [
        ({"data/ep_1/info/success": np.zeros(12, bool)}, [1]),
        ({"data/ep_1/metadata@is_success": False}, [1]),
        ({"data/ep_1/success": "False", "data/ep_2@success": "failure"}, [1, 2]),
        ({"@success": False, "data/ep_0@success": True}, [1, 2]),
        ({"data/success": [True, True, False]}, [2]),
    ],
)
def test_marks_of_failure_in_their_usual_places(workspace, marks, failed):
    write_keys(workspace.source / "a.h5", in_groups([f"data/ep_{n}" for n in range(3)]) | marks)
    assert workspace.build().manifest["failed_episodes"] == failed


def test_marks_that_fit_no_episode_stop_the_build(workspace):
    write_keys(workspace.source / "a.h5", in_groups(["ep_0", "ep_1"]) | {"success": [1, 0, 1]})
    assert "3 flags in 'success' for 2 episodes" in workspace.refusal()
    workspace.build(episodes={"failed": "keep"}).assert_holds(takes(2), [], tasks=NO_TEXT)


def test_maniskill_has_its_outcomes_beside_it(workspace):
    write_maniskill(workspace.source / "t.h5", takes(3), [[1]] * 3)
    outcomes = [{"episode_id": number, "success": number != 2} for number in range(3)]
    (workspace.source / "t.json").write_text(json.dumps({"episodes": outcomes}))
    assert workspace.build().manifest["failed_episodes"] == [2]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ({"instructions": TASKS[:2]}, TASKS),
        ({"instructions": TASKS[:3]}, NO_TEXT),
        ({"@task": "Lift", "@ep_meta": json.dumps({"lang": "lift it"})}, ["lift it"] * 3),
    ],
)
def test_instructions_that_episodes_share(workspace, texts, expected):
    write_keys(workspace.source / "a.h5", in_groups(["ep_0", "ep_1"]) | texts)
    workspace.build().assert_holds(takes(2), [], tasks=expected)


@pytest.mark.parametrize("instruction", [None, "instruction_*"])
@pytest.mark.parametrize("pattern", ["{key}_{number}", "{key}/{number}"])
def test_numbered_keys_have_their_own_labels_and_cameras(workspace, pattern, instruction):
    keys = {}
    for one in takes(3):
        own = {"state": one.state, "action": one.action, "success": one.number != 1}
        keys |= {pattern.format(key=key, number=one.number): own[key] for key in own}
        keys[f"instruction_{one.number}"] = TASKS[one.task]
        keys[f"images_{one.number}/cam0"] = frames(one)
    write_keys(workspace.source / "a.h5", keys)
    starred = {key: pattern.format(key=key, number="*") for key in ("state", "action")}
    workspace.build(**starred, instruction=instruction).assert_holds(takes(3)[::2], ["top"])


@pytest.mark.parametrize(
    "sign",
    [
        {"meta/episode_ends": [6, 12]},
        {"episode_lengths": [6, 6]},
        {"episode_index": np.arange(12) // 6},
        {"is_first": np.arange(12) % 6 == 0},
        {"terminals": np.arange(12) % 6 == 5},
    ],
    ids=lambda sign: next(iter(sign)),
)
def test_episodes_that_do_not_fit_their_arrays_are_not_taken_as_one(workspace, sign):
    ((key, values),) = sign.items()
    write_keys(workspace.source / "a.h5", in_groups([""]) | sign)
    assert f"cannot be cut into episodes: '{key}'" in workspace.refusal()
    write_keys(workspace.source / "a.h5", in_groups([""]) | {key: values[: len(values) // 2]})
    workspace.build().assert_holds(takes(1), [], tasks=NO_TEXT)


def test_stacked_episodes_are_not_taken_as_steps(workspace):
    write_keys(workspace.source / "a.h5", dict.fromkeys(["state", "action"], np.ones((3, 10, 2))))
    assert "like a whole episode" in workspace.refusal()
    assert workspace.build(action="action").manifest["samples"] == 3


@pytest.mark.parametrize("longer", ["state", "rgb"])
def test_only_some_observations_follow_the_last_action(workspace, longer):
    for one in takes(3):
        whole = {"state": one.state, "action": one.action, "rgb": frames(one)}
        keys = {key: values if key == longer else values[:-1] for key, values in whole.items()}
        keys["rgb"] = keys["rgb"][int(one.number == 2) :]
        write_keys(workspace.source / f"{one.number}.h5", keys)
    published = workspace.build(max_bad_fraction=0.4)
    published.assert_holds([*map(without_last, takes(2))], ["top"], tasks=NO_TEXT)
    assert "where the other episodes have one" in published.skipped[2]
    assert "start together" in str(published.manifest["warnings"])


def test_too_many_dimensions_are_refused_before_they_are_read(workspace):
    with create(workspace.source / "wide.h5") as file:
        file["action"] = np.zeros((10, 2))
        file.create_dataset("state", (9_000_000, 5000), "f8")
    assert "5,000 dimensions; the limit is 4,096" in workspace.refusal()
