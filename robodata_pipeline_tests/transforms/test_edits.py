import json
from dataclasses import replace

import pytest

from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline_tests.support.docs import write_example
from robodata_pipeline_tests.support.hdf5 import write_roboset
from robodata_pipeline_tests.support.lerobot import table_path, write_v2
from robodata_pipeline_tests.support.published import assert_stats, joined
from robodata_pipeline_tests.support.rlds import read_examples
from robodata_pipeline_tests.support.shard_builder import write_shard_builder
from robodata_pipeline_tests.support.takes import TASKS, steps_of, takes
from robodata_pipeline_tests.support.workspace import truncate

TAKES = takes(4)
EDITED = [TAKES[0], replace(steps_of(TAKES[2], slice(4, 12)), task=3), TAKES[3]]
TEXTS = [*TASKS, "put the bottle down"]


def write_edits(workspace, text, encoding="utf-8"):
    (workspace.folder / "edits.yaml").write_bytes(text.encode(encoding))


def test_edits_reach_shards_and_statistics_and_decode_nothing(workspace):
    write_v2(workspace.source, TAKES)
    first = workspace.build().manifest["version"]
    write_example("transforms.md", "Edits", workspace.folder)
    workspace.configure(edits="edits/arm.yaml")
    assert "settings changed: edits" in workspace.status()["reasons"]
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(Codecs, "encode")  # so that no frame can enter the cache
        assert "edits removed 1 episode, 19 steps" in workspace.robodata("build")
    published = workspace.published()
    published.assert_holds(EDITED, tasks=TEXTS)
    assert_stats(published.json("stats.json")["action"], joined(EDITED, "action"))
    assert published.manifest["dropped_episodes"] == [1]
    assert workspace.status()["state"] == "current"

    (workspace.folder / "edits/arm.yaml").write_text("episodes:\n  1:\n  2: {drop: false}\n")
    assert workspace.status()["state"] == "stale"
    assert "packed with other edits" in workspace.robodata("verify", "arm", "--source", status=1)
    assert workspace.build(edits="edits/arm.yaml").manifest["version"] == first


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_gives_the_same(workspace, encoding):
    write_v2(workspace.source, TAKES)
    lines = ["Episodes:", "  '001': {Drop: Yes}", "  episode 2:", "    KEEP: [4, 12]  "]
    write_edits(workspace, "\r\n".join([*lines, f"    instruction: {TEXTS[3]}"]), encoding)
    workspace.build(edits="edits.yaml").assert_holds(EDITED, tasks=TEXTS)
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")


def test_edits_come_before_transforms(workspace):
    write_v2(workspace.source, TAKES[:1])
    write_edits(workspace, "episodes: {0: {keep: [1, null]}}")
    published = workspace.build(edits="edits.yaml", transforms={"resample": {"fps": 5}})
    published.assert_holds([steps_of(TAKES[0], slice(1, None, 2))])


def test_dropping_a_bad_episode_lets_the_build_pass(workspace):
    write_v2(workspace.source, TAKES)
    truncate(table_path(workspace.source, 3))
    assert "episode 3" in workspace.refusal()
    write_edits(workspace, "episodes: {3: {drop: true}}")
    published = workspace.build(edits="edits.yaml")
    published.assert_holds(TAKES[:3])
    assert (published.skipped, published.manifest["dropped_episodes"]) == ({}, [3])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("7: {drop: true}", "no episode '7'"),
        ("epsode 2: {drop: true}", "Did you mean 'episode 2'"),
        ("episode 0: {drop: true}", "edited in line 2 too"),
        ("0: {drop: true}", "repeats line 2"),
        ("2: {keep: [4, 99]}", "which has 15 steps"),
        ("2: {keep: [15, null]}", "which has 15 steps"),
        ("2: {keep: [5, 5]}", "the end after the start"),
        ("2: {keep: [-3, 5]}", "keep"),
        ("2: {keep: [4]}", "keep.1: this is required"),
        ('2: {instruction: "a \\ud83d"}', "half a character"),
        ("2: {delete: true}", "unknown key"),
    ],
)
def test_a_mistaken_edit_names_its_line(workspace, edit, message):
    write_v2(workspace.source, TAKES, cameras=())
    write_edits(workspace, f"episodes:\n  0: {{instruction: wait}}\n  {edit}\n")
    refusal = workspace.refusal(edits="edits.yaml")
    assert "edits.yaml, line 3" in refusal and message in refusal


def test_edits_are_never_lost_to_a_slip(workspace):
    write_v2(workspace.source, TAKES[:1], cameras=())
    assert "does not exist" in workspace.refusal(edits="edit.yaml")
    write_edits(workspace, "episodes: {0: {drop: true}}")
    assert "drop every episode" in workspace.refusal(edits="edits.yaml")


def test_an_emoji_as_json_spells_it(workspace):
    write_v2(workspace.source, TAKES[:1], cameras=())
    write_edits(workspace, json.dumps({"episodes": {0: {"instruction": "wave 👋"}}}))
    assert workspace.build(edits="edits.yaml").samples()[0]["task.txt"].decode() == "wave 👋"


def test_the_sources_statistics_give_way_to_edits(workspace):
    write_shard_builder(workspace.source, TAKES)
    write_edits(workspace, "episodes: {0: {drop: true}}")
    workspace.build(edits="edits.yaml").assert_holds(TAKES[1:])


def test_one_edit_leaves_an_export_with_one_layout(workspace):
    write_roboset(workspace.source / "set.h5", takes(2, state=8, action=8))
    write_edits(workspace, 'episodes: {"set.h5#Trial1": {keep: [1, 6]}}')
    workspace.configure(edits="edits.yaml", exports=["tfrecord"])
    assert "has the plain layout" in workspace.robodata("build")
    first, second = (next(read_examples(file)) for file in workspace.folder.rglob("*.tfrecord"))
    assert first.keys() == second.keys() >= {"state", "rgb_cam0"}


def test_a_position_is_no_name(workspace):
    for name in ("left", "right"):
        write_roboset(workspace.source / f"{name}.h5", takes(1, state=8, action=8))
    write_edits(workspace, "episodes: {1: {drop: true}}")
    name = workspace.refusal(edits="edits.yaml").split("today it is ")[1].rstrip(".")
    write_edits(workspace, f"episodes: {{{name}: {{drop: true}}}}")
    assert workspace.build(edits="edits.yaml").manifest["dropped_episodes"] == [1]
