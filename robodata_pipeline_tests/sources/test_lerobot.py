import os
import shutil

import av
import numpy as np
import pyarrow as pa
import pytest

from robodata_pipeline_tests.support import lerobot
from robodata_pipeline_tests.support.lerobot import (
    edit_json,
    table_of,
    table_path,
    video_path,
    write_table,
    write_v2,
    write_v3,
)
from robodata_pipeline_tests.support.media import decode, encode, write_video
from robodata_pipeline_tests.support.takes import picture, take, takes
from robodata_pipeline_tests.support.workspace import tree, truncate


@pytest.mark.parametrize("write", [write_v2, write_v3])
@pytest.mark.parametrize("codec", ["h264", "hevc", "libsvtav1", "mpeg4"])
def test_each_frame_belongs_to_its_row(workspace, write, codec):
    """In v3, one camera rolls to a new file before the other."""
    write(workspace.source, takes(5), codec=codec)
    before = tree(workspace.source)
    workspace.build().assert_holds(takes(5))
    assert tree(workspace.source) == before


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("h264", {"preset": "medium", "x264-params": "keyint=7:bframes=3:open-gop=1:scenecut=0"}),
        ("hevc", {"x265-params": "log-level=none:keyint=7:bframes=4:open-gop=1:pools=none"}),
        ("mpeg4", {"g": "7", "bf": "2"}),
        ("libsvtav1", {"g": "16"}),
    ],
)
def test_seeking_to_an_episode_between_keyframes(workspace, codec, options):
    write_v3(workspace.source, takes(9), {"top": 100}, codec=codec, options=options)
    for chosen in ([2, 5, 8], [1, 7], [3, 4, 6]):
        published = workspace.build(episodes={"include": chosen})
        published.assert_holds([takes(9)[number] for number in chosen], ["top"])


def test_episodes_past_1000_are_included(workspace):
    recorded = [take(0), take(999), take(1000), take(2345)]
    write_v2(workspace.source, recorded)
    assert (workspace.source / "data/chunk-001").exists()
    workspace.build().assert_holds(recorded)


@pytest.mark.parametrize("column", ["task", "__index_level_0__"])
def test_task_text_in_either_column(workspace, column):
    write_v3(workspace.source, takes(), {}, task_column=column)
    workspace.build().assert_holds(takes(), [])


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_images_inside_parquet(workspace, kind):
    write_v2(workspace.source, takes(), stills=kind)
    published = workspace.build(shuffle=False)
    published.assert_holds(takes())
    assert (published.samples()[0]["cam0.jpg"] == encode(picture(0))) == (kind == "JPEG")


def test_vectors_are_joined_from_several_keys_in_order(workspace):
    recorded = takes(2)
    write_v2(workspace.source, recorded, [])
    for one in recorded:
        grip = np.arange(len(one)) % 2 == 0
        nested = pa.array([[[a], [a + 1]] for a in range(len(one))], pa.list_(pa.list_(pa.int16())))
        write_table(table_path(workspace.source, one.number), table_of(one, grip=grip, pose=nested))
        pose = np.arange(len(one))[:, None] + [0, 1]
        one.state, one.action = np.c_[pose, one.state], np.c_[one.action, grip]
    features = {
        "grip": {"dtype": "bool", "shape": [1]},
        "pose": {"dtype": "int16", "shape": [2, 1]},
    }
    edit_json(workspace.source / "meta/info.json", lambda info: info["features"].update(features))
    published = workspace.build(state=["pose", "observation.state"], action=["action", "grip"])
    published.assert_holds(recorded, [])
    assert published.manifest["action_names"] == ["a0", "a1", "grip"]


def test_the_files_outrank_the_declared_shapes(workspace):
    write_v2(workspace.source, takes(), [])
    wrong = {"dtype": "float64", "shape": [10**12]}
    edit_json(workspace.source / "meta/info.json", lambda i: i["features"].update(action=wrong))
    workspace.build().assert_holds(takes(), [])


def test_default_camera_order(workspace):
    write_v2(workspace.source, takes(2), ["wrist", "side", "top"])
    workspace.build().assert_holds(takes(2), ["side", "wrist", "top"])


def test_chosen_cameras_keep_their_order(workspace):
    write_v2(workspace.source, takes(2))
    published = workspace.build(cameras=[lerobot.key("wrist"), lerobot.key("top")])
    published.assert_holds(takes(2), ["wrist", "top"])
    assert "Did you mean 'observation.images.top'" in workspace.refusal(
        cameras=["observation.images.tpo"]
    )


def test_a_camera_without_files_is_left_out_and_named(workspace):
    write_v2(workspace.source, takes(2))
    shutil.rmtree(video_path(workspace.source, 0, "top").parent)
    published = workspace.build()
    published.assert_holds(takes(2), ["wrist"])
    assert any("observation.images.top" in warning for warning in published.manifest["warnings"])

    shutil.rmtree(workspace.source / "videos")
    assert "`cameras: []`" in workspace.refusal()
    workspace.build(cameras=[]).assert_holds(takes(2), [])


def test_symbolic_links_are_ordinary(workspace):
    blobs = write_v2(workspace.folder / "blobs", takes(2))
    shutil.copytree(
        blobs, workspace.source, copy_function=lambda a, b: type(blobs)(b).symlink_to(a)
    )
    workspace.build().assert_holds(takes(2))


@pytest.mark.parametrize(
    "template",
    [
        "../{episode_index}.parquet",
        "/{episode_index}.parquet",
        "{episode_index.real}",
        "{episode_index:999999999d}",
    ],
)
def test_a_path_template_cannot_leave_the_dataset(workspace, template):
    write_v2(workspace.source, takes(1), [])
    edit_json(workspace.source / "meta/info.json", lambda info: info.update(data_path=template))
    write_table(workspace.folder / "0.parquet", table_of(take(7)))
    workspace.build().assert_holds(takes(1), [])


