"""Each file against its trainer's own formula, worked out with NumPy."""

import hashlib
import json

import numpy as np
import pytest

from robodata_pipeline_tests.support.lerobot import (
    edit_json,
    table_of,
    table_path,
    vectors,
    write_table,
    write_v2,
)
from robodata_pipeline_tests.support.published import assert_stats, chunk_of, deltas, joined
from robodata_pipeline_tests.support.takes import take

TAKES = [take(number, 40 + 30 * number, 3, 3) for number in range(4)]
STATES, ACTIONS = joined(TAKES, "state"), joined(TAKES, "action")
FOUR = ["mean", "std", "q01", "q99"]
SIX = [*FOUR, "min", "max"]


@pytest.fixture(autouse=True)
def source(workspace):
    write_v2(workspace.source, TAKES, [])


def assert_exactly(found, values, names):
    assert sorted(found) == sorted(names)
    assert_stats(found, values, names)


def chunks(chunk):
    return np.array(
        [chunk_of(t.action, f, chunk) for t in TAKES for f in range(len(t))], np.float64
    )


def test_openpi_covers_whole_padded_chunks_after_its_transform(workspace):
    stats = workspace.stats("--format", "openpi", "--chunk", 50)["norm_stats"]
    assert list(stats) == ["state", "actions"]
    assert_exactly(stats["state"], STATES, FOUR)
    assert_exactly(stats["actions"], chunks(50).reshape(-1, 3), FOUR)

    stats = workspace.stats(
        "--format", "openpi", "--action-form", "relative", "--dimensions", "0,1"
    )
    relative = chunks(50) - (STATES * [1, 1, 0])[:, None]
    assert_exactly(stats["norm_stats"]["actions"], relative.reshape(-1, 3), FOUR)


def test_lerobot_and_groot_are_by_source_key_and_keep_other_features(workspace):
    for one in TAKES:
        write_table(
            table_path(workspace.source, one.number), table_of(one, grip=vectors(one.action[:, :1]))
        )
    edit_json(
        workspace.source / "meta/info.json",
        lambda info: info["features"].update(grip={"dtype": "float32"}),
    )
    camera = {"mean": [[[0.5]], [[0.4]], [[0.3]]]}
    (workspace.source / "meta/stats.json").write_text(
        json.dumps({"camera": camera, "action": {}, "__fingerprints__": {"action": "sha256:0"}})
    )

    stats = workspace.stats("--format", "lerobot", "--state", "grip,observation.state")
    assert stats.pop("camera") == camera
    assert [feature.pop("count") for feature in stats.values()] == [[len(STATES)]] * 3
    for key, values in (
        ("grip", ACTIONS[:, :1]),
        ("observation.state", STATES),
        ("action", ACTIONS),
    ):
        assert_exactly(stats[key], values, [*SIX, "q10", "q50", "q90"])
    assert_exactly(workspace.stats("--format", "groot")["action"], ACTIONS, SIX)


def test_groot_finds_nothing_to_recompute_or_to_drop(workspace):
    for one in TAKES:
        pairs = [[row[:2].tolist(), row[1:].tolist()] for row in one.state]
        extra = {"force": vectors(one.state[:, :2] ** 2), "pairs": pairs}
        extra["reward"] = np.full(len(one), np.nan)
        write_table(table_path(workspace.source, one.number), table_of(one, **extra))
    shapes = {"force": [2], "timestamp": [1], "pairs": [2, 2], "reward": [1], "absent": [1]}
    declared = {key: {"dtype": "float32", "shape": shape} for key, shape in shapes.items()}
    declared["task_index"] = {"dtype": "int64", "shape": [1]}
    edit_json(workspace.source / "meta/info.json", lambda info: info["features"].update(declared))
    stale = {"timestamp": {name: [7] for name in SIX}, "task_index": {"mean": [1]}}
    (workspace.source / "meta/stats.json").write_text(json.dumps(stale))

    stats = workspace.stats("--format", "groot")
    assert workspace.build(stats_formats="groot").json("stats-groot.json") == stats
    fingerprints = stats.pop("__fingerprints__")
    assert workspace.stats("--format", "groot", "--no-fingerprints") == stats
    expected = {
        "observation.state": ("[3]", STATES),
        "action": ("[3]", ACTIONS),
        "force": ("[2]", np.float32(STATES[:, :2]) ** 2),
        "timestamp": ("[1]", np.float32([[f / 10] for t in TAKES for f in range(len(t))])),
        "pairs": ("[2,2]", np.r_[STATES[:, :2], STATES[:, 1:]]),
    }
    assert stats.keys() == fingerprints.keys() == expected.keys()
    for key, (shape, values) in expected.items():
        assert_exactly(stats[key], values, SIX)
        described = f'{{"dtype":"float32","feature":"{key}","shape":{shape}}}'
        assert fingerprints[key] == f"sha256:{hashlib.sha256(described.encode()).hexdigest()}"


def test_groots_relative_file_covers_complete_chunks(workspace):
    assert "modality.json" in workspace.robodata(
        "stats", "source", "--format", "groot_relative", status=1
    )
    modality = {
        "state": {"arm": {"start": 1, "end": 3}},
        "action": {"arm": {"start": 0, "end": 2}, "base": {"start": 2, "end": 3}},
    }
    (workspace.source / "meta/modality.json").write_text(json.dumps(modality))
    stats = workspace.stats("--format", "groot_relative", "--chunk", 45)
    whole = [
        t.action[f : f + 45, :2].astype(float) - t.state[f, 1:]
        for t in TAKES
        for f in range(len(t) - 44)
    ]
    assert list(stats) == ["arm"] and np.shape(stats["arm"]["mean"]) == (45, 2)
    assert_exactly(stats["arm"], np.array(whole), SIX)


