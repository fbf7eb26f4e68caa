import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline_tests.support.docs import write_example
from robodata_pipeline_tests.support.hdf5 import write_roboset
from robodata_pipeline_tests.support.lerobot import (
    edit_json,
    table_of,
    table_path,
    vectors,
    write_table,
    write_v2,
    write_v3,
)
from robodata_pipeline_tests.support.media import decode
from robodata_pipeline_tests.support.published import assert_stats, deltas, joined
from robodata_pipeline_tests.support.rlds import read_examples, tensor
from robodata_pipeline_tests.support.shard_builder import write_shard_builder
from robodata_pipeline_tests.support.takes import TASKS, read_picture, steps_of, take, takes
from robodata_pipeline_tests.support.workspace import Workspace, flip_byte

FIX = [{"python": {"function": "fixes.py:fix"}}]
LONG = [take(number, 14 + number) for number in range(4)]


def write_fix(workspace, *lines):
    body = "".join(f"    {line}\n" for line in lines)
    (workspace.folder / "fixes.py").write_text(f"import numpy as np\ndef fix(episode):\n{body}")


def assert_everything_holds(workspace, expected):
    published = workspace.published()
    published.assert_holds(expected)
    stats = published.json("stats.json")
    assert_stats(stats["observation.state"], joined(expected, "state"))
    assert_stats(stats["action"], joined(expected, "action"))
    assert_stats(stats["action_delta"], deltas(expected))
    for one in expected:
        file = published.folder / f"exports/tfrecord/episode_{one.number:06d}.tfrecord"
        examples = list(read_examples(file))
        for name in ("state", "action"):
            assert np.array_equal([tensor(step[name]) for step in examples], getattr(one, name))
        shown = [read_picture(tensor(step["rgb_cam1"])) for step in examples]
        assert shown == [(mark, "wrist") for mark in one.marks]
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")


@pytest.mark.parametrize("write", [write_v3, write_shard_builder])
def test_every_consumer_sees_the_transformed_episodes(workspace, write):
    write(workspace.source, LONG)
    workspace.configure(exports=["tfrecord"])
    workspace.robodata("build")
    for dropped in (10, 3):
        write_fix(workspace, f"return episode.take(slice({dropped}, None))")
        workspace.configure(exports=["tfrecord"], transforms=FIX)
        assert "settings changed: transforms" in workspace.status()["reasons"]
        with pytest.MonkeyPatch.context() as patch:
            patch.delattr(Codecs, "encode")  # so that no frame can enter the cache
            printed = workspace.robodata("build")
        assert "transformed 4\n" in printed and "decoded" not in printed
        assert_everything_holds(workspace, [steps_of(one, slice(dropped, None)) for one in LONG])
        ranges = [episode["source_steps"] for episode in workspace.published().episodes()]
        assert ranges == [[[dropped, len(one)]] for one in LONG]
        assert workspace.status()["state"] == "current"


def test_the_manuals_example(workspace):
    write_v2(workspace.source, recorded := takes())
    write_example("extending.md", "A transform", workspace.folder)
    assert "1 dropped" in workspace.robodata("build")
    expected = [steps_of(one, slice(10, None)) for one in recorded[1:]]
    expected = [replace(one, state=one.state[:, [2, 0]]) for one in expected]
    published = workspace.published()
    published.assert_holds(expected, tasks=[text.upper() for text in TASKS])
    assert published.manifest["dropped_episodes"] == [0]
    assert published.manifest["transforms"][1] == {"select": {"state": [2, 0], "action": None}}
    assert str(workspace.folder) not in json.dumps(published.manifest)


@pytest.fixture(scope="module")
def built_once(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("transforms"))
    write_v2(workspace.source, LONG)
    return workspace


@settings(max_examples=10)
@given(first=st.lists(st.integers(0, 13), min_size=6, max_size=20), stride=st.integers(1, 3))
def test_steps_keep_their_frames_in_any_order(built_once, first, stride):
    write_fix(built_once, f"return episode.take({first}).take(slice(None, None, {stride}))")
    published, at = built_once.build(transforms=FIX), first[::stride]
    published.assert_holds([steps_of(one, at) for one in LONG])
    for episode in published.episodes():
        assert [step for bounds in episode["source_steps"] for step in range(*bounds)] == at


def test_a_function_may_write_into_the_arrays_and_move_one_camera(workspace):
    write_v2(workspace.source, LONG)
    write_fix(
        workspace,
        "episode.action[:, 0] *= -1",
        "[*episode.frames.values()][1][:] += 1",
        "return episode.replace(fps=5).take(slice(-1))",
    )
    published = workspace.build(transforms=FIX, normalization={"method": "none"})
    for sample in published.samples():
        one, step = LONG[sample["episode"]], sample["frame"]
        assert np.array_equal(sample["meta"]["action_chunk"][0], one.action[step] * [-1, 1])
        marks = [read_picture(decode(sample[f"cam{at}.jpg"]))[0] for at in (0, 1)]
        assert marks == one.marks[step : step + 2].tolist()
    assert published.manifest["fps"] == 5
    assert published.episodes()[0]["source_steps"] == [[0, 13]]


