"""Real lerobot, in an environment of its own, reads the exports and trains on one."""

import re

import h5py
import numpy as np
import pytest

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline_tests.exports.test_for_trainers import CODINGS
from robodata_pipeline_tests.exports.test_lerobot import ALOHA, B_FRAMES, BOTH, TOP, export
from robodata_pipeline_tests.support import hdf5
from robodata_pipeline_tests.support.exported import ask_lerobot, in_lerobot, lines
from robodata_pipeline_tests.support.lerobot import key, write_v2, write_v3
from robodata_pipeline_tests.support.media import read_video
from robodata_pipeline_tests.support.real import read_takes, read_tasks
from robodata_pipeline_tests.support.rlds import write_rlds
from robodata_pipeline_tests.support.takes import TASKS, read_picture, take, takes
from robodata_pipeline_tests.support.workspace import Workspace, tree

pytestmark = pytest.mark.needs("lerobot")

READ_EVERY_FRAME = """
def plain(value):
    if getattr(value, "ndim", 0) == 3:
        value = (value * 255).round().byte().permute(1, 2, 0)
    return value if isinstance(value, str) else value.numpy()

answer = []
for root in arguments:
    dataset = LeRobotDataset("local/export", root=root, video_backend="torchcodec")
    answer.append([{k: plain(v) for k, v in dataset[at].items()} for at in range(len(dataset))])
"""


def assert_equal(items, recorded, cameras, steps=None, texts=TASKS):
    expected = [
        (index, one, step)
        for index, one in enumerate(recorded)
        for step in np.arange(len(one))[(steps or {}).get(one.number, slice(None))]
    ]
    for item, (index, one, step) in zip(items, expected, strict=True):
        assert (item["episode_index"], item["task"]) == (index, texts[one.task])
        assert np.array_equal(item["observation.state"].ravel(), one.state[step].astype("f4"))
        assert np.array_equal(item["action"].ravel(), one.action[step].astype("f4"))
        for name, camera in cameras.items():
            assert read_picture(item[name]) == (one.marks[step], camera)


def workspaces(folder, count):
    for number in range(count):
        (folder / str(number)).mkdir()
        yield Workspace(folder / str(number))


def test_it_reads_every_frame_of_each_source(tmp_path):
    from_video, from_hdf5, from_rlds = workspaces(tmp_path, 3)
    write_v3(from_video.source, videos := takes(4, action=1), options=B_FRAMES)
    edits = {1: {"drop": True}, 2: {"keep": [3, 12]}, 3: {"keep": [1, 8]}}

    arms = [take(number, 40) for number in range(2)]
    for one in arms:  # it waits for 12 steps
        one.state[:12], one.action[:12] = one.state[12], one.action[12]
    hdf5.write_aloha(from_hdf5.source, arms)
    for one in arms:
        with h5py.File(from_hdf5.source / f"episode_{one.number}.hdf5", "a") as file:
            file.attrs["instruction"] = TASKS[one.task]
    transforms = [{"trim_idle": {"margin": 0}}, {"resample": {"fps": 10}}]

    records = takes(3)
    for one in records:
        one.action[:, -1] = one.action[:, -1] > 0
    write_rlds(from_rlds.source, {"train": [records]})

    exports = [
        export(from_video, edits=edits),
        export(from_hdf5, fps=30, transforms=transforms, shards=False),
        export(from_rlds, fps=29.97, action=["action/move", "action/grip"]),
    ]
    read = ask_lerobot(tmp_path, READ_EVERY_FRAME, *(one.root for one in exports))
    assert_equal(read[0], [videos[0], *videos[2:]], BOTH, {2: slice(3, 12), 3: slice(1, 8)})
    starts = [row["source_steps"][0][0] for row in lines(exports[1].root / "meta/origins.jsonl")]
    assert all(6 <= start <= 12 for start in starts)
    assert_equal(read[1], arms, ALOHA, {n: slice(start, None, 3) for n, start in enumerate(starts)})
    assert_equal(read[2], records, {key("image"): "top", key("wrist"): "wrist"})


