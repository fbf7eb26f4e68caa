import os

import h5py
import numpy as np
import pytest

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline_tests.support.hdf5 import write_roboset
from robodata_pipeline_tests.support.lerobot import video_path, write_v2, write_v3
from robodata_pipeline_tests.support.media import decode, encode, read_video
from robodata_pipeline_tests.support.rlds import read_examples, tensor
from robodata_pipeline_tests.support.shard_builder import write_shard_builder
from robodata_pipeline_tests.support.takes import TASKS, picture, read_picture, take, takes
from robodata_pipeline_tests.support.tensorflow import ask_tensorflow
from robodata_pipeline_tests.support.workspace import flip_byte, tree, truncate

ROBOSET = {"action": "ctrl_arm", "action_gripper": "ctrl_ee", "qpos": "qp_arm", "qvel": "qv_arm"}
ROBOSET |= {"qpos_gripper": "qp_ee", "qvel_gripper": "qv_ee"}
ROBOSET |= {key: key for key in ("rgb_left", "rgb_right", "rgb_top")}


@pytest.fixture
def folder(workspace):
    workspace.configure(exports={"tfrecord": {}})
    return workspace.folder / "out/arm/exports/tfrecord"


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("[!.]*") if path.is_file())


def export_roboset(workspace, folder):
    write_roboset(workspace.source / "bake/set.h5", [take(n, 5, 8, 8, np.float16) for n in (0, 10)])
    workspace.export("tfrecord")
    assert names(folder) == ["bake/set_Trial0.tfrecord", "bake/set_Trial10.tfrecord"]
    with h5py.File(workspace.source / "bake/set.h5") as file:
        return {name: file[f"Trial10/data/{key}"][()] for name, key in ROBOSET.items()}


def assert_same(found, stored):
    assert (found.dtype, found.shape) == (stored.dtype, stored.shape)
    assert np.array_equal(found, stored, equal_nan=True)


def test_roboset_keeps_every_row_and_type(workspace, folder):
    stored = export_roboset(workspace, folder)
    examples = list(read_examples(folder / "bake/set_Trial10.tfrecord"))
    assert [example.pop("terminate_episode")[0] for example in examples] == [0] * 6 + [1]
    assert set(examples[0]) == set(ROBOSET)
    for name, values in stored.items():
        assert_same(np.array([tensor(example[name]) for example in examples]), values)


@pytest.mark.needs("TensorFlow")
def test_tensorflow_parses_them_to_the_sources_values(workspace, folder):
    stored = export_roboset(workspace, folder)
    code = """
        spec = {name: tf.io.FixedLenFeature([], tf.string) for name in arguments[1:]}
        spec["terminate_episode"] = tf.io.FixedLenFeature([], tf.int64)
        steps = [tf.io.parse_single_example(r, spec) for r in tf.data.TFRecordDataset(arguments[0])]
        answer = {"ends": [int(step["terminate_episode"]) for step in steps]}
        for name in arguments[1:]:
            ours = [step[name].numpy() for step in steps]
            tensors = [tf.io.parse_tensor(b, tf.uint8 if "rgb" in name else tf.half) for b in ours]
            assert [tf.io.serialize_tensor(tensor).numpy() for tensor in tensors] == ours
            answer[name] = tf.stack(tensors).numpy()
    """
    parsed = ask_tensorflow(workspace.folder, code, folder / "bake/set_Trial10.tfrecord", *ROBOSET)
    assert parsed["ends"] == [0] * 6 + [1]
    for name, values in stored.items():
        assert_same(parsed[name], values)