@pytest.mark.parametrize("file", ["info.json", "tasks.jsonl"])
def test_truncated_metadata_is_named(workspace, file):
    write_v2(workspace.source, takes(2), [])
    truncate(workspace.source / "meta" / file)
    assert f"meta/{file} is truncated" in workspace.refusal()


def test_equal_counts_outrank_drifting_timestamps(workspace):
    one = take(0, 30)
    write_v2(workspace.source, [one])
    write_table(table_path(workspace.source, 0), table_of(one, timestamp=np.arange(30) * 0.125))
    workspace.build().assert_holds([one])


def test_a_faster_video_is_paired_by_time(workspace):
    one = take(0, 10)
    write_v2(workspace.source, [one], ["top"])
    write_video(video_path(workspace.source, 0), map(picture, range(30)), fps=30)
    one.marks = np.arange(10) * 3
    workspace.build().assert_holds([one], ["top"])


def test_up_to_two_filler_steps_are_trimmed_and_counted(workspace):
    recorded = takes(3)
    recorded[1].action[-1, 0] = recorded[2].action[-2:] = np.nan
    write_v2(workspace.source, recorded)
    for one, filler in ((recorded[1], 1), (recorded[2], 2)):
        one.state, one.action = one.state[:-filler], one.action[:-filler]
    published = workspace.build()
    published.assert_holds(recorded)
    assert published.manifest["trimmed_steps"] == 3


def rewrite(**columns):
    return lambda root: write_table(table_path(root, 1), table_of(takes()[1], **columns))


def with_value(name, index, value):
    def spoil(root):
        one = takes()[1]
        getattr(one, name)[index] = value
        write_table(table_path(root, 1), table_of(one))

    return spoil


def halve(path):
    truncate(path, path.stat().st_size // 2)


FAULTS = {
    "missing data/chunk-000/episode_000001.parquet": lambda root: table_path(root, 1).unlink(),
    "episode_000001.parquet is truncated": lambda root: truncate(table_path(root, 1)),
    "Git LFS pointer": lambda root: table_path(root, 1).write_text("version https://git-lfs/v1"),
    "missing videos/chunk-000/observation.images.top": lambda root: video_path(root, 1).unlink(),
    "episode_000001.mp4 is truncated": lambda root: halve(video_path(root, 1)),
    "has 8 frames for 12 rows": lambda root: write_video(
        video_path(root, 1), map(picture, range(8))
    ),
    "is 40x24 where the rest are 80x48": lambda root: write_video(
        video_path(root, 1), [picture(0, size=(24, 40))] * 12
    ),
    "state is inf at step 3, dimension 1": with_value("state", (3, 1), np.inf),
    "action is nan at step 9": with_value("action", slice(-3, None), np.nan),
    "has a gap": rewrite(frame_index=[*range(5), *range(6, 13)]),
    "repeats frame 4": rewrite(frame_index=[*range(5), *range(4, 11)]),
    "4 action dimensions where the rest have 3 and 2": rewrite(action=[[0.0] * 4] * 12),
    "from 1 to 2 values a row": rewrite(action=[[0.0]] + [[0.0, 1.0]] * 11),
    "from 0 to 2 values a row": rewrite(action=[None] + [[0.0, 1.0]] * 11),
    "not numbers": rewrite(action=[b"pickle"] * 12),
    "its task 7 is not in": rewrite(task_index=[7] * 12),
    "no steps": lambda root: write_table(table_path(root, 1), table_of(take(1, 0))),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_episode_stops_the_build_or_is_skipped(workspace, cause):
    write_v2(workspace.source, takes(), ["top"])
    workspace.build()
    before = tree(workspace.folder / "out")
    FAULTS[cause](workspace.source)

    message = workspace.refusal()
    assert "episode 1: " in message and cause in message and "max_bad_fraction" in message
    assert tree(workspace.folder / "out") == before

    published = workspace.build(max_bad_fraction=0.25)
    assert list(published.skipped) == [1] and cause in published.skipped[1]
    published.assert_holds([one for one in takes() if one.number != 1], ["top"])


def test_a_video_cut_short_behind_an_intact_index(workspace):
    write_v2(workspace.source, [take(0, 40)], ["top"])
    path = video_path(workspace.source, 0)
    path.rename(plain := path.with_name("plain.mp4"))
    with av.open(plain) as old, av.open(path, "w", options={"movflags": "faststart"}) as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in old.demux():
            if packet.dts is not None:
                packet.stream = stream
                new.mux(packet)
    truncate(path, 30)
    assert "episode_000000.mp4" in workspace.refusal()


def test_one_image_size_for_episodes_that_differ(workspace):
    write_v2(workspace.source, takes(2), ["top"])
    larger = (picture(mark, size=(96, 160)) for mark in takes(2)[1].marks)
    write_video(video_path(workspace.source, 1), larger)
    published = workspace.build(image={"size": [64, 64]})
    published.assert_holds(takes(2), ["top"])
    assert {decode(sample["cam0.jpg"]).shape for sample in published.samples()} == {(64, 64, 3)}


def test_a_folder_whose_name_is_not_utf_8(workspace):
    root = write_v3(workspace.source, takes(2)).rename(workspace.folder / os.fsdecode(b"caf\xe9"))
    workspace.robodata("add", root, "--name", "arm")
    workspace.robodata("build")
    workspace.published().assert_holds(takes(2))
