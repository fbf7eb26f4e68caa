"""What a release has published must open in every later one. Never rewrite stored/."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
from scipy.spatial.transform import Rotation

from robodata_pipeline.loader import open_dataset, open_indexed
from robodata_pipeline_tests.support.depth import distances
from robodata_pipeline_tests.support.hdf5 import create, frames, write_aloha
from robodata_pipeline_tests.support.lerobot import (
    edit_json,
    table_of,
    table_path,
    write_table,
    write_v2,
)
from robodata_pipeline_tests.support.published import chunk_of
from robodata_pipeline_tests.support.replay_buffer import ends_of, joined_arrays, write_arrays
from robodata_pipeline_tests.support.rlds import write_rlds
from robodata_pipeline_tests.support.takes import TASKS, read_picture, take

STORED = Path(__file__).parents[1] / "stored"
ACTIONS = np.array([[1.0, 0.0], [2.5, 0.0], [4.5, 1.0]])


def test_format_1(workspace):
    shutil.copytree(STORED / "format-1", workspace.folder / "out")
    workspace.configure()
    assert "is whole" in workspace.robodata("verify", "arm")
    for name in ("arm", "mix"):
        dataset = open_dataset(workspace.folder / "out" / name, shuffle=False)
        assert len(dataset) == 3
        for frame, sample in enumerate(dataset):
            commands = dataset.normalizer.unnormalize_action(
                sample["action_chunk"], previous_action=sample["previous_action"]
            )
            assert np.allclose(commands, chunk_of(ACTIONS, frame, 2), atol=1e-5)
            assert (sample["task"], read_picture(sample["images"][0])) == (TASKS[1], (frame, "top"))


def write_sources(folder):
    """Sources that today's defaults read otherwise than they were packed. Returns the entries."""
    for number, name in enumerate("abcd"):
        one = take(number, 2, 9, 2)
        with create(folder / f"demos/{name}.hdf5") as file:
            demo = file.create_group("data/demo_0")
            demo["actions"], demo["obs/joints"] = one.action, one.state
            demo["obs/gripper"], demo["obs/static"] = (
                frames(one, c, (8, 16)) for c in ("wrist", "top")
            )
            demo["obs/floats"] = frames(one, size=(8, 16)) / 255
            demo["obs/unused"] = np.zeros((2, 8, 16, 3), np.uint8)
            demo.attrs.update(success=name != "a", ep_meta='{"lang": "go"}')
    write_aloha(folder / "aloha", [take(0, 1)], jpeg=True)
    whole = take(0, 2, 3, 4)
    whole.action[:, -1] = 1
    write_rlds(folder / "rlds", {"train": [[whole]]}, lambda one: {"steps/is_last": [0, 1]})
    for name, names in (("one", ["x", "y"]), ("two", ["u", "v"])):
        root = write_v2(folder / "pool" / name, [take(0, 1)], [])
        edit_json(
            root / "meta/info.json", lambda i, n=names: i["features"]["action"].update(names=n)
        )
    chosen = [{"dataset": name, "episode_index": 0} for name in ("one", "two")]
    (folder / "index.json").write_text(json.dumps({"episodes": chosen}))
    return {
        "demos": {
            "state": "joints",
            "seed": 1,
            "validation_fraction": 0.5,
            "episodes": {"exclude": [1]},
        },
        "aloha": {"cameras": ["cam_high"]},
        "rlds": {"action": ["move", "grip"], "cameras": []},
        "pool": {"index": "index.json"},
    }


def test_format_1_equals_its_source_under_the_defaults_that_it_was_packed_with(workspace):
    shutil.copytree(STORED / "format-1", workspace.folder / "out")
    for name, settings in write_sources(workspace.folder).items():
        workspace.configure(name, path=name, **settings)
        assert "equal to the source" in workspace.robodata("verify", name, "--source")
        assert (
            len(list(open_dataset(f"out/{name}"))) == workspace.published(name).manifest["samples"]
        )

    with h5py.File(workspace.folder / "demos/a.hdf5", "a") as file:
        file["data/demo_0/obs/static"][1] = 0
    assert "differs in cam1.jpg" in workspace.robodata("verify", "demos", "--source", status=1)


