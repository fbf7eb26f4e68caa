"""What a release has published must open in every later one. Never rewrite stored/."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np

from robodata_pipeline.loader import open_dataset
from robodata_pipeline_tests.support.hdf5 import create, frames, write_aloha
from robodata_pipeline_tests.support.lerobot import edit_json, write_v2
from robodata_pipeline_tests.support.published import chunk_of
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
