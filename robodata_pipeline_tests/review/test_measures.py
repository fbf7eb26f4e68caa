import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from robodata_pipeline.review.measures import profiles
from robodata_pipeline.review.measures.duplicates import near_duplicates
from robodata_pipeline_tests.support.demos import (
    LAG,
    delayed,
    demo,
    demos,
    noisy_copy,
    shaken,
    taken,
)
from robodata_pipeline_tests.support.lerobot import (
    FPS,
    table_of,
    table_path,
    write_table,
    write_v2,
)
from robodata_pipeline_tests.support.takes import take
from robodata_pipeline_tests.support.workspace import flip_byte, truncate


def listed(workspace, recorded=None, **settings):
    if recorded:
        shutil.rmtree(workspace.source, ignore_errors=True)
        write_v2(workspace.source, recorded, [])
    workspace.configure(**settings)
    return json.loads(workspace.robodata("episodes", "arm", "--json"))


def kinds(rows):
    return {row["episode"]: {f["kind"] for f in row["flags"]} for row in rows if row["flags"]}


def flag(row, kind):
    (found,) = (one for one in row["flags"] if one["kind"] == kind)
    return found


def place(row, kind):
    return [flag(row, kind)[key] for key in ("feature", "dimension", "start", "stop")]


def with_faults(scale=1, seed=0):
    recorded = demos(30, seed=seed)
    recorded[1].action[40, 3] = 500
    recorded[3].state[30:70, 1] = recorded[3].state[30, 1]
    recorded[5].state = delayed(recorded[5].state, 6)
    recorded[7].action[:, 2] = shaken(recorded[7].action[:, 2], 0.03)
    recorded[9] = taken(recorded[9], slice(35))
    recorded[11] = noisy_copy(recorded[20], 11, 2e-4)
    recorded[13] = demo(13, wait=45, seed=seed)
    recorded[15] = taken(recorded[15], np.r_[0:50, [50] * 45, 50:95])
    recorded[15].state = shaken(recorded[15].state, 1e-4)
    recorded[17] = demo(17, 300, seed=seed)
    for one in recorded:
        one.state, one.action = one.state * np.float32(scale), one.action * np.float32(scale)
    return recorded


@pytest.mark.parametrize(("scale", "seed"), [(1, 0), (57.3, 1), (0.001, 2)])
def test_planted_faults_are_flagged_in_any_unit_and_nothing_else_is(workspace, scale, seed):
    rows = listed(workspace, recorded := with_faults(scale, seed))
    found = kinds(rows)
    planted = {1: "jump", 3: "stuck", 5: "lag", 7: "jerk", 9: "short", 13: "idle_start"}
    planted |= {11: "duplicate", 20: "duplicate", 15: "pause", 17: "long"}
    assert found.keys() == planted.keys()
    assert all(kind in found[number] for number, kind in planted.items())

    assert [row["length"] for row in rows] == [*map(len, recorded)]
    assert place(rows[1], "jump") == ["action", 3, 39, 41]
    assert "action dimension 3 (a3) jumps by" in flag(rows[1], "jump")["message"]
    assert place(rows[3], "stuck") == ["state", 1, 30, 70] and rows[3]["stuck"] == 40
    assert {row["lag"] for row in rows[18:]} == {LAG} and rows[5]["lag"] == LAG + 6
    assert place(rows[7], "jerk") == ["action", 2, None, None]
    assert (rows[11]["duplicate_of"], rows[20]["duplicate_of"]) == (20, 11)
    assert rows[13]["idle_start"] == pytest.approx(45, abs=3)
    assert rows[15]["pauses"] == pytest.approx(45, abs=3)
    assert flag(rows[15], "pause")["start"] == pytest.approx(50, abs=2)


def test_the_terminal_lists_every_flag_worst_first_and_nothing_is_dropped(workspace):
    rows = listed(workspace, recorded := with_faults())
    shown = workspace.robodata("episodes", "arm")
    assert all(one["message"] in shown for row in rows for one in row["flags"])
    assert "10 of 30 episodes are flagged" in shown and "lag of the state is 2 steps" in shown
    worst = json.loads(workspace.robodata("episodes", "arm", "--json", "--flagged"))
    assert worst == sorted((row for row in rows if row["flags"]), key=lambda row: -row["score"])
    assert worst[0]["episode"] == 1

    built = workspace.robodata("build")
    assert "10 of 30 episodes are flagged" in built and "`robodata episodes arm" in built
    assert workspace.published().manifest["samples"] == sum(map(len, recorded))


def test_measures_are_of_the_packed_episode_and_flags_give_source_steps(workspace):
    (workspace.folder / "edits.yaml").write_text(
        "episodes: {1: {keep: [10, 90]}, 3: {keep: [70, 111]}, 5: {drop: true}}"
    )
    select = {"select": {"action": [3, 0]}}
    rows = listed(workspace, with_faults(), edits="edits.yaml", transforms=[select])
    assert rows[1]["length"] == 80
    assert place(rows[1], "jump") == ["action", 0, 39, 41]
    assert kinds(rows)[3] == {"short"} and 7 not in kinds(rows)
    assert [rows[5][key] for key in ("status", "reason", "length", "flags")] == [
        "dropped",
        "an edit drops it",
        100,
        [],
    ]


def test_trimming_and_skipping_clear_the_flags_for_waits(workspace):
    rows = listed(workspace, with_faults(), transforms=[{"trim_idle": {}}, {"skip_pauses": {}}])
    assert not {13, 15} & kinds(rows).keys()
    assert rows[13]["idle_start"] < 10 and rows[15]["pauses"] > 40


