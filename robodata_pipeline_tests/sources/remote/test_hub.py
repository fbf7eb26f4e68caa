"""The real huggingface_hub client, against a server on loopback."""

import json
import logging
import os
import shutil
import subprocess
import sys
import threading

import pytest

from robodata_pipeline import open_episodes
from robodata_pipeline.sources.remote import hub as client
from robodata_pipeline_tests.support.hub import SIGNATURE, TOKEN, URL
from robodata_pipeline_tests.support.lerobot import table_path, video_path, write_v2
from robodata_pipeline_tests.support.published import Published, assert_stats, joined
from robodata_pipeline_tests.support.takes import read_picture, takes
from robodata_pipeline_tests.support.workspace import ROBODATA, running, tree, until

pytestmark = pytest.mark.needs("huggingface_hub")

META = ["meta/episodes.jsonl", "meta/info.json", "meta/tasks.jsonl"]


@pytest.fixture
def commit(workspace, hub):
    write_v2(workspace.source, takes(4))
    (workspace.source / "README.md").write_text("An arm.")
    return hub.commit(workspace.source)


def tables(*numbers):
    return [f"data/chunk-000/episode_{number:06d}.parquet" for number in numbers]


def videos(*numbers, cameras=("top", "wrist")):
    return [
        f"videos/chunk-000/observation.images.{camera}/episode_{number:06d}.mp4"
        for camera in cameras
        for number in numbers
    ]


VIDEO = videos(1)[0]


def test_each_command_fetches_only_what_is_new_to_it(workspace, hub, commit):
    assert_stats(workspace.stats(path=URL)["action"], joined(takes(4), "action"))
    assert hub.fetched() == tables(0, 1, 2, 3) + META

    assert "lerobot, 4 episodes" in workspace.robodata("add", URL)
    assert hub.fetched() == videos(0, 1, 2)
    assert "at least 2 files" in workspace.status()["reasons"][1]
    assert hub.fetched() == []

    workspace.robodata("build")
    assert hub.fetched() == videos(3)
    published = workspace.published()
    published.assert_holds(takes(4))
    assert published.manifest["origin"] == {"url": URL, "commit": commit}

    workspace.robodata("verify", "arm", "--source")
    workspace.robodata("report", "arm")
    workspace.robodata("pack", "--src", URL, "--out", "flat", "--workers", 1)
    Published(workspace.folder / "flat").assert_holds(takes(4))
    assert workspace.status()["state"] == "current"
    assert hub.fetched() == []


def test_a_new_commit_costs_its_new_episode(workspace, hub, commit):
    workspace.build(path=URL)
    hub.fetched()
    newer = hub.commit(write_v2(workspace.source, takes(5)))
    status = workspace.status()
    assert status["state"] == "stale" and newer[:7] in status["reasons"][0]
    assert workspace.run_stages().catalog.decoded == 1
    assert hub.fetched() == tables(4) + META[:1] + videos(4)
    workspace.published().assert_holds(takes(5))


def test_a_commit_that_changes_no_episode_keeps_the_version(workspace, hub, commit):
    version = workspace.build(path=URL).manifest["version"]
    hub.fetched()
    (workspace.source / "README.md").write_text("A fine arm.")
    newer = hub.commit(workspace.source)
    assert workspace.status()["reasons"] == ["the manifest names another commit or URL"]
    assert workspace.run_stages().packed.written == 0
    manifest = workspace.published().manifest
    assert (manifest["version"], manifest["origin"]["commit"]) == (version, newer)
    assert workspace.status()["state"] == "current"
    assert hub.fetched() == []


def test_a_pinned_commit_that_is_here_needs_no_network(workspace, hub, commit):
    workspace.build(path=URL)
    hub.commit(write_v2(workspace.source, takes(5)))
    hub.requests.clear()
    workspace.build(path=f"{URL}@{commit}").assert_holds(takes(4))
    assert workspace.status()["state"] == "current"
    workspace.stats(path=f"{URL}@{commit}")
    assert hub.requests == []


