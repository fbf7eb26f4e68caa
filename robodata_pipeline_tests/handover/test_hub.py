"""The Hub's own client uploads a dataset to a server on loopback."""

import os

import pytest

from robodata_pipeline_tests.exports.test_lerobot import TOP
from robodata_pipeline_tests.handover.test_disk import contents, hand_over
from robodata_pipeline_tests.support.exported import ExportedSet
from robodata_pipeline_tests.support.hub import SIGNATURE, TOKEN, URL
from robodata_pipeline_tests.support.hub_uploads import UploadHub
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.s3 import S3Server
from robodata_pipeline_tests.support.takes import takes

pytestmark = pytest.mark.needs("huggingface_hub")
RECORDED = takes(3)


@pytest.fixture
def hub(workspace, monkeypatch):
    write_v2(workspace.source, RECORDED, ["top"])
    workspace.configure(exports=["lerobot"])
    with UploadHub() as hub:
        hub.point_client(monkeypatch, workspace.folder / "hf-home")
        yield hub


def assert_holds(workspace, hub, recorded, tag="v3.0"):
    version = workspace.published().manifest["version"]
    assert hub.branches["main"] == hub.branches[tag] == hub.branches[f"version-{version}"]
    fetched = hub.download(workspace.folder / f"fetched-{len(hub.commits)}")
    ExportedSet(fetched).assert_holds(recorded, TOP)
    assert f"{version} is whole" in workspace.robodata("verify", fetched)


@pytest.mark.parametrize("version", ["v3.0", "v2.1"])
def test_it_is_private_and_tagged_and_sent_once(workspace, hub, version):
    workspace.configure(exports={"lerobot": {"version": version}})
    assert "which is private" in hand_over(workspace, URL)
    assert hub.private is True and b'LeRobotDataset("lab/arm")' in hub.files()["README.md"]
    assert_holds(workspace, hub, RECORDED, version)
    before = dict(hub.branches), list(hub.received)
    hand_over(workspace, URL)
    assert (hub.branches, hub.received) == before


def test_it_is_public_on_request(workspace, hub):
    hand_over(workspace, URL, "--public", "--format", "shards")
    assert hub.private is False and "v3.0" not in hub.branches
    assert "is whole" in workspace.robodata("verify", hub.download(workspace.folder / "fetched"))


@pytest.mark.parametrize("private, options", [(False, []), (True, ["--public"])])
def test_a_repository_of_other_visibility_is_refused_at_once(workspace, hub, private, options):
    hub.create(private)
    assert "--public" in hand_over(workspace, URL, "--yes", *options, status=1)
    assert (hub.private, len(hub.commits), hub.received) == (private, 1, [])
    assert not os.path.exists("out")


def test_a_public_repository_that_appears_during_the_build_gets_nothing(workspace, hub):
    hub.refuse = lambda method, path: hub.create(private=False)
    assert "is public" in hand_over(workspace, URL, status=1)
    assert not hub.received


def test_files_there_are_changed_only_on_request(workspace, hub):
    hub.create(True, {"README.md": b"ours", "LICENSE": b"ours", "data/old[1].parquet": b"ours"})
    printed = hand_over(workspace, URL, status=1)
    assert "README.md, data/old[1].parquet. Nothing was changed" in printed
    assert len(hub.commits) == 1 and not hub.received
    hand_over(workspace, URL, "--yes")
    first = hub.branches["main"], workspace.published().manifest["version"]

    workspace.configure(exports=["lerobot"], episodes={"exclude": [1]})
    hand_over(workspace, URL, status=1)
    hand_over(workspace, URL, "--yes")
    assert_holds(workspace, hub, RECORDED[::2])
    assert hub.files()["LICENSE"] == b"ours" and hub.branches[f"version-{first[1]}"] == first[0]


@pytest.mark.parametrize("stop", ["/storage/", "/commit/", "/tag/"])
def test_an_interrupted_upload_goes_on(workspace, hub, stop):
    passes = iter([None, None] if stop == "/storage/" else [])
    hub.refuse = lambda method, path: next(passes, 400) if stop in path else None
    printed = hand_over(workspace, URL, status=1)
    assert "run the command again" in printed and SIGNATURE not in printed and TOKEN not in printed
    assert hub.received and "v3.0" not in hub.branches
    hub.refuse = lambda method, path: None
    hand_over(workspace, URL)
    assert_holds(workspace, hub, RECORDED)
    assert len(hub.received) == len(set(hub.received))


def test_a_missing_or_wrong_token_is_explained(workspace, hub, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    assert "hf auth login" in hand_over(workspace, URL, status=1) and not os.path.exists("out")
    monkeypatch.setenv("HF_TOKEN", "hf_another_dummy")
    assert "hf auth login" in hand_over(workspace, URL, status=1) and hub.private is None


@pytest.mark.needs("an S3 server")
def test_output_on_s3_gives_the_same_files(workspace, hub, monkeypatch, tmp_path_factory):
    formats = ("lerobot", "shards")
    for format in formats:
        hand_over(workspace, f"local/{format}", "--format", format)
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        server.start()
        for variable, value in server.environment.items():
            monkeypatch.setenv(variable, value)
        workspace.config["output"] = "s3://robots/out"
        workspace.save()
        for format in formats:
            hand_over(workspace, f"remote/{format}", "--format", format)
        hand_over(workspace, URL)
        assert "is whole" in workspace.robodata("verify", "s3://robots/out/arm")
    assert contents(workspace.folder / "remote") == contents(workspace.folder / "local")
    assert_holds(workspace, hub, RECORDED)
