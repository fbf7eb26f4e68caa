"""Nothing is written into a source: no file, no empty folder and no lock."""

import subprocess

import pytest

from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import takes
from robodata_pipeline_tests.support.workspace import ROBODATA, free_port, running

REFUSAL = "nothing is ever written into a source"
COMMANDS = ["build", "status", "verify arm", "report arm", "gc --yes", "demo"]


@pytest.fixture(autouse=True)
def source(workspace):
    write_v2(workspace.source, takes(1), [])
    workspace.config["mixtures"] = {"mix": {"arm": 1}}
    workspace.configure()


def assert_refused(workspace, *commands):
    def times():
        return {p: p.lstat().st_mtime_ns for p in (workspace.source, *workspace.source.rglob("*"))}

    before = times()
    for command in commands:
        assert REFUSAL in workspace.robodata(*command.split(), status=1), command
    assert times() == before


@pytest.mark.parametrize("entry", ["{path: .}", "{Path: ., chunks: misspelt}"])
def test_a_config_inside_its_source(workspace, monkeypatch, entry):
    elsewhere = f"output: ../out\ncache: ../cache\ndatasets: {{arm: {entry}}}"
    (workspace.source / "datasets.yaml").write_text(elsewhere)
    monkeypatch.chdir(workspace.source)
    assert_refused(workspace, *COMMANDS)
    with running([*ROBODATA, "dev", "--port", free_port()], stderr=subprocess.PIPE) as dev:
        assert REFUSAL in dev.communicate(timeout=60)[1].decode()


@pytest.mark.parametrize("target", ["meta", "not-made-yet"])
@pytest.mark.parametrize(
    "link",
    [
        "out",
        "out/arm",
        "out/mix",
        "out/arm/exports/tfrecord",
        ".robodata",
        ".robodata/dagster",
        ".robodata/cache",
        ".robodata/cache/entries",
    ],
)
def test_a_link_into_the_source(workspace, link, target):
    (workspace.folder / link).parent.mkdir(parents=True, exist_ok=True)
    (workspace.folder / link).symlink_to(workspace.source / target)
    assert_refused(workspace, *COMMANDS)


def test_an_output_inside_the_source_of_another_dataset(workspace):
    write_v2(workspace.folder / "second", takes(1), [])
    workspace.config = {"output": "source/packed", "datasets": {"first": {"path": "source"}}}
    workspace.configure(path="second")
    assert_refused(workspace, "build arm")


def test_places_that_a_command_is_given(workspace, monkeypatch):
    (workspace.folder / "link").symlink_to(workspace.source)
    assert_refused(
        workspace,
        "report arm --out link/report.html",
        "pack --src source --out link/packed",
        "add source --name again --config link/datasets.yaml",
    )
    (workspace.folder / "dagster.yaml").write_text("storage: {sqlite: {base_dir: link/history}}")
    assert_refused(workspace, "build")
    monkeypatch.setenv("DAGSTER_HOME", "link/home")
    assert_refused(workspace, "build")


def test_a_source_beside_the_output_and_the_cache_is_apart(workspace):
    workspace.config |= {"output": ".", "cache": "."}
    workspace.save()
    assert "arm: built" in workspace.robodata("build", "arm")


def test_an_export_may_be_the_source_of_another_entry(workspace):
    write_v2(workspace.folder / "three", takes(3), [])

    def export(**settings):
        workspace.build(path="three", exports=["lerobot"], **settings)
        workspace.export("lerobot")

    def episodes_in(name):
        workspace.run_stages(name)
        return len(workspace.published(name).episodes())

    export()
    (first,) = (workspace.folder / "out/arm/exports/lerobot-versions").glob("[0-9a-f]*")
    export(episodes={"exclude": [1]})
    workspace.robodata("add", "out/arm/exports/lerobot", "--name", "current")
    workspace.robodata("add", first, "--name", "first")
    workspace.robodata("gc", "--yes")
    assert (episodes_in("current"), episodes_in("first")) == (2, 3)

    workspace.configure(path="out/arm/exports/lerobot", exports=["lerobot"])
    assert REFUSAL in workspace.robodata("build", "arm", status=1)
