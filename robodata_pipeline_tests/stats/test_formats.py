"""Each file against its trainer's own formula, worked out with NumPy."""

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
    (workspace.source / "meta/stats.json").write_text(json.dumps({"camera": camera, "action": {}}))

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
    stats = workspace.stats("--format", format, "--name", "cube")["cube"]
    assert (stats.pop("num_transitions"), stats.pop("num_trajectories")) == (len(STATES), 4)
    assert list(stats) == ["action", "proprio"]
    for found, values in zip(stats.values(), (ACTIONS, STATES), strict=True):
        found["q01"], found["q99"] = found.pop(f"{letter}01"), found.pop(f"{letter}99")
        assert_exactly(found, values, SIX)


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
