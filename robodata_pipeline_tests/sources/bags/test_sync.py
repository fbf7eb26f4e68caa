"""Which message each step takes. Every value here tells the time at which it was sent."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from robodata_pipeline_tests.support import bags
from robodata_pipeline_tests.support.bags import command, compressed, joints, still_arm
from robodata_pipeline_tests.support.media import decode, encode
from robodata_pipeline_tests.support.takes import picture, read_picture


@pytest.fixture
def record(workspace):
    def write(*topics):
        messages = [one for topic in topics for one in topic]
        bags.write_mcap(workspace.source / "run.mcap", messages)

    return write


def camera(times, name="top", delay=1):
    frames = (
        compressed(time, encode(picture(mark, name)), f"/{name}/compressed")
        for mark, time in enumerate(times)
    )
    return [replace(frame, delay=delay) for frame in frames]


def commands(times):
    return [command(time, [time]) for time in times]


def marks(built, slot=0):
    return [read_picture(decode(jpeg))[0] for jpeg in built.members(f"cam{slot}.jpg")]


moments = st.lists(st.integers(0, 900), min_size=3, max_size=20, unique=True).map(sorted)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(moments, moments, st.sampled_from([7, 20, 50]), st.sampled_from(["header", "log"]))
def test_each_step_takes_the_latest_message(record, build, states, actions, fps, clock):
    record([joints(time, [time, 0, 0]) for time in states], commands(actions))
    built = build(fps=fps, sync={"clock": clock, "max_age": 1})
    start, end = max(states[0], actions[0]), max(states[-1], actions[-1])
    steps = [start + 1000 * k / fps for k in range(100) if start + 1000 * k / fps <= end]
    ages = {}
    for topic, times, found in (
        ("/joint_states", states, built.state),
        ("/arm/command", actions, built.action),
    ):
        latest = [max(time for time in times if time <= step) for step in steps]
        assert found[:, 0].tolist() == latest
        ages[topic] = max(np.subtract(steps, latest)) / 1000
    assert built.manifest["largest_ages"] == pytest.approx(ages, abs=1e-6)


def test_the_slowest_chosen_camera_sets_the_rate_and_the_last_to_begin_the_start(record, build):
    record(still_arm(101, 10), camera(range(0, 1001, 50)), camera(range(300, 1001, 100), "wrist"))
    built = build()
    assert built.manifest["fps"] == 10
    assert built.state[:, 0].tolist() == [*range(300, 1000, 100)]
    assert built.action[:, 0].tolist() == [*range(400, 1001, 100)]
    assert (marks(built), marks(built, 1)) == ([*range(6, 20, 2)], [*range(7)])
    assert marks(build(cameras=["top"])) == [*range(20)]
    assert build(cameras=[]).state[:, 0].tolist() == [*range(0, 1000, 10)]
    built = build(fps=20)
    assert marks(built, 1) == [step // 2 for step in range(14)]
    assert not any("fps" in warning for warning in built.manifest["warnings"])


def test_the_statistics_command_takes_the_steps_of_the_build(workspace, record, build):
    record(still_arm(101, 10), camera(range(300, 1001, 100)))
    assert workspace.stats()["observation.state"]["mean"][0] == build().state[:, 0].mean() == 600


@pytest.mark.parametrize("jitter", [0, 2])
def test_a_camera_at_the_rate_of_the_steps_shows_each_frame_once(record, build, jitter):
    times = 20 + np.arange(90) * 1000 / 30 + np.random.default_rng(1).uniform(-1, 1, 90) * jitter
    record(still_arm(303, 10), camera(times.tolist()))
    built = build()
    assert built.manifest["fps"] == 30
    assert marks(built) == [*range(len(built.samples))]
    assert len(built.samples) >= 89


def test_the_two_clocks_pair_a_late_camera_differently(record, build):
    record(still_arm(100, 10), camera(range(0, 900, 100), delay=71))
    assert build().state[:3, 0].tolist() == [0, 100, 200]
    assert build(sync={"clock": "log"}).state[:3, 0].tolist() == [70, 170, 270]


def test_commands_follow_a_simulator_that_slows_down(record, build):
    def in_real_time(message):
        return replace(message, delay=message.time**2 / 200)

    unstamped = [
        replace(joints(t, [t] * 3, topic="/cmd"), stamped=False) for t in range(-30, 2000, 50)
    ]
    record(map(in_real_time, [*still_arm(40, 50), *unstamped]))
    built = build()
    assert built.manifest["fps"] == 20
    assert (built.state - built.action)[:, 0].tolist() == [30] * 40


def test_messages_that_overtook_each_other(record, build):
    arm = still_arm(10)
    arm[4] = replace(arm[4], delay=250)
    record(arm)
    assert build().state[:, 0].tolist() == [*range(0, 900, 100)]


def test_a_value_that_is_too_old(workspace, record, build):
    record(still_arm(50), commands([*range(0, 2000, 50), *range(2600, 4901, 50)]))
    refusal = workspace.refusal()
    assert "/arm/command has no message from 1.950 s to 2.600 s" in refusal
    assert "`sync: {max_age: {/arm/command: 0.7}}`" in refusal
    assert "/arm/command" in workspace.refusal(sync={"max_age": {"joint_states": 9}})
    for max_age in (0.55, {"command": 0.55}):
        built = build(sync={"max_age": max_age})
        assert built.action[19:27, 0].tolist() == [1900, *[1950] * 6, 2600]
        assert built.manifest["largest_ages"] == {"/joint_states": 0, "/arm/command": 0.55}
    assert "may be 0.54 s old" in workspace.refusal(sync={"max_age": 0.54})


def test_a_camera_that_stops(workspace, record, build):
    record(still_arm(50), camera(range(0, 3000, 100)))
    refusal = workspace.refusal()
    assert "/top/compressed has no message from 2.900 s to the end at 4.900 s" in refusal
    assert "trim_end" in refusal
    built = build(sync={"trim_end": True})
    assert marks(built) == [*range(29)]
    assert built.manifest["trimmed_steps"] == 21


def arm_that_moves_from(start):
    """Five seconds at 50 Hz, with the tremor of a real arm."""
    tremor = np.random.default_rng(0).normal(0, 1e-4, (250, 3))
    moves = ([max(20 * step - start, 0) / 1000, 0, 1] for step in range(250))
    return [joints(20 * step, tremor[step] + values) for step, values in enumerate(moves)]


LATE = {
    "/arm/command": lambda times: commands(times),
    "/wrist/compressed": lambda times: camera(times, "wrist"),
    "/joint_states (finger)": lambda times: [joints(time, [1], ["finger"]) for time in times],
}


@pytest.mark.parametrize("late", LATE)
@pytest.mark.parametrize(
    ("begins", "moves", "stops"), [(900, 0, False), (3000, 3000, False), (3000, 2000, True)]
)
def test_a_late_topic_cuts_the_start(workspace, record, build, late, begins, moves, stops):
    record(arm_that_moves_from(moves), LATE[late](range(begins, 5000, 100)))
    options = {"fps": 10, "action": None if late == "/arm/command" else "next_state"}
    if "finger" in late:
        options["state"] = [f"/joint_states.position.{name}" for name in (*bags.JOINTS, "finger")]
    if stops:
        refusal = workspace.refusal(**options)
        assert "begins at 3.0 s, which cuts off 30 steps" in refusal and "trim_start" in refusal
        assert late.split()[0] in refusal
        options["sync"] = {"trim_start": True}
    built = build(**options)
    (episode,) = workspace.published().episodes()
    assert episode["trimmed_start"] == begins // 100
    assert episode["trimmed"] == built.manifest["trimmed_steps"] == 50 - len(built.samples)


def test_the_summary_counts_the_cut(workspace, record):
    record(still_arm(20), commands(range(500, 2000, 100)))
    workspace.configure()
    printed = workspace.robodata("build")
    assert "5 steps trimmed" in printed and "5 trimmed before all topics had begun" in printed


@pytest.mark.parametrize(("moves", "stops"), [(0, True), (4000, False)])
def test_a_state_that_begins_late(workspace, record, build, moves, stops):
    record(arm_that_moves_from(moves)[150:], camera(range(0, 5000, 100)))
    if stops:
        assert "/joint_states begins at 3.0 s" in workspace.refusal()
    else:
        assert build().manifest["trimmed_steps"] == 31


def test_a_clock_that_is_reset(workspace, record, build):
    record(still_arm(40), [replace(one, delay=4001) for one in still_arm(40)])
    assert "the stamps of /joint_states jump back by 3.900 s" in workspace.refusal(fps=10)
    assert len(build(sync={"clock": "log"}).samples) == 79


def test_a_camera_with_a_clock_of_its_own(workspace, record, build):
    record(still_arm(20), camera(range(361_000, 363_000, 100), delay=1 - 361_000))
    assert "different clocks, 361.000 s apart" in workspace.refusal()
    assert marks(build(sync={"clock": "log"})) == [*range(19)]


def test_a_wild_stamp_is_refused_before_any_steps_are_made(workspace, record):
    record(still_arm(40), [replace(joints(1e12, [0, 0, 0]), delay=4000 - 1e12)])
    assert "the limit is 10,000,000" in workspace.refusal()


@pytest.mark.parametrize(
    ("sync", "words"),
    [
        ({"max_age": -1}, "seconds above 0"),
        ({"clock": "wall"}, "'header' or 'log'"),
        ({"max_age": {"/joint_stats": 1}}, "Did you mean '/joint_states'"),
    ],
)
def test_mistakes_in_the_settings(workspace, record, sync, words):
    record(still_arm(10))
    workspace.configure(sync=sync)
    assert words in workspace.robodata("build", status=1)