def test_a_module_beside_the_file_is_part_of_the_code(workspace):
    write_v2(workspace.source, LONG, cameras=())
    write_fix(workspace, "from bounds import FIRST", "return episode.take(slice(FIRST, None))")
    for first in (4, 7):
        (workspace.folder / "bounds.py").write_text(f"\ufeffFIRST = {first}\r\n", "utf-8")
        expected = [steps_of(one, slice(first, None)) for one in LONG]
        workspace.build(transforms=FIX).assert_holds(expected, cameras=())


def test_definitions_that_were_loaded_before_an_edit_run_the_new_code(workspace):
    from robodata_pipeline.defs import definitions_for

    write_v2(workspace.source, LONG, cameras=())
    write_fix(workspace, "return episode")
    workspace.configure(transforms=FIX)
    job = definitions_for(workspace.config_file).resolve_job_def("build_dataset")
    write_fix(workspace, "return episode.take([0])")
    assert job.execute_in_process(partition_key="arm").success
    assert workspace.published().manifest["samples"] == len(LONG)


def test_trainers_files_keep_the_sources_keys(workspace):
    write_v2(workspace.source, LONG, cameras=())
    for one in LONG:
        table = table_of(one, arm=vectors(one.action), joints=vectors(one.state))
        write_table(table_path(workspace.source, one.number), table)
    write_fix(workspace, "return episode.replace(action=episode.action + 1)")
    transforms = [*FIX, {"select": {"state": [2]}}]
    keys = {"state": "joints", "action": ["arm", "action"]}
    published = workspace.build(transforms=transforms, stats_formats="lerobot", **keys)
    written = published.json("stats-lerobot.json")
    assert_stats(written["arm"], joined(LONG, "action") + 1, ["mean", "q99"])
    assert_stats(written["joints"], joined(LONG, "state")[:, [2]], ["mean", "q99"])


def test_new_names_say_what_an_action_measures(workspace):
    write_v2(workspace.source, LONG, cameras=())
    for one in LONG:
        table = table_of(one, velocity=vectors(one.action))
        write_table(table_path(workspace.source, one.number), table)
    form = {"kind": "relative", "dimensions": [0]}
    chosen = {"action": "velocity", "action_form": form, "transforms": FIX}
    write_fix(workspace, "return episode.replace(action=episode.action * 2)")
    assert "holds velocities" in workspace.refusal(**chosen)
    write_fix(workspace, "return episode.replace(action_names=['position', 'gripper'])")
    assert workspace.build(**chosen).manifest["normalization"]["action_form"]["kind"] == "relative"


def test_a_new_instruction_outranks_the_prompts(workspace):
    write_v2(workspace.source, LONG, cameras=())
    write_fix(workspace, "return episode.replace(instructions=episode.instructions[0] + '!')")
    published = workspace.build(transforms=FIX, prompts=["go"])
    assert {sample["task.txt"] for sample in published.samples()} == {b"go!"}


def test_select_takes_names_and_reorders_them(workspace):
    write_v2(workspace.source, LONG)
    names = {"names": ["x", "y", "gripper"]}
    edit_json(
        workspace.source / "meta/info.json",
        lambda info: info["features"]["observation.state"].update(names),
    )
    published = workspace.build(transforms=[{"Select": {"state": ["gripper", 0], "action": 1}}])
    published.assert_holds(
        [replace(one, state=one.state[:, [2, 0]], action=one.action[:, [1]]) for one in LONG]
    )
    assert published.manifest["state_names"] == ["gripper", "x"]
    refusal = workspace.refusal(transforms=[{"select": {"state": ["griper"]}}])
    assert "transform 1 (select)" in refusal
    assert "Did you mean 'gripper'?" in refusal


