"""Folders whose names mean something else in a URL or a pattern, or are not UTF-8."""

import json
import os
import subprocess
import urllib.request
from contextlib import suppress

import dagster
import pytest

from robodata_pipeline_tests.support.hdf5 import write_libero
from robodata_pipeline_tests.support.takes import takes
from robodata_pipeline_tests.support.workspace import ROBODATA, Workspace, free_port, running, until

LATIN_1 = os.fsdecode("café".encode("latin-1"))
NAMES = ["my%20data", "why?", "take[1]", "#1 données 数据 100%", LATIN_1]

HISTORY = """{
  runsOrError { ... on Runs { results { status assetMaterializations {
    metadataEntries { ... on PathMetadataEntry { path } } } } } }
  instance { info }
}"""
LAUNCH = """mutation { launchRun(executionParams: {
  selector: {repositoryLocationName: "robodata_pipeline.definitions",
             repositoryName: "__repository__", jobName: "build_dataset"},
  executionMetadata: {tags: [{key: "dagster/partition", value: "arm"}]}
}) { __typename } }"""


def project_named(name, tmp_path, monkeypatch):
    """Its source, output, cache and history all lie under that name."""
    project = Workspace(tmp_path / name)
    write_libero(project.source / "demo.hdf5", takes(2))
    monkeypatch.chdir(project.folder)
    project.robodata("add", "source", "--name", "arm")
    return project


@pytest.mark.parametrize("settings", [None, "storage: {sqlite: {base_dir: history}}"])
@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_it_builds_and_leaves_nothing_outside(tmp_path, monkeypatch, name, settings):
    project = project_named(name, tmp_path, monkeypatch)
    if settings:
        (project.folder / "dagster.yaml").write_text(settings)
    assert "arm: built" in project.robodata("build")
    assert "up to date" in project.robodata("status")
    assert "equal to the source" in project.robodata("verify", "arm", "--source")
    assert (project.folder / ("history" if settings else ".robodata/dagster") / "history").is_dir()
    assert os.listdir(tmp_path) == [name]


def test_a_name_that_is_not_utf_8_in_the_config_and_in_messages(workspace):
    write_libero(workspace.folder / LATIN_1 / "demo.hdf5", takes(2))
    workspace.robodata("add", LATIN_1, "--name", "arm")
    assert "arm: built" in workspace.robodata("build")
    (workspace.folder / LATIN_1).rename(workspace.folder / "moved")
    assert r"caf\xe9 does not exist" in workspace.robodata("build", status=1)


def test_dagster_installed_under_a_percent_sign(workspace):
    (packages := workspace.folder / "my%20env").mkdir()
    (packages / "dagster").symlink_to(dagster.__path__[0])
    workspace.configure()
    path = os.pathsep.join([str(packages), os.environ.get("PYTHONPATH", "")])
    build = workspace.start("build", env=os.environ | {"PYTHONPATH": path})
    assert "environment whose path has none" in build.communicate(timeout=60)[0]


@pytest.mark.needs("a server")
@pytest.mark.parametrize("name", ["my%20data? [1]", LATIN_1], ids=ascii)
def test_the_ui_shows_the_history_and_launches_runs(tmp_path, monkeypatch, name):
    project = project_named(name, tmp_path, monkeypatch)
    (project.folder / "dagster.yaml").write_text("storage: {sqlite: {base_dir: history}}")
    project.robodata("build")
    direct, port = urllib.request.build_opener(urllib.request.ProxyHandler({})), free_port()

    def ask(query):
        body, kind = json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{port}/graphql", body, kind)
        with suppress(OSError):
            return json.load(direct.open(request))["data"]

    def states():
        return [run["status"] for run in ask(HISTORY)["runsOrError"]["results"]]

    with running([*ROBODATA, "dev", "--port", port], stdout=subprocess.DEVNULL):
        until(lambda: ask("{ version }"), 120, 0.5)
        assert "out/arm/manifest.json" in json.dumps(ask(HISTORY))
        until(lambda: ask(LAUNCH)["launchRun"]["__typename"] == "LaunchRunSuccess", 60, 1)
        until(lambda: states() == ["SUCCESS", "SUCCESS"], 120, 0.5)
    assert os.listdir(tmp_path) == [name]
