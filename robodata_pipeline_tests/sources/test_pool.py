import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from robodata_pipeline_tests.support.lerobot import edit_json, write_v2, write_v3
from robodata_pipeline_tests.support.media import decode
from robodata_pipeline_tests.support.published import assert_stats, joined
from robodata_pipeline_tests.support.takes import TASKS, read_picture, take

OLD = [take(number, 10, 9, 9) for number in (0, 1, 1003)]
NEW = [take(number, 14, 9, 9) for number in (0, 1, 2)]
for one in NEW:
    one.action += 500
CHOSEN = [("ann/old", 1003), ("bo/new", 2), ("ann/old", 0), ("bo/new", 1), ("ann/old", 0)]
POOLED = [OLD[0], OLD[2], NEW[1], NEW[2]]


def write_index(workspace, chosen=CHOSEN):
    episodes = [{"dataset": name, "episode_index": number, "score": 1} for name, number in chosen]
    (workspace.folder / "index.json").write_text(json.dumps({"note": "x", "episodes": episodes}))


@pytest.fixture(autouse=True)
def root(workspace):
    write_v2(workspace.source / "ann/old", OLD)
    write_v3(workspace.source / "bo/new", NEW, {"wrist": 2, "top": 9}, tasks=TASKS[::-1])
    write_index(workspace)


def test_statistics_are_those_of_the_concatenation(workspace):
    stats = workspace.stats("--index", "index.json")
    assert_stats(stats["action"], joined(POOLED, "action"))
    shutil.rmtree(workspace.source / "ann/old/meta")
    assert workspace.stats("--index", "index.json") == stats
    assert "ann/old/meta/info.json" in workspace.refusal(index="index.json")


def test_one_partition_with_unique_numbers_and_merged_tasks(workspace):
    published = workspace.build(index="index.json")
    tasks = [0, 1003 % 3, 2 - 1, 2 - 2]
    expected = [replace(one, number=n, task=tasks[n]) for n, one in enumerate(POOLED)]
    published.assert_holds(expected)
    assert sorted(published.json("tasks.json").values()) == sorted(TASKS[:2])
    names = ["ann/old#0", "ann/old#1003", "bo/new#1", "bo/new#2"]
    assert [episode["source"] for episode in published.episodes()] == names

    write_index(workspace, [*CHOSEN, ("ann/old", 1)])
    assert workspace.run_stages().catalog.decoded == 1
    published = workspace.build(index="index.json", episodes={"exclude": ["ann/old#1"]})
    assert [episode["source"] for episode in published.episodes()] == names


def test_a_dataset_with_fewer_cameras_leaves_its_slot_empty(workspace):
    write_v2(workspace.source / "cy/lone", [take(0, 10, 9, 9)], ["side"])
    write_index(workspace, [("ann/old", 0), ("cy/lone", 0)])
    published = workspace.build(index="index.json")
    assert {(s["episode"], bool(s["cam1.jpg"])) for s in published.samples()} == {
        (0, True),
        (1, False),
    }
    assert "no image in 10 steps" in published.manifest["warnings"][0]


def test_a_listed_episode_that_is_missing_is_bad(workspace):
    write_index(workspace, [*CHOSEN, ("ann/old", 7), ("bo/new", 7), ("no/such", 0)])
    printed = workspace.robodata("stats", "source", "--index", "index.json", status=1)
    for message in (printed, workspace.refusal(index="index.json")):
        assert "3 of 7 episodes" in message
        assert all(name in message for name in ("ann/old#7", "bo/new#7", "no/such#0"))


@pytest.mark.parametrize(
    "entry", [("../out", 0), ("/etc", 0), (None, 0), ("ann/old", -1), ("ann/old", 1.5)]
)
def test_a_faulty_entry_is_named(workspace, entry):
    write_index(workspace, [CHOSEN[0], entry])
    assert "entry 2" in workspace.refusal(index="index.json")


def test_an_index_as_windows_and_pandas_save_it(workspace):
    clean = workspace.stats("--index", "index.json")
    episodes = [
        {"Dataset": f" {n.replace('/', chr(92))}", "episode_index": float(i)} for n, i in CHOSEN
    ]
    text = json.dumps({"episodes": episodes}, indent=1).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        (workspace.folder / "index.json").write_bytes(text.encode(encoding))
        assert workspace.stats("--index", "index.json") == clean