@pytest.mark.parametrize(("format", "letter"), [("openvla", "q"), ("octo", "p")])
def test_openvla_and_octo(workspace, format, letter):
    stats = workspace.stats("--format", format, "--layout", "flat")
    nested = workspace.stats("--format", format, "--layout", "nested", "--name", "cube")
    assert nested == {"cube": stats}
    usual = workspace.stats("--format", format, "--name", "cube")
    assert usual == (nested if format == "openvla" else stats)
    assert stats["action"].pop("mask") == [True] * 3
    assert (stats.pop("num_transitions"), stats.pop("num_trajectories")) == (len(STATES), 4)
    assert list(stats) == ["action", "proprio"]
    for found, values in zip(stats.values(), (ACTIONS, STATES), strict=True):
        found["q01"], found["q99"] = found.pop(f"{letter}01"), found.pop(f"{letter}99")
        assert_exactly(found, values, SIX)


@pytest.mark.parametrize(
    ("format", "width", "hint", "raw"),
    [
        ("openvla", 7, {}, [6]),
        ("openvla", 14, {}, []),
        ("octo", 14, {}, [6, 13]),
        ("octo", 7, {"switch": (0, 1)}, [2]),
        ("openvla", 5, {"switch": (-1, 1)}, [2]),
        ("openvla", 5, {"switch": (-1, 0, 1)}, []),
        ("openvla", 7, {"name": "Left_Gripper", "switch": (0, 1)}, [1]),
        ("octo", 7, {"group": "gripper"}, [3, 4]),
        ("octo", 7, {"name": "gripper", "grippers": [0, "a5"]}, [0, 5]),
        ("openvla", 7, {"grippers": []}, []),
    ],
    ids=str,
)
def test_the_mask_leaves_the_gripper_raw(workspace, format, width, hint, raw):
    one = take(0, 30, 3, width)
    one.action = np.tanh(one.action / 9)
    if "switch" in hint:
        one.action[:, 2] = np.resize(hint["switch"], 30)
    source = write_v2(workspace.folder / "robot", [one], [])
    names = ["a0", hint.get("name", "a1"), *(f"a{index}" for index in range(2, width))]
    edit_json(source / "meta/info.json", lambda i: i["features"]["action"].update(names=names))
    groups = {"action": {hint.get("group", "wrist"): {"start": 3, "end": 5}}}
    (source / "meta/modality.json").write_text(json.dumps(groups))

    given = hint.get("grippers")
    options = [] if given is None else ["--grippers", ",".join(map(str, given))]
    stats = workspace.stats("--format", format, "--layout", "flat", *options, path=source)
    assert stats["action"]["mask"] == [index not in raw for index in range(width)]
    settings = {format: {"layout": "flat", "grippers": given}}
    published = workspace.build(path=source, stats_formats=settings)
    assert published.json(f"stats-{format}.json") == stats
    is_guess = hint.keys() <= {"switch"}
    assert is_guess == any("no name tells" in line for line in published.manifest["warnings"])


def test_a_raw_gripper_that_a_trainer_would_clip_is_reported(workspace):
    names = ["x", "y", "gripper"]
    edit_json(
        workspace.source / "meta/info.json", lambda i: i["features"]["action"].update(names=names)
    )
    (warning,) = workspace.build(stats_formats="openvla").manifest["warnings"]
    assert "dimension 2 raw, though it goes beyond -1 to 1" in warning
    assert "numbered 0 to 2" in workspace.refusal(stats_formats={"octo": {"grippers": 3}})


def test_genie_filters_whole_rows(workspace):
    unfiltered = workspace.stats("--format", "genie", "--unfiltered")
    stats = workspace.stats("--format", "genie", "--name", "arm", "--space", "eef")
    assert list(stats) == ["arm_eef", "arm_delta_eef", "arm_state_eef"]
    for infix, values in (("", ACTIONS), ("_delta", deltas(TAKES)), ("_state", STATES)):
        low, high = np.percentile(values, [1, 99], axis=0)
        inside = ((values >= low) & (values <= high)).all(axis=1)
        assert_stats(stats[f"arm{infix}_eef"], values[inside], ["mean", "std"])
        assert_stats(stats[f"arm{infix}_eef"], values, ["q01", "q99"])
        assert f"{inside.mean():.1%} of" in workspace.printed
        assert_exactly(unfiltered[f"source{infix}_joint"], values, FOUR)


def test_genie_says_when_no_row_is_left(workspace):
    wide = write_v2(workspace.folder / "wide", [take(0, 5, 60, 60)], [])
    message = workspace.robodata("stats", wide, "--format", "genie", status=1)
    assert "0.0% of action" in message and "--unfiltered" in message


def test_a_version_holds_the_files_that_it_is_asked_for(workspace):
    published = workspace.build(stats_formats=["openpi", "genie"], chunk=7)
    assert published.json("stats-openpi.json") == workspace.stats(
        "--format", "openpi", "--chunk", 7
    )
    assert published.json("stats-genie.json") == workspace.stats(
        "--format", "genie", "--name", "arm"
    )
    assert "Genie's filter keeps" in published.manifest["warnings"][0]
    published = workspace.build(stats_formats={"openpi": None, "genie": {"space": "eef"}}, chunk=8)
    assert published.json("stats-openpi.json") == workspace.stats(
        "--format", "openpi", "--chunk", 8
    )
    assert "arm_eef" in published.json("stats-genie.json")
    assert "'openpi'" in workspace.refusal(stats_formats=["open_pi"])
