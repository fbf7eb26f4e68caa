"""Lost steps are counted and flagged in every format that has a clock."""

import json
import pickle

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robodata_pipeline.core.gaps import losses, usual_interval
from robodata_pipeline_tests.support import bags, hdf5, lerobot, replay_buffer, rlds
from robodata_pipeline_tests.support.bags import command, compressed, still_arm
from robodata_pipeline_tests.support.media import encode
from robodata_pipeline_tests.support.takes import picture, take

LENGTH = 30
EVEN = np.arange(LENGTH)
WITH_GAP = EVEN + 3 * (EVEN > 20)


def as_lerobot(workspace, recorded, ticks):
    lerobot.write_v2(workspace.source, recorded, [])
    for episode, own in zip(recorded, ticks, strict=True):
        table = lerobot.table_of(episode, timestamp=own / lerobot.FPS)
        lerobot.write_table(lerobot.table_path(workspace.source, episode.number), table)


def as_tables(workspace, recorded, ticks):
    as_lerobot(workspace, recorded, ticks)
    return {"path": workspace.source / "data"}


def as_hdf5(workspace, recorded, ticks):
    for episode, own in zip(recorded, ticks, strict=True):
        with hdf5.create(workspace.source / f"run_{episode.number}.h5") as file:
            file["state"], file["action"] = episode.state, episode.action
            file["obs/timestamp_ns"] = (1_750_000_000 * 10**9 + own * 10**8).astype(np.uint64)


def as_roboset(workspace, recorded, ticks):
    hdf5.write_roboset(workspace.source / "set.h5", recorded)
    with h5py.File(workspace.source / "set.h5", "a") as file:
        for episode, own in zip(recorded, ticks, strict=True):
            with_filler = np.r_[own, own[-1] + 1, own[-1] + 2]
            file[f"Trial{episode.number}/data/time"] = np.float16(with_filler / 5)


def as_droid(workspace, recorded, ticks, skip=()):
    for episode, own in zip(recorded, ticks, strict=True):
        hdf5.write_droid(folder := workspace.source / f"demo{episode.number}", episode, skip)
        with h5py.File(folder / "trajectory.h5", "a") as file:
            file["observation/timestamp/control/step_start"] = 1_699_403_375_928 + own * 70


def as_zarr(workspace, recorded, ticks):
    arrays = replay_buffer.joined_arrays(recorded, ())
    arrays["timestamp"] = 1.7e9 + np.concatenate(ticks) / 10
    replay_buffer.write_arrays(workspace.source, replay_buffer.ends_of(recorded), arrays)


def as_rlds(workspace, recorded, ticks):
    for episode in recorded:
        episode.action[:, -1] = 1
    rlds.write_rlds(
        workspace.source,
        {"train": [recorded]},
        lambda episode: {"steps/observation/timestamp": (100 * ticks[episode.number]).tolist()},
        {"timestamp": rlds.leaf("tensor", "int64")},
    )
    return {"action": ["action/move"]}


def as_pickles(workspace, recorded, ticks):
    workspace.source.mkdir()
    for episode, own in zip(recorded, ticks, strict=True):
        given = {"state": episode.state, "action": episode.action, "timestamps": own / 10}
        (workspace.source / f"run_{episode.number}.pkl").write_bytes(pickle.dumps(given))
    reader = "import pickle\ndef read(path):\n    return pickle.loads(path.read_bytes())"
    (workspace.folder / "reader.py").write_text(reader)
    return {"format": "reader.py:read"}


def listed(workspace, write, ticks, **options):
    recorded = [take(number, len(own), 8, 8) for number, own in enumerate(ticks)]
    return gaps(workspace, cameras=[], **write(workspace, recorded, ticks, **options) or {})


def gaps(workspace, **settings):
    """Each episode's missing steps, and the first and last steps of its flags."""
    workspace.configure(**settings)
    rows = json.loads(workspace.robodata("episodes", "arm", "--json"))
    return [
        (
            row["missing_steps"],
            [(flag["start"], flag["stop"]) for flag in row["flags"] if flag["kind"] == "time_gap"],
        )
        for row in sorted(rows, key=lambda row: row["episode"])
    ]


@pytest.mark.parametrize(
    "write", [as_lerobot, as_tables, as_hdf5, as_roboset, as_droid, as_zarr, as_rlds, as_pickles]
)
def test_a_gap_and_a_steady_loss_in_each_format(workspace, write):
    found = listed(workspace, write, [EVEN, WITH_GAP, EVEN, 4 * EVEN, EVEN])
    sound = (0, [])
    assert found == [sound, (3, [(20, 22)]), sound, (3 * (LENGTH - 1), [(None, None)]), sound]