VIDEO_TAKES = [take(number, 5 + number) for number in range(3)]
SUBTASKS = ["reach", "reach", "抓", "抓", "", "lift", "lift"]


def write_video_sources(folder):
    """The sources of stored/format-2. Returns their entries."""
    write_v2(folder / "arm", VIDEO_TAKES)
    for each in VIDEO_TAKES:
        columns = {"subtask": SUBTASKS[: len(each)], "reward": each.marks / 4}
        write_table(table_path(folder / "arm", each.number), table_of(each, **columns))
    first = VIDEO_TAKES[:1]
    arrays = joined_arrays(first, ("top",)) | {"range": distances(first[0], (32, 32))}
    write_arrays(folder / "deep", ends_of(first), arrays)
    return {
        "arm": {"columns": ["subtask", "reward"], "chunk": 2, "validation_fraction": 0.4},
        "deep": {"depth": "range", "depth_unit": "mm"},
    }


def test_format_2(workspace):
    shutil.copytree(STORED / "format-2", workspace.folder / "out")
    for name, settings in write_video_sources(workspace.folder).items():
        workspace.configure(name, path=name, shards="video", **settings)
        assert "equal to the source" in workspace.robodata("verify", name, "--source")

    splits = [open_dataset("out/arm", split=split) for split in ("train", "validation")]
    assert all(map(len, splits))
    samples = {sample["__key__"]: sample for split in splits for sample in split}
    assert len(samples) == sum(map(len, VIDEO_TAKES))
    for each in VIDEO_TAKES:
        for step, mark in enumerate(each.marks):
            sample = samples[f"arm_{each.number:06d}_{step:05d}"]
            commands = splits[0].normalizer.unnormalize_action(sample["action_chunk"])
            assert np.allclose(commands, chunk_of(each.action, step, 2), atol=1e-4)
            assert [*map(read_picture, sample["images"])] == [(mark, "top"), (mark, "wrist")]
            assert (sample["task"], sample["subtask"]) == (TASKS[each.task], SUBTASKS[step])
            assert sample["reward"] == mark / 4
    depth = open_indexed("out/deep")[:]["depth"]
    assert np.array_equal(depth[:, 0], distances(VIDEO_TAKES[0], (32, 32)))


POSE_NAMES = ["x", "y", "z", "rx", "ry", "rz", "gripper"]
POSE_TAKES = [take(number, 3, 7, 7) for number in range(2)]


def write_pose_sources(workspace):
    """Writes and configures the sources of stored/format-3: both kinds of shards, and a mixture."""
    pose = {"position": POSE_NAMES[:3], "rotation": POSE_NAMES[3:6], "form": "axis_angle"}
    parts = ["pictures", {"dataset": "video", "where": "episode = 1"}]
    workspace.config["mixtures"] = {"mix": {"parts": parts, "action": POSE_NAMES[::-1]}}
    write_v2(workspace.source, POSE_TAKES, ["top"])
    for name, shards in (("pictures", True), ("video", "video")):
        workspace.configure(
            name,
            shards=shards,
            chunk=2,
            image={"size": 40},
            transforms=[{"rename": {"state": POSE_NAMES, "action": POSE_NAMES}}],
            action_form={"kind": "relative", "poses": [pose]},
        )


def test_relative_poses_and_a_mixture_that_is_lined_up_by_name(workspace):
    shutil.copytree(STORED / "format-3", workspace.folder / "out")
    write_pose_sources(workspace)
    for name in ("pictures", "video"):
        assert "equal to the source" in workspace.robodata("verify", name, "--source")

    mixture = open_indexed("out/mix")
    assert len(mixture) == 9
    for sample in (mixture[index] for index in range(9)):
        name, episode, step = sample["__key__"].split("_")
        recorded, step = POSE_TAKES[int(episode)], int(step)
        commands = mixture.normalizers[name].unnormalize_action(
            sample["action_chunk"], state=recorded.state[step]
        )
        expected = chunk_of(recorded.action, step, 2)
        assert np.allclose(commands[:, [0, 1, 2, 6]], expected[:, [0, 1, 2, 6]], atol=1e-4)
        turns = [Rotation.from_rotvec(values[:, 3:6]) for values in (commands, expected)]
        assert (turns[0].inv() * turns[1]).magnitude().max() < 1e-4