def test_it_reads_real_footage_unchanged(workspace, real_data):
    source = real_data / "cr5-v21-av1"
    edits = {number: {"keep": [5 + number, 20]} for number in range(5)}
    exported = export(workspace, edits=edits, path=source, shards=False)
    (items,) = ask_lerobot(workspace.folder, READ_EVERY_FRAME, exported.root)
    steps = {number: slice(*edit["keep"]) for number, edit in edits.items()}
    assert_equal(items, read_takes(source), {}, steps, read_tasks(source))
    for camera in exported.cameras:
        files = sorted(source.glob(f"videos/*/{camera}/*.mp4"))
        images = (one for n, file in enumerate(files) for one in [*read_video(file)][steps[n]])
        for item, image in zip(items, images, strict=True):
            assert np.abs(item[camera].astype(int) - image).mean() < 0.1


def test_its_tools_merge_split_and_delete(tmp_path):
    recorded, roots = [take(number, 30) for number in range(3)], []
    for workspace, video in zip(workspaces(tmp_path, len(CODINGS)), CODINGS, strict=True):
        write_v2(workspace.source, recorded, ["top"], **video)
        roots.append(export(workspace, {"gop": 4}, {1: {"keep": [20, 29]}}).root)
    code = """
from lerobot.datasets.dataset_tools import delete_episodes, merge_datasets, split_dataset

roots, arguments = arguments, []
for at, root in enumerate(roots):
    opened = LeRobotDataset("local/export", root=root)
    merged = merge_datasets([opened, opened], "local/merged", f"merged{at}")
    fewer = delete_episodes(opened, [0], f"fewer{at}", "local/fewer")
    assert fewer.meta.stats["action"]["count"] == 39
    part = split_dataset(merged, {"part": [1, 2]}, f"split{at}")["part"]
    arguments += [merged.root, fewer.root, part.root]
"""
    read = iter(ask_lerobot(tmp_path, code + READ_EVERY_FRAME, *roots))
    for expected in [recorded * 2, recorded[1:], recorded[1:]] * len(roots):
        assert_equal(next(read), expected, TOP, {1: slice(20, 29)})


def test_what_it_appends_or_changes_in_place_is_kept_and_harms_no_version(workspace):
    write_v2(workspace.source, recorded := takes(2), ["top"])
    root = export(workspace).root
    (version,) = root.parent.glob("lerobot-versions/*/")
    before = tree(version)
    code = """
import numpy as np
from lerobot.datasets.dataset_tools import modify_tasks

modify_tasks(LeRobotDataset("local/export", root=arguments[0]), new_task="stack")
dataset = LeRobotDataset.resume("local/export", root=arguments[0])
for step in range(5):
    vectors = {"observation.state": np.ones(3, "f4"), "action": np.ones(2, "f4")}
    image = {"observation.images.top": np.zeros((48, 80, 3), "u1")}
    dataset.add_frame(vectors | image | {"task": "stack"})
dataset.save_episode()
dataset.finalize()
answer = None
"""
    ask_lerobot(workspace.folder, code, root)
    with pytest.raises(RobodataError, match="Move that folder away"):
        export(workspace, edits={0: {"drop": True}})
    workspace.robodata("gc", "--yes")
    (items,) = ask_lerobot(workspace.folder, READ_EVERY_FRAME, root)
    assert_equal(items[:-5], recorded, TOP, texts=["stack"] * 2)
    assert [item["episode_index"] for item in items[-5:]] == [2] * 5
    assert tree(version) == before


def test_lerobot_train(workspace):
    write_v2(workspace.source, takes(3))
    options = {
        "dataset.repo_id": "local/export",
        "dataset.root": export(workspace, edits={1: {"keep": [1, 9]}}).root,
        "dataset.use_imagenet_stats": "false",
        "policy.type": "act",
        "policy.device": "cpu",
        "policy.push_to_hub": "false",
        "policy.pretrained_backbone_weights": "null",
        "policy.dim_model": 32,
        "policy.dim_feedforward": 32,
        "policy.chunk_size": 5,
        "policy.n_action_steps": 5,
        "trackio.enable": "false",
        "batch_size": 4,
        "num_workers": 0,
        "steps": 4,
        "log_freq": 1,
        "output_dir": "trained",
    }
    flags = (f"--{name}={value}" for name, value in options.items())
    printed = in_lerobot(workspace.folder, "-m", "lerobot.scripts.lerobot_train", *flags)
    losses = [float(loss) for loss in re.findall(r" loss:(\S+)", printed)]
    assert len(losses) == 4 and np.isfinite(losses).all()
    assert [*workspace.folder.glob("trained/checkpoints/last/pretrained_model/model.safetensors")]
