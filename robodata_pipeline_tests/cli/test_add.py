import json
import re

import numpy as np
import pytest

from robodata_pipeline.config.project import load_project
from robodata_pipeline_tests.support.lerobot import video_path, write_v2
from robodata_pipeline_tests.support.media import write_video
from robodata_pipeline_tests.support.takes import picture, take, takes


def test_a_dotted_folder_gets_a_safe_name_and_samples_that_stay_apart(workspace):
    write_v2(workspace.folder / "gr1_arms_waist.CanToDrawer", takes(2))
    output = workspace.robodata("add", "gr1_arms_waist.CanToDrawer")
    assert "lerobot, 2 episodes" in output and "observation.images.wrist" in output
    workspace.robodata("build")
    workspace.published("gr1_arms_waist_CanToDrawer").assert_holds(takes(2))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# mine\ndatasets:\n",
        "datasets: {}  # mine\n",
        "\ufeffdatasets:\r\n    old:  # mine\r\n        path: x\r\n\r\n# mine too\r\noutput: o",
    ],
)
def test_the_file_keeps_its_comments(workspace, text):
    source = write_v2(workspace.folder / "a: b #c", takes(1), [])
    workspace.config_file.write_bytes(text.encode())
    workspace.robodata("add", source, "--name", "new")
    assert load_project(workspace.config_file).dataset("new").path == source
    assert workspace.config_file.read_text().count("# mine") == text.count("# mine")


def test_refusals_leave_the_file_alone(workspace):
    write_v2(workspace.source, takes(1), [])
    workspace.configure()
    before = workspace.config_file.read_bytes()
    for arguments, message in (
        (["source", "--name", "ARM"], "already has"),
        (["source", "--name", "a.b"], "not a safe dataset name"),
        (["source", "--state", "joints"], "observation.state  float32[3]"),
        (["nowhere"], "does not exist"),
    ):
        assert message in workspace.robodata("add", *arguments, status=1)
    assert workspace.config_file.read_bytes() == before


def test_a_datasets_text_cannot_steer_the_terminal(workspace):
    write_v2(workspace.source, takes(1), [], tasks=["\x1b]0;title\x07"])
    assert "\x1b" not in workspace.robodata("add", "source")


@pytest.mark.parametrize("lost", [[1], [0, 1, 3]])
def test_the_entry_builds_though_episodes_are_bad(workspace, lost):
    recorded = takes(5)
    recorded[4].state[2] = np.inf
    write_v2(workspace.source, recorded, ["top"])
    for number in lost:
        video_path(workspace.source, number).unlink()
    shown = workspace.robodata("add", "source", "--name", "arm")
    assert "episode 1 is bad: missing videos" in shown and "episode 4 is bad: its state" in shown
    workspace.robodata("build")
    workspace.published().assert_holds([t for t in takes() if t.number not in lost], ["top"])


def test_the_entry_builds_though_images_differ_in_size(workspace):
    write_v2(workspace.source, takes(3), ["top"])
    larger = (picture(mark, size=(96, 160)) for mark in takes(3)[0].marks)
    write_video(video_path(workspace.source, 0), larger)
    workspace.robodata("add", "source", "--name", "arm")
    workspace.robodata("build")
    workspace.published().assert_holds(takes(3), ["top"])


def test_nothing_is_added_where_nothing_would_build(workspace):
    write_v2(workspace.source, takes(1), ["top"])
    video_path(workspace.source, 0).write_text("version https://git-lfs.github.com/spec/v1")
    assert "git lfs pull" in workspace.robodata("add", "source", status=1)
    assert not workspace.config_file.exists()


def test_a_formats_own_options_reach_add_and_pack(workspace):
    write_v2(workspace.source / "set", takes())
    chosen = {"episodes": [{"dataset": "set", "episode_index": 0}]}
    (workspace.folder / "index.json").write_text(json.dumps(chosen))
    options = "--index", "index.json", "--pool-by", "Position"
    workspace.robodata("add", "source", "--name", "arm", *options)
    workspace.run_stages()
    workspace.published().assert_holds(takes(1))
    assert "1 with 9 steps" in workspace.robodata("pack", "--src", "source", "--out", "o", *options)
    refusal = workspace.robodata("add", "source", "--last-step", "maybe", status=1)
    assert "--last-step: it should be 'drop' or 'keep'" in refusal


def test_it_foresees_the_size_of_both_formats(workspace):
    write_v2(workspace.source, [take(number, 100 + 50 * number) for number in range(3)])
    said = workspace.robodata("add", "source", "--name", "arm", "--shards", "video")
    assert "set `shards: video`" in said
    assert load_project(workspace.config_file).dataset("arm").shards == "video"
    for kind, shards in (("JPEG", True), ("video", "video")):
        number, unit = re.search(rf"as {kind} +about (\S+) (.)B of shards", said).groups()
        infos = workspace.build(shards=shards).manifest["shard_info"].values()
        size = sum(info["size"] for info in infos)
        assert float(number) * {"k": 1e3, "M": 1e6}[unit] == pytest.approx(size, rel=0.3)