@pytest.mark.parametrize("write", [write_v2, write_v3, write_shard_builder])
def test_other_sources_have_their_own_steps_and_exact_pixels(workspace, folder, write):
    write(workspace.source, takes())
    workspace.export("tfrecord")
    for one in takes():
        examples = list(read_examples(folder / f"episode_{one.number:06d}.tfrecord"))
        assert {example["instruction"].decode() for example in examples} == {TASKS[one.task]}
        for name in ("state", "action"):
            assert_same(
                np.array([tensor(example[name]) for example in examples]), getattr(one, name)
            )
        shown = np.array([tensor(example["rgb_cam1"]) for example in examples])
        assert [read_picture(image) for image in shown] == [(mark, "wrist") for mark in one.marks]
        if write is write_v2:
            assert_same(
                shown, np.array([*read_video(video_path(workspace.source, one.number, "wrist"))])
            )
        if write is write_shard_builder:
            assert_same(shown[0], decode(encode(picture(one.marks[0], "wrist"))))


def test_only_what_changed_is_written_and_only_our_files_go(workspace, folder):
    write_v2(workspace.source, takes(3))
    assert workspace.export("tfrecord").written == 3
    before = tree(folder)
    workspace.configure(exports=["tfrecord"], image={"size": 32}, chunk=3)
    assert workspace.export("tfrecord").written == 0
    whole = tree(folder)
    assert [path.name for path in whole if whole[path] != before[path]] == [
        ".robodata-version.json"
    ]
    truncate(folder / "episode_000001.tfrecord")
    (folder / "episode_000002.tfrecord").unlink()
    assert workspace.export("tfrecord").written == 2 and tree(folder) == whole

    (folder / "mine.tfrecord").write_text("mine")
    write_v2(workspace.source, takes(4)[1:])
    exported = workspace.export("tfrecord")
    assert (exported.written, exported.removed) == (1, 1)
    assert names(folder) == [f"episode_00000{n}.tfrecord" for n in (1, 2, 3)] + ["mine.tfrecord"]

    (folder / "episode_000004.tfrecord").write_text("mine too")
    write_v2(workspace.source, takes(5)[1:])
    with pytest.raises(RobodataError, match="no record of writing: episode_000004"):
        workspace.export("tfrecord")


@pytest.mark.parametrize("then", ["nothing", "an edit", "a drop", "force"])
@pytest.mark.parametrize("same_size", [True, False])
def test_a_file_that_another_tool_changed_is_set_aside(workspace, folder, then, same_size):
    write_v2(workspace.source, takes(2))
    workspace.export("tfrecord")
    ours, times = (file := folder / "episode_000001.tfrecord").read_bytes(), file.stat()
    file.write_bytes(theirs := ours[::-1] if same_size else b"theirs")
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    if then == "an edit":
        workspace.configure(exports=["tfrecord"], cameras=[])
    elif then == "a drop":
        workspace.configure(exports=["tfrecord"], episodes={"exclude": [1]})
    printed = workspace.robodata("build", *(["--force"] if then == "force" else []))
    assert "episode_000001.tfrecord no longer fitted" in printed
    workspace.robodata("gc", "--yes")
    assert [*tree(folder.with_name("tfrecord-set-aside")).values()] == [theirs]
    assert file.exists() == (then != "a drop")
    assert "the tfrecord export is whole" in workspace.robodata("verify", "arm")
    assert "no longer fitted" not in workspace.robodata("build")


def test_a_file_that_was_only_touched_stays(workspace, folder):
    write_v2(workspace.source, takes(2))
    workspace.export("tfrecord")
    for _ in range(2):
        flip_byte(folder / "episode_000001.tfrecord", 20)
    assert workspace.export("tfrecord").written == 0
    assert not folder.with_name("tfrecord-set-aside").exists()


def test_a_key_that_only_the_export_needs(workspace, folder):
    write_roboset(workspace.source / "set.h5", [take(n, 5, 8, 8) for n in (0, 1)])
    with h5py.File(workspace.source / "set.h5", "a") as file:
        del file["Trial1/data/qv_arm"]
    with pytest.raises(RobodataError, match=r"episode 1 .* has no key 'Trial1/data/qv_arm'"):
        workspace.export("tfrecord")
    assert names(folder) == ["set_Trial0.tfrecord"]
