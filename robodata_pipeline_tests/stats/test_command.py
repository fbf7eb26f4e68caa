import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from robodata_pipeline_tests.support.lerobot import (
    edit_json,
    table_of,
    table_path,
    write_table,
    write_v2,
    write_v3,
)
from robodata_pipeline_tests.support.published import assert_stats, deltas, joined
from robodata_pipeline_tests.support.takes import Take, take, takes
from robodata_pipeline_tests.support.workspace import truncate


def assert_all(stats, recorded):
    assert list(stats) == ["observation.state", "action", "action_delta"]
    assert_stats(stats["observation.state"], joined(recorded, "state"))
    assert_stats(stats["action"], joined(recorded, "action"))
    assert_stats(stats["action_delta"], deltas(recorded))


def record(workspace, *actions):
    write_v2(workspace.source, [Take(n, a, a) for n, a in enumerate(actions)], [])


@pytest.mark.parametrize("write", [write_v2, write_v3])
def test_videos_metadata_and_dagster_make_no_difference(workspace, write):
    write(workspace.source, takes())
    whole = workspace.stats()
    assert_all(whole, takes())
    assert "1 a1" in workspace.printed and "4 episodes, 54 steps" in workspace.printed
    assert workspace.build().json("stats.json") == whole
    shutil.rmtree(workspace.source / "videos")
    assert workspace.stats() == whole
    shutil.rmtree(workspace.source / "meta")
    assert workspace.stats() == workspace.stats(path=workspace.source / "data/chunk-000") == whole


def test_it_imports_neither_dagster_nor_a_decoder(workspace):
    write_v2(workspace.source, takes(1))
    command = [sys.executable, "-X", "importtime", "-m", "robodata_pipeline", "stats", "source"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip() for line in report.splitlines()}
    assert "pyarrow" in imported and not imported & {"dagster", "av", "h5py"}


def test_workers_do_not_change_a_bit(workspace):
    write_v2(workspace.source, [take(number, 3000, 3, 3) for number in range(70)], [])
    assert workspace.stats() == workspace.stats("--workers", 2)


def test_a_quantile_covers_all_rows_at_once(workspace):
    long, short = np.linspace(0, 10, 900)[:, None], np.linspace(0, 50, 100)[:, None]
    record(workspace, long, short)
    assert workspace.stats()["action"]["q99"] == pytest.approx(
        [np.quantile(np.r_[long, short], 0.99)]
    )


def test_narrow_floats_lose_nothing(workspace):
    wobble = np.float32(1000) + np.float32(0.05) * np.resize(np.float32([1, -1]), 5000)
    record(workspace, np.c_[wobble, np.full(5000, 97.31, np.float32)])
    assert workspace.stats()["action"]["std"] == [pytest.approx(0.05, rel=1e-3), 0]
    shutil.rmtree(workspace.source)
    half = np.resize(np.float16([60000, -60000, 50000]), (999, 1))
    record(workspace, half)
    assert_all(workspace.stats(), [Take(0, half, half)])


def test_odd_dimensions_are_named_with_their_largest_value(workspace):
    values = np.random.default_rng(0).normal(size=(10_000, 5))
    values[:, 1] = np.resize([3.14, -3.14], 10_000)
    values[:, 2] = np.isin(np.arange(10_000), [10, 500, 7000])
    values[:, 3] = 97.31
    values[:, 4] = np.arange(10_000) // 200 % 2  # an ordinary gripper
    record(workspace, values)
    workspace.stats()
    workspace.configure()
    built = workspace.robodata("build")
    warnings = [w for w in workspace.published().manifest["warnings"] if w.startswith("action")]
    assert warnings == [
        "action is constant in dimension 3 (a3); the largest normalised value is 0",
        "action dimension 1 (a1) jumps by 6.28 in one step, like an angle that wraps around; "
        "its largest normalised value is 1",
        "action dimension 2 (a2) seldom moves: it changes in 6 of 10,000 steps; "
        f"its largest normalised value is {(1 - 3e-4) / values[:, 2].std():.3g}",
    ]
    assert all(warning in workspace.printed and warning in built for warning in warnings)


def jittering(printed):
    return [int(n) for n in re.findall(r"state dimension (\d+)\D[^\n]*only jitters", printed)]


