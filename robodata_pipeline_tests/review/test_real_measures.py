import numpy as np
import pytest

from robodata_pipeline_tests.review.test_measures import flag, kinds, listed, place
from robodata_pipeline_tests.support.demos import delayed, noisy_copy, shaken, taken
from robodata_pipeline_tests.support.lerobot import (
    edit_json,
    table_of,
    table_path,
    video_path,
    write_table,
    write_v2,
)
from robodata_pipeline_tests.support.media import read_video, write_video
from robodata_pipeline_tests.support.real import read_takes


def set_rate(root, recorded, fps):
    edit_json(root / "meta/info.json", lambda info: info.update(fps=fps))
    for episode in recorded:
        table = table_of(episode, timestamp=np.arange(len(episode)) / fps)
        write_table(table_path(root, episode.number), table)


def test_g1_has_few_flags_and_its_known_wait_and_lag(workspace, real_data):
    rows = listed(workspace, path=real_data / "g1-v21", cameras=[])
    assert len(rows) == 100 and len(kinds(rows)) <= 10
    assert "idle_start" in kinds(rows)[9] and rows[9]["idle_start"] == pytest.approx(120, abs=15)
    assert "idle_end" in kinds(rows)[62]
    assert {row["lag"] for row in rows} == {3, 4}


def test_a_few_of_g1s_episodes_are_no_duplicates(workspace, real_data):
    chosen = {"include": [20, 21, 22, 23]}
    rows = listed(workspace, path=real_data / "g1-v21", cameras=[], episodes=chosen)
    assert not any(row["duplicate_of"] for row in rows)


@pytest.mark.parametrize(("name", "episodes"), [("g1-v21", [29, 30]), ("cr5-v21-av1", [0, 1, 3])])
def test_sound_footage_has_no_camera_flag_at_any_size(workspace, real_data, name, episodes):
    for size in (None, 224, 96):
        settings = {"episodes": {"include": episodes}, "image": {"size": size}}
        rows = listed(workspace, path=real_data / name, **settings)
        rows = [row for row in rows if row["status"] == "train"]
        assert {(row["black"], row["frozen"], row["blurred"]) for row in rows} == {(0, 0, 0)}


def test_faults_planted_in_g1_are_flagged(workspace, real_data):
    recorded = read_takes(real_data / "g1-v21")
    recorded[10].state[200, 9] += 0.5
    recorded[20].state[100:250, 10] = recorded[20].state[100, 10]
    recorded[28].state[:, 22] = recorded[28].state[0, 22]  # a finger, which often rests anyway
    recorded[30].state = delayed(recorded[30].state, 5)
    recorded[40].action = shaken(recorded[40].action, 0.003)
    recorded[50] = taken(recorded[50], slice(len(recorded[50]) // 2 - 10))
    recorded[60] = noisy_copy(recorded[70], 60, 0.005)
    write_v2(workspace.source, recorded, [])
    set_rate(workspace.source, recorded, 30)
    rows = listed(workspace)
    planted = {10: "jump", 20: "stuck", 28: "stuck", 30: "lag", 40: "jerk", 50: "short"}
    assert all(flag(rows[number], kind) for number, kind in planted.items())
    assert place(rows[20], "stuck")[:2] == ["state", 10] and rows[60]["duplicate_of"] == 70
    assert len(kinds(rows)) <= 10 + len(planted) + 2


def test_a_freeze_planted_in_g1_is_flagged(workspace, real_data):
    root = real_data / "g1-v21"
    recorded = read_takes(root)[29:31]
    write_v2(workspace.source, recorded, ["top"])
    set_rate(workspace.source, recorded, 30)
    for one in recorded:
        video = next(root.glob(f"videos/*/*/episode_{one.number:06d}.mp4"))
        frames = [frame[::2, ::2].copy() for frame in read_video(video)]
        if one.number == 30:
            frames[100:130] = [frames[100]] * 30
        write_video(video_path(workspace.source, one.number), frames, "libsvtav1", fps=30)
    rows = listed(workspace)
    assert kinds(rows) == {30: {"frozen"}}
    assert place(rows[1], "frozen")[2:] == pytest.approx([100, 130], abs=3)


@pytest.mark.parametrize(
    ("name", "settings", "flagged"),
    [
        ("cr5-v21-av1", {}, {1: "time_gap"}),  # 0.37 s between two rows at 10 Hz
        ("isaaclab-stack", {}, {4: "jump"}),  # a quaternion changes its sign
        ("gr00t-gr1-v20", {}, {}),
        ("rlds-bridge", {}, {}),
        ("rerun-reachy2-v30", {"cameras": []}, {}),
        ("robosuite-lift", {"state": "states"}, {}),
    ],
)
def test_other_recordings_are_flagged_only_for_cause(workspace, real_data, name, settings, flagged):
    found = kinds(listed(workspace, path=real_data / name, **settings))
    assert found.keys() == flagged.keys()
    assert all(kind in found[number] for number, kind in flagged.items())