def test_offline_a_branch_stays_where_it_was(workspace, hub, commit, monkeypatch):
    workspace.build(path=URL, cameras=["top"])
    hub.commit(write_v2(workspace.source, takes(5)))
    hub.requests.clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    workspace.build(path=URL, cameras=["top"], chunk=3).assert_holds(takes(4), ["top"])
    assert "HF_HUB_OFFLINE is set" in workspace.refusal(path=URL)
    assert hub.requests == []


@pytest.mark.parametrize("revision", ["v2.1", "refs/pr/3", "try%2Fagain"])
def test_revisions_and_folders(workspace, hub, revision):
    write_v2(workspace.source / "two arms/ü #1", takes(2), [])
    hub.commit(workspace.source, revision.replace("%2F", "/"))
    workspace.build(path=f" HF://datasets/lab/arm@{revision}/two arms/ü #1/").assert_holds(
        takes(2), []
    )


def test_a_killed_download_goes_on_from_its_last_byte(workspace, hub, commit):
    half, killed = video_path(workspace.source, 1).stat().st_size // 2, threading.Event()

    def stall(name, content):
        yield content[:half] if name == VIDEO else content
        if name == VIDEO:
            killed.wait(60)

    def only_that_is_unfinished():
        blobs = list(workspace.folder.glob(".robodata/cache/mirrors/*/blobs/*"))
        parts = [blob for blob in blobs if blob.suffix]
        return len(hub.sent) == 15 and len(parts) == 1 and parts[0].stat().st_size == half

    hub.send = stall
    workspace.configure(path=URL)
    with running([*ROBODATA, "pack", "--src", URL, "--out", "flat"]) as process:
        until(lambda: len(hub.sent) == 15)
        until(lambda: _quietly(only_that_is_unfinished))
        assert process.poll() is None
    killed.set()
    assert process.returncode == -9 and not (workspace.folder / "flat/manifest.json").exists()

    hub.send, hub.sent = lambda name, content: [content], []
    workspace.build(path=URL).assert_holds(takes(4))
    assert hub.sent == [(VIDEO, half)]


def _quietly(condition):
    try:
        return condition()
    except FileNotFoundError:  # it was finished meanwhile
        return False


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_cut_connection_is_taken_up_again(workspace, hub, commit, honours_ranges):
    def cut_once(name, content):
        return [content[:500] if name == VIDEO and hub.sent.count((VIDEO, 500)) < 1 else content]

    hub.send, hub.honours_ranges = cut_once, honours_ranges
    workspace.build(path=URL).assert_holds(takes(4))
    assert [start for name, start in hub.sent if name == VIDEO] == [0, 500]


def test_large_files_come_in_ranges(workspace, hub, commit, monkeypatch):
    monkeypatch.setattr(client, "_BYTES_PER_REQUEST", 1000)
    workspace.build(path=URL, episodes={"include": [1]}).assert_holds(takes(4)[1:2])
    size = video_path(workspace.source, 1).stat().st_size
    assert size > 1000
    assert [start for name, start in hub.sent if name == VIDEO] == list(range(0, size, 1000))


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda content: [], "cannot reach hf://datasets/lab/arm"),
        (lambda content: [bytes(len(content))], "arrived damaged"),
        (lambda content: 403, "answered 403"),
    ],
)
def test_a_failed_download_makes_no_episode_bad_and_tells_no_secret(
    workspace, hub, commit, monkeypatch, caplog, answer, message
):
    monkeypatch.setattr("robodata_pipeline.storage.retrying.RETRY_SECONDS", 0.1)
    caplog.set_level(logging.WARNING)
    hub.send = lambda name, content: answer(content) if name == VIDEO else [content]
    workspace.configure(path=URL, max_bad_fraction=1)
    printed = workspace.robodata("build", status=1)
    assert message in printed

    hub.send = lambda name, content: [content]
    printed += workspace.robodata("build") + caplog.text
    workspace.published().assert_holds(takes(4))
    for secret in (TOKEN, SIGNATURE):
        assert secret not in printed
        assert not any(secret.encode() in content for content in tree(workspace.folder).values())


