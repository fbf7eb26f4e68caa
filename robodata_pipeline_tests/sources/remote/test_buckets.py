"""s3fs against SeaweedFS, and gcsfs against an emulator. A proxy counts the requests."""

import re
import threading
import time
from functools import partial
from operator import add
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import dagster as dg
import pytest

from robodata_pipeline.config.project import load_project
from robodata_pipeline.defs import sensors
from robodata_pipeline.defs.instance import prepare_home
from robodata_pipeline.sources.remote import bucket
from robodata_pipeline_tests.defs.test_automation import Daemon
from robodata_pipeline_tests.sources.remote.test_hub_faults import assert_ctrl_c_ends
from robodata_pipeline_tests.support.buckets import on_both_stores
from robodata_pipeline_tests.support.hdf5 import write_aloha
from robodata_pipeline_tests.support.hub import URL
from robodata_pipeline_tests.support.lerobot import table_path, write_v2
from robodata_pipeline_tests.support.published import assert_stats, joined
from robodata_pipeline_tests.support.s3 import KEY, SECRET, FlakyProxy
from robodata_pipeline_tests.support.takes import take, takes
from robodata_pipeline_tests.support.video_shards import assert_video_holds
from robodata_pipeline_tests.support.workspace import tree

pytestmark = pytest.mark.needs("an S3 server or an emulator of GCS")


class Prefix:
    def __init__(self, server, workspace):
        self.server, self.source = server, workspace.source
        self.key = f"{workspace.folder.name}/my arm"
        self.url, self._got = f"{server.scheme}://robots/{self.key}", []
        server.proxy.on_request = self.note

    def note(self, method, path):
        if is_download(method, path):
            self._got.append(unquote(urlsplit(path).path).partition(f"{self.key}/")[2])

    def upload(self):
        for path, content in tree(self.source).items():
            self.server.put(f"{self.key}/{path.relative_to(self.source)}", content)

    def fetched(self):
        names, self._got = sorted(self._got), []
        return names


@pytest.fixture
def prefix(server, workspace, monkeypatch):
    with FlakyProxy(server.endpoint) as server.proxy:
        monkeypatch.setenv(server.endpoint_variable, server.proxy.endpoint)
        yield Prefix(server, workspace)


def is_download(method, path, suffix=""):
    path = urlsplit(path).path
    return (
        method == "GET" and bool(re.match("/robots/.|/download/", path)) and path.endswith(suffix)
    )


@on_both_stores
def test_only_new_and_changed_objects_are_fetched(workspace, prefix):
    write_v2(workspace.source, takes(3), ["top"])
    prefix.upload()
    prefix.server.put(f"{prefix.key}2/meta/info.json", b"other")
    assert_stats(workspace.stats(path=prefix.url)["action"], joined(takes(3), "action"))
    first = prefix.fetched()
    assert len(first) == 6 and not any(name.endswith(".mp4") for name in first)

    published = workspace.build(path=f"{prefix.url}/")
    published.assert_holds(takes(3), ["top"])
    assert published.manifest["origin"] == {"url": prefix.url, "commit": None}
    assert [name[-10:] for name in prefix.fetched()] == [f"00000{n}.mp4" for n in range(3)]

    prefix.upload()  # the same content again
    assert workspace.status()["state"] == "current"

    changed = takes(3)
    changed[1].action[:] += 1
    table_path(workspace.source, 1).unlink()
    write_v2(workspace.source, changed, ["top"])
    prefix.upload()
    assert workspace.status()["state"] == "stale"
    assert prefix.fetched() == []
    workspace.build(path=prefix.url).assert_holds(changed, ["top"])
    assert prefix.fetched() == ["data/chunk-000/episode_000001.parquet"]
    for secret in (KEY, SECRET):
        assert not any(secret.encode() in content for content in tree(workspace.folder).values())