def rename(workspace, name, names):
    def edit(info):
        for feature in ("observation.state", "action"):
            info["features"][feature]["names"] = names

    edit_json(workspace.source / name / "meta/info.json", edit)


def test_dimensions_are_matched_by_name(workspace):
    rename(workspace, "ann/old", list("abcdefghi"))
    rename(workspace, "bo/new", list("Iabcdefgh"))
    turned = [
        replace(one, state=np.roll(one.state, -1, 1), action=np.roll(one.action, -1, 1))
        for one in POOLED[2:]
    ]
    expected = [replace(one, number=n, task=0) for n, one in enumerate(POOLED[:2] + turned)]
    published = workspace.build(index="index.json", prompts="go")
    published.assert_holds(expected, tasks=["go"])
    assert published.manifest["action_names"] == list("abcdefghi")
    assert_stats(workspace.stats("--index", "index.json")["action"], joined(expected, "action"))

    rename(workspace, "bo/new", list("rstuvwxyz"))
    message = workspace.refusal(index="index.json")
    assert "in ann/old, but r, s" in message and "pool_by: position" in message
    stats = workspace.stats("--index", "index.json", "--pool-by", "position")
    assert_stats(stats["action"], joined(POOLED, "action"))


def write_pool(workspace, *cameras):
    for at, own in enumerate(cameras):
        write_v2(workspace.source / f"set{at}", [take(0, 10, 9, 9)], own.split())
    write_index(workspace, [(f"set{at}", 0) for at in range(len(cameras))])


@pytest.mark.parametrize(
    ("cameras", "pool_by", "expected"),
    [
        (["top side", "side top"], "name", ["top side", "top side"]),
        (["side", "top side"], "name", ["- side", "top side"]),
        (["side wrist", "top wrist side"], "name", ["- wrist side", "top wrist side"]),
        (["top", "side", "top side"], "name", ["top -", "- side", "top side"]),
        (["top side", "side top"], "position", ["top side", "side top"]),
    ],
)
def test_cameras_of_one_name_share_a_slot(workspace, cameras, pool_by, expected):
    write_pool(workspace, *cameras)
    shown = {}
    for sample in workspace.build(index="index.json", pool_by=pool_by).samples():
        images = (sample[name] for name in sorted(sample) if name.endswith(".jpg"))
        shown[sample["episode"]] = " ".join(
            read_picture(decode(i))[1] if i else "-" for i in images
        )
    assert shown == dict(enumerate(expected))


def test_slots_with_the_same_cameras_survive_a_transform(workspace):
    write_pool(workspace, "top wrist side", "side wrist top")
    cut = [{"shift_action": {"steps": -2}}]
    published = workspace.build(index="index.json", pool_by="position", transforms=cut)
    uncut = workspace.build("uncut", index="index.json", pool_by="position")

    def images(built, first):
        return {
            (sample["episode"], sample["frame"] - first, camera): sample[f"cam{camera}.jpg"]
            for sample in built.samples()
            for camera in range(3)
            if sample["frame"] >= first
        }

    assert images(published, 0) == images(uncut, 2)


def test_a_cameras_setting_never_reaches_another_in_its_slot(workspace):
    write_pool(workspace, "top", "side")
    swapped = {"swap_red_blue": True}
    message = workspace.refusal(index="index.json", image={"cameras": {"side": swapped}})
    assert "observation.images.top in the same slot" in message
    published = workspace.build(
        index="index.json", image={"cameras": {"side": swapped, "top": swapped}}
    )
    # With red and blue swapped, the top camera has the wrist's colour.
    assert {read_picture(decode(s["cam0.jpg"]))[1] for s in published.samples()} == {
        "wrist",
        "side",
    }


def test_a_lone_wrist_camera_keeps_the_second_slot(workspace):
    write_v2(workspace.source / "cy/lone", [take(0, 10, 9, 9)], ["wrist"])
    write_index(workspace, [("ann/old", 0), ("cy/lone", 0)])
    samples = workspace.build(index="index.json").samples()
    assert {(s["episode"], bool(s["cam0.jpg"]), bool(s["cam1.jpg"])) for s in samples} == {
        (0, True, True),
        (1, False, True),
    }