def test_the_disk_is_checked_first(workspace, hub, commit, monkeypatch):
    workspace.stats(path=URL)
    hub.fetched()
    full = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: full)
    assert "fetching 8 files will take about" in workspace.refusal(path=URL)
    assert hub.fetched() == []


def test_gc_frees_old_commits_and_keeps_what_is_used(workspace, hub, commit):
    workspace.build(path=URL)
    old = table_path(workspace.source, 0).read_bytes()
    shutil.rmtree(workspace.source)
    hub.commit(write_v2(workspace.source, takes(4)[1:]))
    workspace.run_stages()
    mirrors = workspace.folder / ".robodata/cache/mirrors"
    assert old in tree(mirrors).values()
    assert "fetched files that no dataset uses" in workspace.robodata("gc", "--yes")
    assert old not in tree(mirrors).values()
    assert len(list(mirrors.glob("*/snapshots/*"))) == 1
    hub.fetched()
    workspace.build(path=URL, image={"quality": 80}).assert_holds(takes(4)[1:])
    assert hub.fetched() == []

    workspace.config["datasets"].clear()
    workspace.configure("other")
    workspace.robodata("gc", "--yes")
    assert not any(tree(mirrors).values())


def test_a_damaged_mirror_is_mended(workspace, hub, commit):
    workspace.build(path=URL)
    hub.fetched()
    (files,) = workspace.folder.glob(".robodata/cache/mirrors/*/snapshots/*/files/arm")
    os.truncate(files / VIDEO, 100)
    (files / tables(0)[0]).resolve().unlink()
    shutil.rmtree(files / "meta")
    (files.parents[1] / "listing.json").write_text("{")
    workspace.build(path=URL, image={"quality": 80}).assert_holds(takes(4))
    assert hub.fetched() == [*tables(0), VIDEO]


def test_two_builds_at_once_fetch_nothing_twice(workspace, hub, commit):
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    pack = [*ROBODATA, "pack", "--workers", 1, "--src", URL, "--out"]
    with running([*pack, "a"], **piped) as one, running([*pack, "b"], **piped) as other:
        printed = one.communicate()[0] + other.communicate()[0]
    assert (one.returncode, other.returncode) == (0, 0), printed
    assert hub.fetched() == tables(0, 1, 2, 3) + META + videos(0, 1, 2, 3)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("lerobot/pusht", "give hf://datasets/lerobot/pusht"),
        ("hf://lab/arm", "Did you mean hf://datasets/lab/arm?"),
        ("hf://datasets/lab/leg", "no dataset lab/leg. If it is private, log in"),
        (f"{URL}@nightly", "no branch, tag or commit 'nightly'"),
        (f"{URL}/nowhere", "lab/arm has no nowhere"),
        (f"{URL}/videos", f"{URL}/videos holds no dataset of a known format"),
        (f"{URL}/../..", "cannot have `.` or `..`"),
        (f"hf://me:{TOKEN}@datasets/lab/arm", "must look like hf://datasets/owner/name"),
        (f"{URL}?token={TOKEN}", "must look like hf://datasets/owner/name"),
    ],
)
def test_mistakes_are_explained(workspace, hub, commit, path, message):
    for printed in (workspace.robodata("add", path, status=1), workspace.refusal(path=path)):
        assert message in printed
        assert TOKEN not in printed


def test_a_listing_cannot_lead_out_of_the_mirror(workspace, hub, commit):
    hub.commits[commit]["../../stray.json"] = json.dumps({}).encode()
    assert "which no file can be called" in workspace.refusal(path=URL)


def test_without_the_extra(workspace, hub, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub.constants", None)
    assert "pip install '.[hub]'" in workspace.refusal(path=URL)


def test_open_episodes_fetches_only_the_chosen_episodes(workspace, hub, commit):
    (episode,) = open_episodes(URL, cameras=["top"], episodes={"include": [2]})
    assert read_picture(episode.images("top")[3]) == (takes(4)[2].marks[3], "top")
    assert hub.fetched() == sorted([*META, *tables(2), *videos(2, cameras=["top"])])
