"""Real datasets, read again here with pyarrow and PyAV alone."""

import json

import h5py
import numpy as np
import pytest

from robodata_pipeline_tests.support.media import assert_faithful, decode, read_video, resized
from robodata_pipeline_tests.support.published import assert_stats, deltas, joined
from robodata_pipeline_tests.support.real import read_takes, read_tasks
from robodata_pipeline_tests.support.takes import Take


def assert_frames_match(published, root, cameras, size=None):
    samples = {(sample["episode"], sample["frame"]): sample for sample in published.samples()}
    for episode in {episode for episode, _ in samples}:
        for index, camera in enumerate(cameras):
            video = root / f"videos/chunk-000/{camera}/episode_{episode:06d}.mp4"
            for frame, truth in enumerate(read_video(video)):
                packed = decode(samples[episode, frame][f"cam{index}.jpg"])
                assert_faithful(packed, resized(truth, size) if size else truth)


@pytest.mark.parametrize("name", ["counter-v30-video", "counter-v30-image"])
def test_counter_frames_show_their_row(workspace, real_data, name):
    workspace.configure(name, path=real_data / name)
    workspace.robodata("build")
    published, takes = workspace.published(name), read_takes(real_data / name)
    published.assert_holds(takes, ["top", "wrist"], tasks=read_tasks(real_data / name))
    assert_stats(published.json("stats.json")["action"], joined(takes, "action"))


@pytest.mark.parametrize(
    ("name", "camera", "size"),
    [
        ("cr5-v21-av1", "observation.images.top", None),
        ("cr5-v21-av1", "observation.images.top", (224, 224)),
        ("gr00t-gr1-v20", "observation.images.ego_view", None),
    ],
)
def test_recordings_with_video(workspace, real_data, name, camera, size):
    root = real_data / name
    published = workspace.build(name, path=root, **{"image": {"size": size}} if size else {})
    takes = read_takes(root)
    published.assert_holds(takes, [], tasks=read_tasks(root))
    stats = published.json("stats.json")
    assert_stats(stats["observation.state"], joined(takes, "state"))
    assert_stats(stats["action_delta"], deltas(takes))
    assert_frames_match(published, root, [camera], size)


def test_internvla_needs_keys_and_has_one_whole_episode(workspace, real_data):
    root = real_data / "internvla-franka-v21"
    message = workspace.refusal(path=root)
    assert "state.joints  float64[7]" in message and "action.gripper_close" in message

    cameras = ["video.base_view", "video.base_view_2", "video.ego_view"]
    state, action = (
        ["state.joints", "state.gripper_width"],
        ["action.joints", "action.gripper_close"],
    )
    settings = {"path": root, "state": state, "action": action, "cameras": cameras}
    lines = workspace.refusal(**settings).splitlines()
    for number, line in zip((0, 1, 3), lines[1:-1], strict=True):
        files = [f"videos/chunk-000/{camera}/episode_{number:06d}.mp4" for camera in cameras]
        missing = [file for file in files if not (root / file).exists()]
        assert line == f"  episode {number}: missing {', '.join(missing)}"

    published = workspace.build(**settings, max_bad_fraction=0.8, image={"size": [224, 224]})
    whole = [one for one in read_takes(root, state, action) if one.number == 2]
    assert list(published.skipped) == [0, 1, 3]
    published.assert_holds(whole, [], tasks=read_tasks(root))
    assert_stats(published.json("stats.json")["action"], whole[0].action)
    assert_frames_match(published, root, cameras, (224, 224))


@pytest.mark.parametrize(
    "name",
    [
        "cr5-v21-av1",
        "gr00t-gr1-v20",
        "rerun-reachy2-v30",
        "counter-v30-video",
        "counter-v30-image",
        "internvla-franka-v21",
    ],
)
def test_statistics_alone(workspace, real_data, name):
    state, action = (
        ("state.joints", "action.joints") if "intern" in name else ("observation.state", "action")
    )
    stats = workspace.stats("--state", state, "--action", action, path=real_data / name)
    takes = read_takes(real_data / name, [state], [action])
    assert_stats(stats["observation.state"], joined(takes, "state"))
    assert_stats(stats["action"], joined(takes, "action"))
    assert_stats(stats["action_delta"], deltas(takes))


def test_robohive_through_the_plain_hdf5_reader(workspace, real_data):
    root = real_data / "robohive-trace"
    with h5py.File(next(root.glob("*.h5"))) as file:
        takes = [
            Take(n, file[f"Trial{n}/observations"][:-1], file[f"Trial{n}/actions"][:-1])
            for n in range(10)
        ]
    published = workspace.build(path=root, format="hdf5", groups="Trial*", state="observations")
    published.assert_holds(takes, [], tasks=[""])
    assert published.manifest["trimmed_steps"] == 10
    assert_stats(
        workspace.stats("--state", "observations", path=root)["action"], joined(takes, "action")
    )


def test_isaac_lab_builds_from_its_path(workspace, real_data):
    root = real_data / "isaaclab-stack"
    with h5py.File(root / "generated.hdf5") as file:
        demos = [file[f"data/demo_{number}"] for number in range(10)]
        keys = "obs/eef_pos", "obs/eef_quat", "obs/gripper_pos"
        takes = [
            Take(number, np.hstack([demo[key] for key in keys]), demo["actions"][:])
            for number, demo in enumerate(demos)
        ]
    workspace.robodata("add", root, "--name", "arm")
    workspace.robodata("build")
    workspace.published().assert_holds(takes, [], tasks=[""])
    assert workspace.published().manifest["samples"] == 2328


def test_maniskill_has_one_failed_demo(workspace, real_data):
    root = real_data / "maniskill-so101"
    with h5py.File(root / "trajectory.h5") as file:
        one = Take(0, file["traj_0/obs"][:100], file["traj_0/actions"][:])
    assert "failed: keep" in workspace.refusal(path=root)
    workspace.build(path=root, episodes={"failed": "keep"}).assert_holds([one], [], tasks=[""])


def test_g1_has_two_whole_episodes_and_its_joints_names(workspace, real_data):
    root = real_data / "g1-v21"
    workspace.robodata("add", root, "--name", "arm")
    workspace.robodata("build")
    published, takes = workspace.published(), read_takes(root)[29:31]
    published.assert_holds(takes, [], tasks=read_tasks(root))
    assert_frames_match(published, root, ["observation.images.cam_high"])
    (names,) = json.loads((root / "meta/info.json").read_text())["features"]["action"]["names"]
    assert published.manifest["action_names"] == published.manifest["state_names"] == names
