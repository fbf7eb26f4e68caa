"""Follows the guide "A dataset that grows every day", with its own files and commands."""

import json
import re
import shlex
import shutil
import subprocess
from dataclasses import replace

import dagster as dg
import numpy as np
import pyarrow.parquet as pq
import pytest

from robodata_pipeline.config.project import load_project
from robodata_pipeline.defs.instance import prepare_home
from robodata_pipeline_tests.defs.test_automation import Daemon
from robodata_pipeline_tests.support.exported import in_lerobot
from robodata_pipeline_tests.support.guides import Reader
from robodata_pipeline_tests.support.hdf5 import write_aloha
from robodata_pipeline_tests.support.lerobot import key, write_v2, write_v3
from robodata_pipeline_tests.support.takes import take
from robodata_pipeline_tests.support.video_shards import stretches
from robodata_pipeline_tests.support.workspace import ROBODATA, Workspace, free_port, running, until

GUIDE = "guides/growing-dataset.md"
SESSIONS = {
    "alice/2027-01-04": 3,
    "bob/2027-01-04": 3,
    "carol/2027-01-05": 3,
    "alice/2027-01-06": 2,
}
TAKES = {
    name: [replace(take(10 * seed + number, 8), number=number) for number in range(count)]
    for seed, (name, count) in enumerate(SESSIONS.items())
}
BY_NAME = {f"{name}#{each.number}": each for name, takes in TAKES.items() for each in takes}
FAILED = "alice/2027-01-04#1", "carol/2027-01-05#0"
WANTED = [name for name in BY_NAME if name not in FAILED and not name.startswith("bob")]

SMALL_AND_SHORT = shlex.split(
    "--policy.device=cpu --policy.pretrained_backbone_weights=null --policy.dim_model=32 "
    "--policy.dim_feedforward=32 --policy.chunk_size=4 --policy.n_action_steps=4 "
    "--batch_size=2 --num_workers=0 --steps=2 --log_freq=1"
)


@pytest.fixture
def reader(tmp_path, monkeypatch):
    sessions = tmp_path / "lab/sessions"
    write_v3(sessions / "alice/2027-01-04", TAKES["alice/2027-01-04"])
    write_aloha(sessions / "carol/2027-01-05", TAKES["carol/2027-01-05"])
    write_v3(tmp_path / "lab/incoming/2027-01-06", TAKES["alice/2027-01-06"])
    bob = write_v2(sessions / "bob/2027-01-04", TAKES["bob/2027-01-04"])
    (bob / "videos/chunk-000" / key("top")).rename(bob / "videos/chunk-000" / key("overhead"))
    info = bob / "meta/info.json"
    info.write_text(info.read_text().replace(key("top"), key("overhead")))
    monkeypatch.chdir(tmp_path / "lab")
    return Reader(GUIDE, Workspace(tmp_path / "lab"))


def tick_the_sensor(workspace, dev, copy):
    home = prepare_home(load_project(workspace.config_file))
    with dg.DagsterInstance.from_config(str(home)) as instance:
        daemon = Daemon(workspace, instance)
        assert daemon.watch() == []
        subprocess.run(copy, check=True)
        assert daemon.watch() == [("lab", True)]


def run_the_daemon(workspace, dev, copy):
    with running([*ROBODATA, *dev[1:], "--port", free_port()]):
        subprocess.run(copy, check=True)
        until(lambda: workspace.status("lab")["state"] == "current", 240, pause=2)


def follow_the_guide(reader, watch):
    """Returns the folder that is handed over, and the command that trains on it."""
    workspace = reader.workspace
    assert not reader.follow("1. Make them one dataset")
    first = workspace.published("lab").version_folder

    commands = reader.follow("2. Let it grow")
    workspace.config_file.write_text("settle_seconds: 0\n" + workspace.config_file.read_text())
    watch(workspace, *commands)
    grown = workspace.published("lab")
    found = {stretch.facts["name"]: stretch for stretch in stretches(grown)}
    assert found.keys() == BY_NAME.keys()
    for name, recorded in BY_NAME.items():
        assert np.array_equal(found[name].steps["action"], recorded.action)
        for slot, camera in enumerate(("top", "wrist")):
            assert found[name].pictures(f"cam{slot}") == [(mark, camera) for mark in recorded.marks]
    old_shards = list(first.glob("*.tar"))
    assert len(old_shards) == 3
    assert all(shard.samefile(grown.version_folder / shard.name) for shard in old_shards)

    assert not reader.follow("3. See what changed")
    assert not reader.follow("4. Take the successes, without Bob's")
    numbers = [int(sample["__key__"].split("_")[1]) for sample in reader.variables["dataset"]]
    assert sorted(numbers) == sorted(found[name].facts["episode"] for name in WANTED * 8)

    (train,) = reader.follow("5. Hand it over")
    handed = workspace.folder.parent / "cubes"
    actions = pq.read_table(handed / "data")["action"].to_pylist()
    assert sorted(actions) == sorted(row for n in WANTED for row in BY_NAME[n].action.tolist())
    info = json.loads((handed / "meta/info.json").read_text())
    assert {key("top"), key("wrist")} < info["features"].keys()
    assert workspace.published("lab").manifest["version"] in (handed / "README.md").read_text()
    return handed, train


def test_the_guide(reader):
    follow_the_guide(reader, tick_the_sensor)


@pytest.mark.needs("lerobot")
def test_the_guide_with_the_daemon_and_lerobots_training(reader, tmp_path, monkeypatch):
    handed, (program, *options) = follow_the_guide(reader, run_the_daemon)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    shutil.move(handed, elsewhere)
    monkeypatch.chdir(elsewhere)
    shutil.rmtree(reader.workspace.folder)

    module = f"lerobot.scripts.{program.replace('-', '_')}"
    printed = in_lerobot(elsewhere, "-m", module, *options, *SMALL_AND_SHORT)
    losses = [float(loss) for loss in re.findall(r" loss:(\S+)", printed)]
    assert len(losses) == 2 and np.isfinite(losses).all()
    assert f"num_episodes={len(WANTED)}" in printed