@pytest.mark.parametrize(
    ("smooth", "noisy", "flagged"),
    [
        ([0.2, 0.2, 0.6, 0.8], [0.0008, 0.0004], [4, 5]),
        ([12, 12, 35, 46], [0.05, 0.02], [4, 5]),  # the same in degrees
        ([1, 1, 1, 0.001, 0.001, 0.001], [], [3, 4, 5]),  # an idle arm that drifts
        ([90, 120, 60, 180, 0.04], [], []),  # degrees, and a gripper in metres
        ([], [0.01, 0.01, 0.01, 5, 5, 5, 1], []),  # steps in metres and in degrees
        ([190, 120, 160, 180], [1], []),  # degrees, and a restless gripper
        ([0.001, 0.0005], [0.001], []),  # all small alike
    ],
    ids=str,
)
def test_jitter_is_told_from_a_small_unit(workspace, smooth, noisy, flagged):
    wave, random = np.sin(np.linspace(0, 9, 400)) / 2, np.random.default_rng(0)
    columns = [span * wave for span in smooth] + [span * random.random(400) for span in noisy]
    record(workspace, np.array(columns).T - 1.6)
    workspace.stats()
    assert jittering(workspace.printed) == flagged
    assert jittering("\n".join(workspace.build().manifest["warnings"])) == flagged


@pytest.mark.parametrize(
    ("folder", "flagged"),
    [("cr5-v21-av1", [4, 5]), ("g1-v21", []), ("rlds-bridge", []), ("droid-trajectory-h5", [])],
)
def test_jitter_in_real_datasets(workspace, real_data, folder, flagged):
    workspace.stats(path=real_data / folder)
    assert jittering(workspace.printed) == flagged


def test_shipped_statistics_are_audited(workspace):
    write_v2(workspace.source, takes(), [])
    true = workspace.stats()
    (workspace.source / "meta/stats.json").write_text((workspace.folder / "stats.json").read_text())
    workspace.stats()
    assert "furthest from these" in workspace.printed and "warning" not in workspace.printed
    edit_json(
        workspace.source / "meta/stats.json",
        lambda s: s["action"].update(q99=[true["action"]["q99"][0], 0.25]),
    )
    workspace.stats()
    expected = f"q99 of action dimension 1: 0.25 where the truth is {true['action']['q99'][1]:.4g}"
    assert expected in workspace.printed and expected in workspace.build().manifest["warnings"][0]


def test_a_sample_is_seeded_and_has_no_repeats(workspace):
    # Lengths of 2**n make the count say which episodes went in.
    write_v2(workspace.source, [take(n, 2**n) for n in range(1, 9)], [])
    first, again, other = (workspace.stats("--sample", 4, "--seed", seed) for seed in (1, 1, 2))
    drawn = [take(n, 2**n) for n in range(1, 9) if first["action"]["count"] >> n & 1]
    assert len(drawn) == 4 and first == again != other
    assert_all(first, drawn)
    assert workspace.stats("--sample", 99) == workspace.stats()


def test_bad_episodes_stop_it_unless_allowed(workspace):
    write_v2(workspace.source, [take(0, state=5), *takes(5)[1:]], [])
    truncate(table_path(workspace.source, 2))
    message = workspace.robodata("stats", "source", "--out", "stats.json", status=1)
    assert (
        "episode 0: it has 5 state" in message and "episode_000002.parquet is truncated" in message
    )
    assert [path.name for path in workspace.folder.iterdir()] == ["source"]
    assert_all(workspace.stats("--max-bad-fraction", 0.4), [takes(5)[n] for n in (1, 3, 4)])
    assert "skipped episode 2" in workspace.printed


def test_bare_tables_with_other_keys(workspace):
    for one in takes():
        table = table_of(one).rename_columns({"observation.state": "joints"})
        write_table(workspace.source / f"run {one.number}.parquet", table.drop(["frame_index"]))
    assert "joints  float32[3]" in workspace.robodata("stats", "source", status=1)
    assert_all(workspace.stats("--state", "joints"), takes())


def test_nothing_is_written_into_the_source(workspace):
    write_v2(workspace.source, takes(), [])
    message = workspace.robodata("stats", "source", "--out", "source/meta/stats.json", status=1)
    assert "inside the source" in message and not (workspace.source / "meta/stats.json").exists()