@pytest.mark.parametrize("count", [1, 5])
def test_a_long_gap_is_flagged_though_every_episode_has_it(workspace, count):
    assert listed(workspace, as_hdf5, [WITH_GAP] * count) == [(3, [(20, 22)])] * count


def test_a_short_gap_in_every_episode_is_only_counted(workspace):
    assert listed(workspace, as_hdf5, [EVEN + (EVEN > 20)] * 5) == [(1, [])] * 5


def test_many_gaps_share_a_flag(workspace):
    assert listed(workspace, as_hdf5, [EVEN + EVEN // 3]) == [(9, [(2, 28)])]


def test_a_steady_loss_in_every_episode_shows_beside_the_stated_rate(workspace):
    assert listed(workspace, as_lerobot, [2 * EVEN] * 2) == [(LENGTH - 1, [(None, None)])] * 2


def test_the_rows_that_droid_skips_are_not_lost(workspace):
    waits = WITH_GAP + 50 * (EVEN > 6)
    assert listed(workspace, as_droid, [waits], skip=[0, 5, 6, 7]) == [(3, [(16, 18)])]


@pytest.mark.parametrize(
    "clock", [np.float16(200 + EVEN / 10), EVEN // 10, np.zeros(LENGTH), np.arange(5.0)]
)
def test_a_clock_that_cannot_tell_raises_no_alarm(workspace, clock):
    with hdf5.create(workspace.source / "run.h5") as file:
        file["state"], file["action"], file["time"] = EVEN[:, None], -EVEN[:, None], clock
    assert gaps(workspace) == [(None, [])]


@given(st.integers(0, 2**32), st.sets(st.integers(2, 197), max_size=40), st.floats(1e-3, 1e9))
def test_every_loss_is_counted_under_jitter_in_any_unit(seed, lost, unit):
    kept = np.delete(np.arange(200), sorted(lost))
    jitter = np.random.default_rng(seed).uniform(-0.04, 0.04, len(kept))
    intervals = np.diff((kept + jitter) * unit)
    expected = [(at, step - 1) for at, step in enumerate(np.diff(kept).tolist()) if step > 1]
    assert losses(intervals, usual_interval(intervals)) == expected


def record(workspace, number, frames=range(60), commands=range(300), more=()):
    """Six seconds, with these of the 10 Hz camera's messages and of the 50 Hz commands."""
    jpeg = encode(picture(0))
    messages = [
        *still_arm(300, 20),
        *(compressed(100 * at, jpeg) for at in frames),
        *(command(20 * at, [at, 0]) for at in commands),
        *more,
    ]
    bags.write_mcap(workspace.source / f"run_{number}.mcap", messages)


def test_each_chosen_topic_of_a_bag_is_a_clock(workspace):
    record(workspace, 0)
    record(workspace, 1, frames=[*range(20), *range(22, 60)])
    record(workspace, 2, commands=[*range(101), *range(130, 300)])
    record(workspace, 3, frames=range(0, 60, 4))
    record(workspace, 4, commands=range(0, 300, 2))  # every step still has a new one
    record(workspace, 5, frames=range(40))
    assert gaps(workspace, sync={"max_age": 3}) == [
        (0, []),
        (2, [(19, 23)]),
        (5, [(20, 27)]),
        (45, [(None, None)]),
        (0, []),
        (20, [(39, 60)]),
    ]
    printed = workspace.robodata("episodes", "arm", "--flagged")
    assert "/top/compressed lie 4 times as far apart" in " ".join(printed.split())


def test_a_recording_that_loses_frames_does_not_set_the_rate(workspace):
    record(workspace, 0, frames=range(0, 60, 4))
    record(workspace, 1)
    assert gaps(workspace) == [(45, [(None, None)]), (0, [])]


def test_a_lone_recording_that_falls_behind(workspace):
    kept = [*range(22), *range(24, 240, 4)]
    jpeg = encode(picture(0))
    frames = [compressed(100 * at, jpeg) for at in kept]
    bags.write_mcap(workspace.source / "run.mcap", [*still_arm(237), *frames])
    assert gaps(workspace, sync={"max_age": 1}) == [(236 - len(kept) + 1, [(21, 237)])]


def test_slow_topics_and_those_sent_on_a_change_lose_nothing(workspace):
    for number, times in enumerate([(0, 500), (0, 2000, 2100, 5000), (0, 20, 40, 4000, 4020)]):
        record(workspace, number, more=[command(time, [time], "/grip") for time in times])
    settings = {"action": ["/arm/command", "/grip"], "sync": {"max_age": {"/grip": 9}}}
    assert gaps(workspace, fps=25, **settings) == [(0, [])] * 3
