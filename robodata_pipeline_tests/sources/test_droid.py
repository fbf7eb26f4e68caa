import json
import shutil

import h5py
import numpy as np
import pytest

from robodata_pipeline_tests.support.hdf5 import write_droid, write_droid_frames, write_droid_videos
from robodata_pipeline_tests.support.published import assert_stats
from robodata_pipeline_tests.support.takes import Take, take

THREE = ["top", "wrist", "side"]
WHOLE, SKIP = take(0, 16, 8, 8), [0, 1, 7]


def rows(one, kept):
    return Take(one.number, one.state[kept], one.action[kept], one.task, one.marks[kept])


KEPT = rows(WHOLE, np.delete(np.arange(16), SKIP))


@pytest.fixture
def demo(workspace):
    folder = workspace.source / "lab/2025-03-14_stack_the_cups/demo1"
    write_droid(folder, WHOLE, SKIP)
    return folder


def test_frames_go_in_time_order_and_strays_are_ignored(workspace, demo):
    write_droid_frames(demo, KEPT.marks)
    for stray in (".DS_Store", "._3.jpg", "Thumbs.db"):
        (demo / "recordings/frames/hand_camera" / stray).write_text("x")
    published = workspace.build()
    published.assert_holds([KEPT], THREE, tasks=["stack the cups"])
    assert len(published.episodes()[0]["files"]) == 4
    workspace.build(prompts=["go"]).assert_holds([KEPT], THREE, tasks=["go"])


@pytest.mark.parametrize("stereo", [False, True])
def test_video_frames_pair_with_rows_skipped_or_not(workspace, demo, stereo):
    write_droid_videos(demo, WHOLE.marks, stereo)
    workspace.build(path=demo).assert_holds([KEPT], THREE, tasks=["stack the cups"])


def test_a_video_one_frame_short_trims_the_last_row(workspace):
    ten = take(0, 10, 8, 8)
    write_droid(workspace.source / "success/one", ten)
    write_droid_videos(workspace.source / "success/one", ten.marks[:9])
    published = workspace.build()
    published.assert_holds([rows(ten, slice(9))], THREE)
    assert published.manifest["trimmed_steps"] == 1


def test_metadata_names_the_cameras_and_annotations_the_task(workspace):
    folder = workspace.source / "one"
    write_droid(folder, WHOLE)
    write_droid_videos(folder, WHOLE.marks)
    serials = {"ext1_cam_serial": "28", "ext2_cam_serial": "20", "wrist_cam_serial": "17"}
    (folder / "metadata_x.json").write_text(json.dumps({"uuid": "x", **serials}))
    said = {"x": {"language_instruction1": "wipe"}}
    (workspace.source / "aggregated-annotations-030724.json").write_text(json.dumps(said))
    workspace.build().assert_holds([WHOLE], THREE[::-1], tasks=["wipe"])


def test_serial_numbers_that_fit_no_video(workspace, demo):
    write_droid_videos(demo, WHOLE.marks)
    serials = {f"{role}_cam_serial": f"9{at}" for at, role in enumerate(("ext1", "wrist", "ext2"))}
    (demo / "metadata_a.json").write_text(json.dumps(serials))
    published = workspace.build()
    published.assert_holds([KEPT], THREE, tasks=["stack the cups"])
    assert "`camera_type`" in published.manifest["warnings"][0]

    with h5py.File(demo / "trajectory.h5", "a") as file:
        del file["observation/camera_type"]
        file["observation/camera_type"] = np.zeros(16)
    assert "has recordings of 17, 20, 28" in workspace.refusal()
    workspace.build(cameras=["20", "17"]).assert_holds([KEPT], tasks=["stack the cups"])


def test_other_keys_and_no_cameras(workspace, demo):
    assert "cameras: []" in workspace.refusal()
    published = workspace.build(cameras=[], action=["cartesian_velocity"])
    published.assert_holds([Take(0, KEPT.state, -KEPT.action[:, :6])], [], tasks=["stack the cups"])


def short_videos(demo):
    shutil.rmtree(demo / "recordings")
    write_droid_videos(demo, WHOLE.marks[:14])


FRAMES = "recordings/frames/hand_camera"
FAULTS = {
    "has 12 frames for 13 steps": lambda demo: (demo / FRAMES / "4.jpg").unlink(),
    "has a gap": lambda demo: (demo / FRAMES / "4.jpg").rename(demo / FRAMES / "44.jpg"),
    "is truncated or undecodable": lambda demo: (demo / FRAMES / "4.jpg").write_bytes(b""),
    "no frames or video of hand_camera": lambda demo: shutil.rmtree(demo / FRAMES),
    "has 14 frames for 16 rows": short_videos,
    "missing lab/": lambda demo: (demo / "trajectory.h5").unlink(),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_demo_has_its_cause(workspace, demo, cause):
    write_droid_frames(demo, KEPT.marks)
    shutil.copytree(demo, demo.with_name("demo2"))
    FAULTS[cause](demo)
    message = workspace.refusal()
    assert "1 of 2 episodes" in message and "stack_the_cups/demo1" in message and cause in message


def test_a_real_trajectory(workspace, real_data):
    workspace.source.mkdir()
    (workspace.source / "trajectory.h5").symlink_to(real_data / "droid-trajectory-h5/trajectory.h5")
    with h5py.File(workspace.source / "trajectory.h5") as file:
        robot, action = file["observation/robot_state"], file["action"]
        state = np.c_[robot["joint_positions"], robot["gripper_position"]]
        whole = Take(
            0, state, np.c_[action["joint_velocity"], action["gripper_position"]], 0, np.arange(435)
        )
        kept = rows(whole, ~file["observation/timestamp/skip_action"][:])
        task = file.attrs["current_task"]
    assert len(kept) == 342
    stats = workspace.stats()
    assert_stats(stats["observation.state"], kept.state)
    assert_stats(stats["action"], kept.action)
    write_droid_frames(workspace.source, kept.marks)
    workspace.build().assert_holds([kept], THREE, tasks=[task])


@pytest.mark.parametrize("said_in", ["trajectory", "metadata"])
def test_a_failed_demo_is_left_out_even_if_it_is_incomplete(workspace, demo, said_in):
    write_droid(failed := demo.with_name("demo2"), WHOLE)
    write_droid_frames(demo, KEPT.marks)
    if said_in == "metadata":
        (failed / "metadata_x.json").write_text(json.dumps({"success": False}))
    else:
        with h5py.File(failed / "trajectory.h5", "a") as file:
            file.attrs["success"] = False
    published = workspace.build()
    published.assert_holds([KEPT], THREE, tasks=["stack the cups"])
    assert published.manifest["failed_episodes"] == [1]
    assert workspace.build(episodes={"failed": "keep"}, cameras=[]).manifest["episodes"] == 2


def test_a_fourth_camera_is_named(workspace, demo):
    write_droid_videos(demo, WHOLE.marks)
    shutil.copy(demo / "recordings/MP4/17.mp4", demo / "recordings/MP4/99.mp4")
    assert list(workspace.build().manifest["left_out_cameras"]) == ["99"]
