"""`add` names every column that it leaves out, in every format."""

import json
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

from robodata_pipeline_tests.support import hdf5, lerobot, replay_buffer, rlds
from robodata_pipeline_tests.support.shard_builder import write_shard_builder
from robodata_pipeline_tests.support.takes import take

TAKE = take(0, state=8, action=8)
FORCE = np.arange(len(TAKE), dtype=np.float32)


def add_to_tables(files):
    for file in files:
        table = pq.read_table(file)
        pq.write_table(table.append_column("wrist_force", [FORCE[: len(table)]]), file)


def add_to_hdf5(root, key):
    for file in root.rglob("*.h*5"):
        with h5py.File(file, "r+") as opened:
            opened[key] = FORCE


def write_lerobot(root):
    add_to_tables(lerobot.write_v2(root, [TAKE], ["top"], stills="PNG").glob("data/*/*"))


def write_pool(root):
    write_lerobot(root / "lab")
    index = {"episodes": [{"dataset": "lab", "episode_index": 0}]}
    (root / "index.json").write_text(json.dumps(index))
    return "--index", root / "index.json"


def write_tables(root):
    write_lerobot(root)
    shutil.rmtree(root / "meta")
    return "--cameras", ""


def write_builder(root):
    write_shard_builder(root, [TAKE], parts=1)
    add_to_tables(root.glob("frames-*.parquet"))


def write_aloha(root):
    hdf5.write_aloha(root, [TAKE])
    add_to_hdf5(root, "observations/wrist_force")


def write_droid(root):
    hdf5.write_droid(root / "demo", TAKE)
    add_to_hdf5(root, "observation/wrist_force")
    return "--cameras", ""


def write_zarr(root):
    arrays = replay_buffer.joined_arrays([TAKE]) | {"wrist_force": FORCE}
    replay_buffer.write_arrays(root, [len(TAKE)], arrays)


def write_rlds(root):
    rlds.write_rlds(
        root,
        {"train": [[replace(TAKE, action=abs(TAKE.action))]]},
        extra=lambda take: {"steps/observation/wrist_force": range(len(take))},
        observed={"wrist_force": rlds.leaf("tensor", "int32")},
    )
    return "--action", "action/move"


@pytest.mark.parametrize(
    "write",
    [
        write_lerobot,
        write_pool,
        write_tables,
        write_builder,
        write_aloha,
        write_droid,
        write_zarr,
        write_rlds,
    ],
)
def test_an_unused_column_is_named_and_a_used_one_is_not(workspace, write):
    options = write(workspace.source) or ()
    shown, left_out = workspace.robodata("add", "source", *options).split("  left out", 1)
    left_out = left_out.split("choose among")[0].replace(",", " ").replace(". ", " ").split()
    assert any(key.endswith("wrist_force") for key in left_out)
    rows = [line.split() for line in shown.splitlines()]
    used = {row[1] for row in rows if row[0] in ("state", "action", "cam0")}
    assert len(used) >= 2 and not {*used, "frame_index"} & set(left_out)


def test_a_replay_buffers_gripper_is_pointed_out_until_the_state_is_chosen(workspace):
    arrays = {"robot_eef_pose": TAKE.state, "left_jaw": FORCE, "action": TAKE.action}
    replay_buffer.write_arrays(workspace.source, [len(TAKE)], arrays)
    assert "`state: [robot_eef_pose, left_jaw]`" in str(workspace.build().manifest["warnings"])
    chosen = workspace.build(state=["robot_eef_pose", "left_jaw"]).manifest
    assert "left_jaw" not in str(chosen["warnings"]) and chosen["state_names"][-1] == "left_jaw"