def test_roboset_is_exported_as_transformed(workspace):
    write_roboset(workspace.source / "set.h5", [recorded := take(0, 5, 8, 8)])
    write_fix(workspace, "return episode.take([3, 1])")
    workspace.configure(exports=["tfrecord"], transforms=FIX)
    workspace.export("tfrecord")
    examples = read_examples(workspace.folder / "out/arm/exports/tfrecord/set_Trial0.tfrecord")
    assert np.array_equal([tensor(one["action"]) for one in examples], recorded.action[[3, 1]])


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("return 1 / episode.number", "episode 0, transform 1 (python): fixes.py, line 3: Zero"),
        ("raise SystemExit", "fixes.py, line 3: SystemExit"),
        ("return episode.action", "returned a ndarray"),
        ("episode.take([0])", "lack its `return`"),
        ("return episode.take([])", "leaves no episode"),
        ("return episode.take([99])", "line 3: IndexError"),
        ("return episode.replace(action=episode.action[1:])", "shape [13, 2] for 14 steps"),
        ("return episode.replace(state=episode.state * np.nan)", "state is nan at step 0"),
        ("return episode.replace(state_names=['a'])", "1 names for 3 values"),
        ("return episode.replace(instructions=['a'])", "one for each step"),
        ("return episode.replace(frames={'side': episode.source_steps})", "not the source's"),
        ("return episode.replace(frames={k: v - 1 for k, v in episode.frames.items()})", "0 to 13"),
        ("return episode.replace(state=episode.state[:, : 1 + episode.number])", "alike"),
        ("return (", "SyntaxError"),
    ],
)
def test_a_faulty_function_stops_the_build_and_keeps_the_version(built_once, line, said):
    before = built_once.build().manifest
    write_fix(built_once, line)
    assert said in built_once.refusal(transforms=FIX, max_bad_fraction=1)
    assert built_once.published().manifest == before


@pytest.mark.parametrize(
    ("transforms", "said"),
    [
        ([{"selct": {}}], "transforms.0.selct: unknown transform 'selct'. Did you mean 'select'?"),
        ([{"select": {"stat": [0]}}], "line 7, datasets.arm.transforms.0.select.stat: unknown key"),
        (["select"], "needs `state` or `action`"),
        ([{"python": "fixes.py"}], "like fixes.py:relabel"),
        ([{"python": "gone.py:fix"}], "gone.py: No such file"),
        ([{"python": "fixes.py:fx"}], "no function 'fx'. Did you mean 'fix'?"),
        ([{"python": "fixes.py:fix", "select": {"state": 0}}], "one transform"),
    ],
)
def test_mistakes_in_the_entry(built_once, transforms, said):
    write_fix(built_once, "return episode")
    assert said in built_once.refusal(transforms=transforms)


def test_the_sources_statistics_are_refused(workspace):
    write_shard_builder(workspace.source, LONG)
    chosen = {"transforms": [{"select": {"action": [1, 0]}}], "normalization": {"stats": "source"}}
    assert "before `transforms`" in workspace.refusal(**chosen)


def test_the_function_runs_once_and_its_results_survive_gc_and_damage(workspace):
    write_v2(workspace.source, LONG)
    calls = workspace.folder / "calls"
    write_fix(workspace, f"open({str(calls)!r}, 'a').write('.')", "return episode.take([2, 5])")
    workspace.build(transforms=FIX)
    assert "Nothing to free" in workspace.robodata("gc", "--yes")
    workspace.build(transforms=FIX, chunk=3)
    assert calls.read_text() == "...."
    for entry in (workspace.folder / ".robodata/cache/entries").glob("*/*"):
        flip_byte(entry, -40)
    workspace.build(transforms=FIX, chunk=4).assert_holds([steps_of(one, [2, 5]) for one in LONG])


def test_a_moved_project_gives_the_same_version_on_any_number_of_workers(workspace):
    write_v2(workspace.source, LONG)
    write_fix(workspace, "return episode.take(slice(2, None))")
    version = workspace.build(path="source", transforms=FIX).manifest["version"]
    moved = Workspace(workspace.folder / "moved")
    shutil.copytree(workspace.source, moved.source)
    shutil.copy("fixes.py", moved.folder)
    moved.config["workers"] = 2
    assert moved.build(transforms=FIX).manifest["version"] == version


def test_verify_tells_changed_code_from_a_changed_source(workspace):
    write_v2(workspace.source, LONG)
    workspace.build()
    write_fix(workspace, "return episode.take([0, 1])")
    workspace.configure(transforms=FIX)
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")
    workspace.run_stages()
    write_fix(workspace, "return episode.take([0, 2])")
    assert "other code" in workspace.robodata("verify", "arm", "--source", status=1)


def test_verify_finds_statistics_that_are_not_of_the_episodes(workspace):
    from robodata_pipeline.core.deltas import Trajectory
    from robodata_pipeline.stats import stage

    write_v2(workspace.source, LONG)
    write_blocks = stage.write_blocks
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            stage,
            "write_blocks",
            lambda episodes, scratch: write_blocks(
                (Trajectory(state[:2], action[:2]) for state, action in episodes), scratch
            ),
        )
        workspace.build()
    assert "stats.json differs" in workspace.robodata("verify", "arm", "--source", status=1)


def test_importing_the_package_loads_nothing():
    code = "import sys, robodata_pipeline as r; assert 'numpy' not in sys.modules; r.Episode.take"
    subprocess.run([sys.executable, "-c", code], check=True)
