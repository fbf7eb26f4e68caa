import json
import os
import shutil

import pytest

from robodata_pipeline.ingest import plan
from robodata_pipeline.pipeline import changes, tree_fingerprint
from robodata_pipeline.storage import fingerprints
from robodata_pipeline_tests.support.lerobot import video_path, write_v2
from robodata_pipeline_tests.support.takes import TASKS, take, takes
from robodata_pipeline_tests.support.workspace import tree, truncate


@pytest.fixture
def built(workspace, monkeypatch):
    for module in (tree_fingerprint, fingerprints):
        monkeypatch.setattr(module, "SETTLED_AFTER_NS", 0)
    write_v2(workspace.source, takes())
    return workspace.build()


def test_before_the_first_build_it_foresees_the_work_and_writes_nothing(workspace):
    write_v2(workspace.source, takes())
    workspace.configure()
    before = tree(workspace.folder)
    work = workspace.status()["work"]
    assert "decode up to 4 of 4 episodes" in workspace.robodata("status")
    assert tree(workspace.folder) == before
    size = sum(info["size"] for info in workspace.build().manifest["shard_info"].values())
    assert work["output_bytes"] == pytest.approx(size, rel=0.2)


@pytest.mark.parametrize("shards", [True, "video", False])
def test_the_estimate_follows_the_format(workspace, shards):
    write_v2(workspace.source, [take(number, 300) for number in range(2)])
    workspace.configure(shards=shards)
    work = workspace.status()["work"]
    size = sum(
        info["size"] for info in workspace.build(shards=shards).manifest["shard_info"].values()
    )
    cache = sum(
        path.stat().st_size for path in workspace.folder.glob(".robodata/cache/entries/*/*")
    )
    waiting = size if shards == "video" else 0
    assert work["output_bytes"] == pytest.approx(size, rel=0.3)
    assert work["cache_bytes"] == pytest.approx(cache + waiting, rel=0.3)


@pytest.mark.parametrize(
    ("settings", "episodes", "decoded"),
    [({"chunk": 3}, 4, 0), ({}, 5, 1), ({"image": {"quality": 70}}, 4, 4), ({"fps": 20}, 4, 4)],
)
def test_it_counts_the_videos_that_must_be_encoded(workspace, settings, episodes, decoded):
    write_v2(workspace.source, takes(), ["top"])
    workspace.build(shards="video")
    write_v2(workspace.source, takes(episodes), ["top"])
    workspace.configure(shards="video", **settings)
    workspace.robodata("episodes", "arm")  # which caches the frames' hashes, but no video
    assert workspace.status()["work"]["episodes_to_decode"] == decoded


@pytest.mark.parametrize(
    ("where", "recorded", "tagged", "kept", "decoded"),
    [
        ("episode != 1 and episode != 2", 5, {}, 3, 1),
        ("episode != 1 and episode != 2", 4, {0: {"tags": {"by": "bob"}}}, 2, 0),
        ("episode in (1, 2)", 4, {}, 2, 2),
    ],
)
def test_it_counts_only_what_where_keeps(workspace, where, recorded, tagged, kept, decoded):
    write_v2(workspace.source, takes(), ["top"])
    workspace.build(shards="video", where="episode != 1 and episode != 2")
    write_v2(workspace.source, takes(recorded), ["top"])
    (workspace.folder / "edits.yaml").write_text(json.dumps({"episodes": tagged}))
    workspace.configure(shards="video", where=where, edits="edits.yaml")
    work = workspace.status()["work"]
    assert (work["episodes"], work["episodes_to_decode"]) == (kept, decoded)


def test_up_to_date_needs_neither_the_cache_nor_a_listing(workspace, built, monkeypatch):
    shutil.rmtree(workspace.folder / ".robodata/cache")
    monkeypatch.delattr(changes, "make_plan")
    found = workspace.status()
    assert (found["state"], found["folder"]) == ("current", str(built.version_folder))


CHANGES = {
    "1 episode new": lambda w: write_v2(w.source, takes(5)),
    "1 episode fewer": lambda w: write_v2(w.source, takes(3)),
    "settings changed: chunk": lambda w: w.configure(chunk=3),
    "other settings, normalization": lambda w: w.configure(normalization={"method": "none"}),
    "other tasks": lambda w: write_v2(w.source, takes(), tasks=TASKS[::-1]),
    "tfrecord export": lambda w: w.configure(exports=["tfrecord"]),
    "output is gone": lambda w: shutil.rmtree(w.folder / "out"),
    "shard-00000.tar is missing": lambda w: (
        w.published().version_folder / "shard-00000.tar"
    ).unlink(),
}


@pytest.mark.parametrize("reason", CHANGES)
def test_each_change_has_its_reason_until_a_build(workspace, built, reason):
    CHANGES[reason](workspace)
    found = workspace.status()
    assert found["state"] == "stale" and reason in " ".join(found["reasons"])
    assert found["work"]["episodes_to_decode"] == (reason == "1 episode new")
    workspace.robodata("build")
    assert workspace.status()["state"] == "current"


def test_touching_and_moving_change_nothing(workspace, built):
    os.utime(video_path(workspace.source, 0))
    assert workspace.status()["state"] == "current"
    workspace.configure(path=workspace.source.rename(workspace.folder / "moved"))
    assert workspace.status()["state"] == "current"


def test_a_large_file_is_never_hashed(workspace, built, monkeypatch):
    os.utime(video_path(workspace.source, 0))
    monkeypatch.setattr(plan, "HASHED_IN_A_DRY_RUN", 100)
    monkeypatch.delattr(fingerprints, "_hash_files")
    assert workspace.status()["work"]["episodes_to_decode"] == 1


def test_what_cannot_be_built_says_why(workspace, built):
    truncate(video_path(workspace.source, 2), 500)
    workspace.refusal()
    found = workspace.status(status=1)
    assert found["state"] == "broken" and "episode 2" in found["reasons"][0]
    assert found["version"] == built.manifest["version"]


@pytest.mark.parametrize(
    "settings",
    [
        {"schedule": "0 25 * * *"},
        {"action_form": {"dimensions": 0}},
        {"normalization": {"stats": "sorce"}},
    ],
    ids=str,
)
def test_a_mistake_shows_before_any_build(workspace, settings):
    write_v2(workspace.source, takes(1), [])
    workspace.configure(**settings)
    assert workspace.status(status=1)["state"] == "broken"
