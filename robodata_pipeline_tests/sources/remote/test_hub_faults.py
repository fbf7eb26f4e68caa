"""A Hub that is gated, busy, silent or wrong, and one whose version tag differs from `main`."""

import json
import shutil
import signal
import subprocess
import threading
import time

import pytest

from robodata_pipeline.sources.remote import hub as client
from robodata_pipeline.sources.remote.base import RemoteFile
from robodata_pipeline.storage import retrying
from robodata_pipeline_tests.support.hub import URL
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import TASKS, takes
from robodata_pipeline_tests.support.workspace import ROBODATA, running

pytestmark = pytest.mark.needs("huggingface_hub")

REQUESTS = ["revision", "tree", "resolve"]
MIRROR = ".robodata/cache/mirrors/*"


@pytest.fixture(autouse=True)
def commit(workspace, hub):
    retrying._log_once.cache_clear()
    return hub.commit(write_v2(workspace.source, takes(2), []))


def assert_builds(workspace):
    workspace.build(path=URL).assert_holds(takes(2), [])


def test_a_gated_dataset_builds_once_access_is_given(workspace, hub):
    hub.is_gated = True
    assert "is gated. Ask for access" in workspace.refusal(path=URL)
    assert not list(workspace.folder.glob(f"{MIRROR}/snapshots/*"))
    hub.is_gated = False
    assert_builds(workspace)


def test_a_cache_with_a_masked_listing_heals(workspace, hub, monkeypatch):
    def unchecked(self, commit):
        return {
            f"arm/{name}": RemoteFile(len(content), "0" * 40, "*" * 64)
            for name, content in hub.commits[commit].items()
        }

    hub.is_gated = True
    with monkeypatch.context() as patch:
        patch.setattr(client.Hub, "files", unchecked)
        assert "is gated" in workspace.refusal(path=URL)
    (listing,) = workspace.folder.glob(f"{MIRROR}/snapshots/*/listing.json")
    assert "****" in listing.read_text()
    hub.is_gated = False
    assert_builds(workspace)


@pytest.mark.parametrize("times", [1, 100])
@pytest.mark.parametrize("spoilt", ["meta/tasks.jsonl", "data/chunk-000/episode_000001.parquet"])
def test_a_wrong_answer_for_a_file_is_not_kept(workspace, hub, spoilt, times):
    def send(name, content):
        is_wrong = name == spoilt and hub.sent.count((name, 0)) <= times
        return [content.swapcase() if is_wrong else content]

    hub.send = send
    if times > 1:
        assert f"{spoilt} arrived damaged" in workspace.refusal(path=URL)
        times = 0
    assert_builds(workspace)


def test_a_cache_with_a_wrong_small_file_heals(workspace, hub):
    workspace.stats(path=URL)
    (snapshot,) = workspace.folder.glob(f"{MIRROR}/snapshots/*")
    tasks = snapshot / "files/arm/meta/tasks.jsonl"
    assert TASKS[0] in tasks.read_text()
    tasks.write_text(tasks.read_text().replace(TASKS[0], TASKS[0].upper()))
    (snapshot / "checked").unlink()
    hub.fetched()
    assert_builds(workspace)
    assert hub.fetched() == ["meta/tasks.jsonl"]


@pytest.mark.parametrize(
    ("what", "value"),
    [
        ("revision", "Sign in"),
        ("revision", {"sha": None}),
        ("revision", {"sha": "../main"}),
        ("tree", {"error": "Sign in"}),
        ("tree", [{"type": "file", "path": "meta/info.json", "size": 1, "oid": ""}]),
    ],
    ids=json.dumps,
)
def test_an_answer_that_is_not_the_hubs_is_not_kept(workspace, hub, what, value):
    hub.intercept = lambda asked: asked == what and (200, value)
    assert "is not one that the Hub gives" in workspace.refusal(path=URL)
    hub.intercept = lambda asked: None
    assert_builds(workspace)


@pytest.mark.parametrize("what", REQUESTS)
@pytest.mark.parametrize(
    ("fault", "note"),
    [
        ((429, None, {"RateLimit": '"api";r=0;t=0'}), "its rate limit. Waiting 1 s"),
        ((503, None, {"Retry-After": "0"}), "Waiting 1 s"),
        ((502,), "answered 502"),
        ("silence", "(ReadTimeout). Trying again"),
    ],
    ids=["rate limit", "busy", "error", "silence"],
)
def test_every_request_is_repeated_and_says_so(
    workspace, hub, monkeypatch, caplog, what, fault, note
):
    monkeypatch.setattr(client, "_SECONDS_TO_ANSWER", 0.5)
    faults = [fault]

    def intercept(asked):
        if asked == what and faults:
            return time.sleep(2) if faults.pop() == "silence" else fault
        return None

    hub.intercept = intercept
    assert_builds(workspace)
    assert note in caplog.text


def test_a_wait_of_hours_is_not_begun(workspace, hub):
    hub.intercept = lambda asked: (429, None, {"Retry-After": "7200"})
    assert "its rate limit. Try later" in workspace.refusal(path=URL)


def assert_ctrl_c_ends(arguments, stalled):
    """Runs a command until `stalled` is set, interrupts it, and returns what it printed."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # A shell's background jobs ignore SIGINT, and a child would inherit that.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with running([*ROBODATA, *arguments], **options) as process:
        signal.signal(signal.SIGINT, handler)
        assert stalled.wait(120)
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        printed = process.communicate(timeout=10)[0]
    assert process.returncode == 130 and "Traceback" not in printed, printed
    return printed


@pytest.mark.parametrize(
    ("command", "what", "is_silent"),
    [("stats", "tree", True), ("stats", "resolve", True), ("build", "resolve", False)],
)
def test_ctrl_c_ends_a_wait_at_once(workspace, hub, command, what, is_silent):
    stalled, over = threading.Event(), threading.Event()

    def intercept(asked):
        if asked != what:
            return None
        stalled.set()
        over.wait(60 if is_silent else 0)
        return 429, None, {"RateLimit": '"resolvers";r=0;t=280'}

    hub.intercept = intercept
    workspace.configure(path=URL)
    printed = assert_ctrl_c_ends([command, URL if command == "stats" else "arm"], stalled)
    over.set()
    assert is_silent or "Waiting 281 s" in printed
    hub.intercept = lambda asked: None
    assert_builds(workspace)


@pytest.mark.parametrize("tag", ["v3.0", "v2.1"])
def test_add_says_where_lerobots_tag_has_other_data(workspace, hub, commit, tag):
    hub.branches[tag] = commit
    (workspace.source / "README.md").write_text("An arm.")
    hub.commit(workspace.source)
    assert "the tag" not in workspace.robodata("add", URL, "--name", "same")

    shutil.rmtree(workspace.source)
    hub.commit(write_v2(workspace.source, takes(3), []))
    printed = workspace.robodata("add", URL, "--name", "longer")
    assert f"lerobot reads the tag {tag}, which differs from `main` in 2 files" in printed
    assert f"set its `path` to {URL}@{tag}" in printed
    printed = workspace.robodata("add", f"{URL}@{tag}", "--name", "tagged")
    assert "2 episodes" in printed and "the tag" not in printed