def test_one_object_is_a_source_and_a_cut_download_resumes(workspace, prefix, server, monkeypatch):
    write_aloha(workspace.source, takes(2))
    prefix.upload()
    size = (workspace.source / "episode_1.hdf5").stat().st_size
    monkeypatch.setattr(bucket, "_BYTES_PER_REQUEST", size // 4 + 1)
    got = []

    def fail_the_third(method, path):
        got.extend([path] * (is_download(method, path, ".hdf5")))
        return "half an answer" if len(got) >= 3 else None

    server.proxy.on_request = fail_the_third
    assert "cannot reach" in workspace.refusal(path=f"{prefix.url}/episode_1.hdf5")
    before = len(got)
    server.proxy.on_request = prefix.note
    published = workspace.build(path=f"{prefix.url}/episode_1.hdf5")
    published.assert_holds(takes(2)[1:], ["top", "wrist", "side"], tasks=[""] * 3)
    assert before >= 3 and prefix.fetched() == ["episode_1.hdf5"] * 2


@on_both_stores
def test_an_object_that_changes_midway_is_not_kept(workspace, prefix, server):
    write_aloha(workspace.source, [take(0)])
    prefix.upload()

    def replace_it(method, path):
        if is_download(method, path, ".hdf5"):
            server.proxy.on_request = prefix.note
            write_aloha(workspace.source, [take(0, 13)])
            prefix.upload()

    server.proxy.on_request = replace_it
    assert "changed while it was being fetched" in workspace.refusal(path=prefix.url)
    assert workspace.build(path=prefix.url).manifest["samples"] == 13


@on_both_stores
def test_a_source_is_built_within_a_download_budget(workspace, prefix):
    write_aloha(workspace.source, takes(3))
    prefix.upload()
    settings = {"path": prefix.url, "shards": "video", "download_budget": "600kB"}
    assert_video_holds(workspace.build(**settings), takes(3), ["top", "wrist", "side"])
    assert sum(map(len, tree(workspace.folder / ".robodata/cache/mirrors").values())) < 100_000
    prefix.fetched()
    workspace.build(**settings, chunk=3)
    assert prefix.fetched() == []


def is_table(method, path):
    return is_download(method, path, ".parquet")


@on_both_stores
def test_a_wrong_answer_is_not_kept(workspace, prefix, server):
    write_v2(workspace.source, takes(1), [])
    prefix.upload()
    faults = ["zeros"]

    def spoil_once(method, path):
        return faults.pop() if faults and is_table(method, path) else None

    server.proxy.on_request = spoil_once
    workspace.build(path=prefix.url).assert_holds(takes(1), [])
    assert not faults


def test_an_etag_need_not_be_an_md5(workspace, prefix, monkeypatch):
    write_v2(workspace.source, takes(2), [])
    prefix.upload()
    monkeypatch.setattr(bucket.Bucket, "listed_digest", lambda self, file: file.tag[::-1])
    workspace.build(path=prefix.url).assert_holds(takes(2), [])


def test_ctrl_c_ends_a_download_that_stands_still(workspace, prefix, server):
    write_v2(workspace.source, takes(2), [])
    prefix.upload()
    stalled, over = threading.Event(), threading.Event()

    def stall(method, path):
        if is_table(method, path):
            stalled.set()
            over.wait(60)

    server.proxy.on_request = stall
    try:
        assert_ctrl_c_ends(["stats", prefix.url], stalled)
    finally:
        over.set()


@on_both_stores
def test_mistakes_are_explained(workspace, prefix, monkeypatch):
    assert f"there is nothing at {prefix.url}" in workspace.refusal(path=prefix.url)
    assert "there is nothing at" in workspace.refusal(
        path=f"{prefix.server.scheme}://no-such-bucket/arm"
    )
    printed = workspace.robodata("add", f"s3://{KEY}:{SECRET}@robots/arm", status=1)
    assert "must look like s3://bucket/prefix" in printed and SECRET not in printed


def test_the_sensor_asks_seldom_once_all_is_up_to_date(workspace, hub, monkeypatch):
    hub.commit(write_v2(workspace.source, takes(1), []))
    workspace.configure(path=URL, watch=True)
    workspace.robodata("build")
    now, asked = time.time(), []
    home = prepare_home(load_project(workspace.config_file))
    with dg.DagsterInstance.from_config(str(home)) as instance:
        daemon = Daemon(workspace, instance)
        for seconds in (0, 21, 31, 79, 82):
            monkeypatch.setattr(sensors, "time", SimpleNamespace(time=partial(add, now, seconds)))
            hub.requests.clear()
            assert daemon.watch() == []
            asked.append(len(hub.requests))
    assert asked == [1, 1, 0, 0, 1]


def test_the_sensor_downloads_nothing_of_what_is_not_watched(workspace, hub):
    hub.commit(write_v2(workspace.source, takes(1), []))
    workspace.configure(path=URL)
    home = prepare_home(load_project(workspace.config_file))
    with dg.DagsterInstance.from_config(str(home)) as instance:
        daemon = Daemon(workspace, instance)
        loaded = daemon.definitions
        assert daemon.watch(loaded) == [] and hub.requests and not hub.fetched()
        hub.requests.clear()
        assert daemon.watch(loaded) == [] and not hub.requests


@pytest.mark.parametrize("place", ["hub", "s3"])
def test_the_sensor_and_schedules_notice_changes(workspace, prefix, hub, place):
    def record(count):
        write_v2(workspace.source, takes(count), [])
        prefix.upload() if place == "s3" else hub.commit(workspace.source)

    workspace.config["settle_seconds"] = 0
    workspace.configure(path=prefix.url if place == "s3" else URL, watch=True, schedule="0 2 * * *")
    home = prepare_home(load_project(workspace.config_file))
    with dg.DagsterInstance.from_config(str(home)) as instance:
        daemon = Daemon(workspace, instance)
        for count, tick in enumerate([daemon.watch, daemon.schedule], 2):
            record(count)
            assert tick() == [("arm", True)]
            workspace.published().assert_holds(takes(count), [])
            assert tick() == [] and daemon.reason == "arm: up to date"


def test_a_public_bucket_needs_no_credentials(workspace, prefix, server, monkeypatch):
    write_v2(workspace.source, takes(2), [])
    prefix.upload()
    for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(variable)
    monkeypatch.setenv("FSSPEC_S3_ANON", "true")
    # This bucket is private, so the proof is that the server is asked, and says no.
    process = workspace.start("stats", prefix.url)
    assert "is denied" in process.communicate()[0]
