import os
import pty
import termios
from pathlib import Path

import dagster as dg
import pytest

from robodata_pipeline.config.project import load_project
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.pipeline.build import open_build
from robodata_pipeline.storage.local import LocalFolder
from robodata_pipeline_tests.support.lerobot import table_path, write_v2
from robodata_pipeline_tests.support.takes import takes
from robodata_pipeline_tests.support.workspace import tree, truncate


def test_demo_builds_from_an_empty_folder_and_then_reuses(workspace):
    assert "demo: built" in workspace.robodata("demo")
    published = workspace.published("demo")
    assert len(published.samples()) == published.manifest["samples"] > 1000
    assert len(published.manifest["cameras"]) == 2
    assert "demo: up to date" in workspace.robodata("demo")


def test_runs_are_recorded_with_data_versions(workspace):
    write_v2(workspace.source, takes(2))
    workspace.configure()
    first, second = workspace.robodata("build"), workspace.robodata("build", "arm")
    assert "decoded 2" in first and "out/arm/manifest.json" in first and "DEBUG" not in first
    (line,) = second.splitlines()
    assert line.startswith(f"arm: up to date (version {workspace.published().manifest['version']}")

    with dg.DagsterInstance.from_config(str(workspace.folder / ".robodata/dagster")) as instance:
        assert not instance.telemetry_enabled
        runs = instance.get_runs()
        assert [run.is_success for run in runs] == [True, True]
        log = "\n".join(event.user_message for event in instance.all_logs(runs[-1].run_id))
        assert "Packing shards: 21 of 21 samples" in log
        for asset in ("raw_episodes", "norm_stats", "wds_shards", "manifest"):
            records = instance.fetch_materializations(dg.AssetKey(asset), limit=5).records
            again, built = (record.asset_materialization for record in records)
            assert again.partition == "arm" and again.metadata["work"].value == "reused"
            assert again.tags["dagster/data_version"] == built.tags["dagster/data_version"]
        assert built.tags["dagster/data_version"] == workspace.published().manifest["version"]


def test_one_failure_does_not_stop_the_others(workspace):
    write_v2(workspace.source, takes(2), [])
    workspace.configure("absent", path="nowhere")
    workspace.configure("misspelt", chunks=3)
    workspace.configure("un.safe")
    workspace.configure("good")
    output = workspace.robodata("build", status=1)
    assert "3 of 4 datasets failed: absent, misspelt, un.safe" in output
    workspace.published("good").assert_holds(takes(2), [])


MISTAKES = {
    "Did you mean 'source'?": lambda w: w.configure(path="sourse"),
    "is empty": lambda w: ((w.folder / "empty").mkdir(), w.configure(path="empty")),
    "There is one in": lambda w: w.configure(path="source/data"),
    "Did you mean 'max_samples'?": lambda w: w.configure(max_sample=3),
    "'path' repeats line": lambda w: w.config_file.write_text(
        w.config_file.read_text() + "    path: x"
    ),
    "episode_000001.parquet is truncated": lambda w: truncate(table_path(w.source, 1)),
    "nothing is ever written into a source": lambda w: w.configure(path="."),
    "does not exist. Start one": lambda w: w.config_file.unlink(),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_gets_a_message_and_loses_nothing(workspace, message):
    write_v2(workspace.source, takes(2), [])
    workspace.build()
    before = tree(workspace.folder / "out")
    MISTAKES[message](workspace)
    assert message in workspace.robodata("build", status=1)
    assert tree(workspace.folder / "out") == before


@pytest.mark.parametrize("harm", [Path.unlink, truncate])
def test_a_version_that_lost_a_shard_during_the_build_is_not_published(workspace, harm):
    write_v2(workspace.source, takes(2), [])
    old = workspace.build(chunk=3).manifest["version"]
    workspace.configure()
    with open_build(load_project(workspace.config_file), "arm", Progress()) as build:
        harm(build.shards().folder.path / "shard-00000.tar")
        with pytest.raises(RobodataError, match=r"arm: .* shard-00000.tar .* not published"):
            build.publish()
    assert workspace.published().manifest["version"] == old
    workspace.build().assert_holds(takes(2), [])


def test_pack_keeps_the_old_shards_if_a_new_one_is_lost(workspace, monkeypatch):
    write_v2(workspace.source, takes(2), [])
    pack = ["pack", "--src", "source", "--out", "out", "--workers", 1]
    workspace.robodata(*pack)
    before = tree(workspace.folder / "out")

    def lose_shards(folder, name):
        if name.endswith(".tar"):
            folder.remove([name])

    monkeypatch.setattr(LocalFolder, "fsync", lose_shards)
    assert "not published" in workspace.robodata(*pack, "--embodiment-id", 1, status=1)
    assert tree(workspace.folder / "out") == before


def test_the_config_can_lie_elsewhere(workspace, monkeypatch):
    write_v2(workspace.source, takes(1), [])
    workspace.configure(path="source")
    monkeypatch.chdir(workspace.source)
    assert "arm: built" in workspace.robodata("build", "--config", "../datasets.yaml")
    monkeypatch.setenv("ROBODATA_CONFIG", str(workspace.config_file))
    assert "Did you mean 'arm'?" in workspace.robodata("build", "arms", status=1)


def test_a_terminal_gets_a_progress_bar(workspace):
    write_v2(workspace.source, takes(2))
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    command = workspace.start("pack", "--src", "source", "--out", "out", stderr=terminal)
    command.communicate()
    shown = os.read(screen, 1 << 16).decode(errors="replace")
    assert "Packing shards" in shown and "samples/s" in shown and "left" in shown