def test_every_episode_has_a_row_even_if_none_is_left(workspace):
    write_v2(workspace.source, demos(4), [])
    truncate(table_path(workspace.source, 1))
    rows = listed(workspace, episodes={"exclude": [2]})
    assert [row["status"] for row in rows] == ["train", "bad", "excluded", "train"]
    assert "truncated" in rows[1]["reason"] and rows[1]["lag"] is None

    (workspace.folder / "edits.yaml").write_text("episodes: {0: {drop: true}, 3: {drop: true}}")
    rows = listed(workspace, episodes={"exclude": [2]}, edits="edits.yaml")
    assert [row["status"] for row in rows] == ["dropped", "bad", "excluded", "dropped"]
    shown = workspace.robodata("episodes", "arm")
    assert "no episode is left" in shown and rows[1]["reason"] in shown


def test_a_wild_value_is_flagged_even_if_every_episode_has_one(workspace):
    for count in (1, 6):
        recorded = demos(count)
        for one in recorded:
            one.state[20 + one.number, 0] = 500
        assert kinds(listed(workspace, recorded)) == {n: {"jump"} for n in range(count)}


def test_what_is_rare_but_right_is_not_flagged(workspace):
    quick_task = [replace(demo(number, 30), task=1) for number in range(24, 34)]
    recorded = demos(24) + quick_task
    recorded[0].state[:, 5] = recorded[0].state[:, 5].round()
    for one in recorded[1:]:  # only one episode uses the gripper and joint 4
        one.action[:, 4:], one.state[:, 4:] = 0, 0
    assert kinds(listed(workspace, recorded)) == {}


def test_episodes_too_short_for_a_jerk_do_not_set_the_usual_one(workspace):
    rows = listed(workspace, [take(0, 9), take(1, 12)])
    assert kinds(rows) == {} and 0 == rows[0]["jerk"] < rows[1]["jerk"] <= 1


def test_lag_with_velocity_commands_and_with_unrelated_ones(workspace):
    recorded = demos(3)
    for one in recorded[:2]:
        speed = np.diff(one.action, axis=0, append=one.action[-1:])
        one.state, one.action = delayed(one.action, 3 * one.number), speed
    recorded[2] = take(2, 100, 6, 6)
    assert [row["lag"] for row in listed(workspace, recorded)] == [1, 4, None]


def test_lost_steps_are_told_from_a_wobbling_clock(workspace):
    write_v2(workspace.source, recorded := demos(8), [])
    for one in recorded:
        ticks = np.arange(len(one)) + np.random.default_rng(one.number).uniform(0, 0.2, len(one))
        ticks[10] += 0.75  # stamped late
        ticks[41:] += 3 * (one.number == 6)
        table = table_of(one, timestamp=ticks / FPS)
        write_table(table_path(workspace.source, one.number), table)
    rows = listed(workspace)
    assert kinds(rows) == {6: {"time_gap"}} and place(rows[6], "time_gap")[2:] == [40, 42]
    assert [row["missing_steps"] for row in rows] == [0] * 6 + [3, 0]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_tiny_constant_and_huge_episodes_are_measured(workspace):
    recorded = [take(number, number + 1) for number in range(20)]
    recorded[17].state[:], recorded[17].action[:] = 0, 0
    recorded[18].state[::2], recorded[18].state[1::2] = 3e38, -3e38
    rows = listed(workspace, recorded)
    assert "still" in kinds(rows)[17] and "jerk" in kinds(rows)[18]
    json.dumps(rows, allow_nan=False)


def test_only_changed_episodes_are_measured_again(workspace, monkeypatch):
    measured, measure = [], profiles.measure_motion

    def counting(episode, idle):
        measured.append(episode.number)
        return measure(episode, idle)

    monkeypatch.setattr(profiles, "measure_motion", counting)
    recorded = with_faults()
    before = listed(workspace, recorded[:-1])
    measured.clear()
    assert listed(workspace) == before and not measured

    recorded[1] = demos(2)[1]
    after = listed(workspace, recorded)
    assert measured == [1, 29] and 1 not in kinds(after)
    for file in workspace.folder.glob(".robodata/cache/datasets/*/arm/*"):
        if file.name in ("rows", "profiles"):
            flip_byte(file, 50)
    assert listed(workspace) == after and len(measured) == 2 + 30


def test_whether_two_are_duplicates_does_not_depend_on_the_others(workspace):
    first, far = demo(0), [demo(number) for number in range(3, 9)]
    for other in far:
        other.state, other.action = other.state * 100, other.action * 100
    detour = noisy_copy(first, 1, 0)
    detour.state[30:60, 1] += 0.5
    for others in ([], far[:2], far):
        rows = listed(workspace, [first, detour, noisy_copy(first, 2, 1e-3), *others])
        assert [row["duplicate_of"] for row in rows] == [2, None, 0] + [None] * len(others)
    rows = listed(workspace, [first, noisy_copy(first, 1, 1e-3)])
    assert [row["duplicate_of"] for row in rows] == [1, 0]


def test_near_duplicates_are_found_among_thousands():
    random = np.random.default_rng(0)
    sketches = random.normal(size=(4000, 6, 4)).astype(np.float32)
    sketches[:100] = sketches[-100:] + random.normal(0, 0.01, (100, 6, 4))
    pairs = {at: 3900 + at for at in range(100)}
    found = near_duplicates(sketches.__getitem__, np.ones(4), np.full(4000, 50))
    assert found == pairs | {copy: at for at, copy in pairs.items()}
