"""What each kind of change costs. Decoding is counted where PyAV opens a file."""

import os
import re
from dataclasses import dataclass

import av
import pytest

from robodata_pipeline.storage import fingerprints
from robodata_pipeline_tests.support.lerobot import (
    table_of,
    table_path,
    video_path,
    write_table,
    write_v2,
    write_v3,
)
from robodata_pipeline_tests.support.media import write_video
from robodata_pipeline_tests.support.takes import picture, takes
from robodata_pipeline_tests.support.workspace import flip_byte, tree, truncate


@dataclass
class Work:
    decoded: list
    stats: bool
    shards: int


NOTHING = Work([], stats=False, shards=0)


@pytest.fixture
def rebuild(workspace, monkeypatch):
    """Builds four episodes into three shards. Returns a function that builds again."""
    opened, real_open = [], av.open

    def watched_open(path, mode="r", **options):
        opened.extend(re.findall(r"episode_(\d+)", str(path)) if mode == "r" else [])
        return real_open(path, mode, **options)

    def build(**settings):
        opened.clear()
        workspace.configure(**{"max_samples": 20} | settings)
        outcome = workspace.run_stages()
        decoded = sorted(set(map(int, opened)))
        assert outcome.catalog.decoded == len(decoded)
        return Work(decoded, not outcome.stats.reused, outcome.packed.written)

    monkeypatch.setattr(av, "open", watched_open)
    monkeypatch.setattr(fingerprints, "SETTLED_AFTER_NS", -(10**9))
    write_v2(workspace.source, takes())
    assert build() == Work([0, 1, 2, 3], stats=True, shards=3)
    return build


def test_nothing(workspace, rebuild, monkeypatch):
    monkeypatch.setattr(fingerprints, "_hash_files", None)
    manifest = workspace.folder / "out/arm/manifest.json"
    before = manifest.stat().st_mtime_ns
    assert rebuild() == NOTHING
    assert manifest.stat().st_mtime_ns == before


def test_touch(workspace, rebuild):
    for path in tree(workspace.source):
        os.utime(path, (1, 1))
    assert rebuild() == NOTHING


def test_source_moved(workspace, rebuild):
    assert rebuild(path=workspace.source.rename(workspace.folder / "moved")) == NOTHING


def test_workers(workspace, rebuild):
    workspace.config["workers"] = 2
    assert rebuild() == NOTHING


@pytest.mark.parametrize(
    ("setting", "shards"),
    [
        ({"chunk": 19}, 3),
        ({"seed": 19}, 3),
        ({"embodiment_id": 19}, 3),
        ({"max_samples": 30}, 2),
        ({"max_samples": 19}, 0),  # divides the samples as before
    ],
    ids=str,
)
def test_a_packing_setting(workspace, rebuild, setting, shards):
    old = workspace.published()
    kept = old.files()
    assert rebuild(**setting) == Work([], stats=False, shards=shards)
    workspace.published().assert_holds(takes())
    assert old.files() == kept


@pytest.mark.parametrize("image", [{"size": [40, 40]}, {"quality": 70}])
def test_image(rebuild, image):
    assert rebuild(image=image) == Work([0, 1, 2, 3], stats=False, shards=3)


def test_an_episode_added(workspace, rebuild):
    write_v2(workspace.source, takes(5))
    assert rebuild() == Work([4], stats=True, shards=4)
    workspace.published().assert_holds(takes(5))


def test_an_episodes_table_edited_behind_its_old_mtime(workspace, rebuild):
    edited = takes()
    edited[2].action[0] += 1
    path = table_path(workspace.source, 2)
    before = path.stat()
    write_table(path, table_of(edited[2]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert rebuild() == Work([], stats=True, shards=3)
    workspace.published().assert_holds(edited)


def test_an_episodes_videos_edited(workspace, rebuild):
    edited = takes()
    edited[1].marks += 500
    for camera in ("top", "wrist"):
        images = (picture(mark, camera) for mark in edited[1].marks)
        write_video(video_path(workspace.source, 1, camera), images)
    assert rebuild() == Work([1], stats=False, shards=3)
    workspace.published().assert_holds(edited)


def test_an_instruction_edited(workspace, rebuild):
    write_v2(workspace.source, takes(), tasks=["a", "b", "c"])
    assert rebuild() == Work([], stats=False, shards=3)
    workspace.published().assert_holds(takes(), tasks=["a", "b", "c"])


def test_an_episode_removed(workspace, rebuild):
    write_v2(workspace.source, takes(3))
    assert rebuild() == Work([], stats=True, shards=2)
    workspace.published().assert_holds(takes(3))


def test_an_episode_deselected_and_back(workspace, rebuild):
    first = workspace.published().manifest
    assert rebuild(episodes={"exclude": [0]}) == Work([], stats=True, shards=3)
    workspace.published().assert_holds(takes()[1:])
    assert rebuild() == Work([], stats=True, shards=0)
    assert workspace.published().manifest == first


@pytest.mark.parametrize("spoil", [os.unlink, truncate])
@pytest.mark.parametrize(("name", "shards"), [("shard-00001.tar", 1), ("stats.json", 0)])
def test_a_published_file_lost(workspace, rebuild, spoil, name, shards):
    whole = workspace.published().files()
    spoil(workspace.published().version_folder / name)
    assert rebuild() == Work([], stats=False, shards=shards)
    assert workspace.published().files() == whole


def test_good_episodes_are_kept_when_a_bad_one_stops_the_build(workspace, rebuild):
    write_v2(workspace.source, takes(6))
    video_path(workspace.source, 5).rename(aside := workspace.folder / "aside.mp4")
    workspace.refusal()
    aside.rename(video_path(workspace.source, 5))
    assert rebuild().decoded == [5]


@pytest.mark.parametrize("at", [0, 700, -40, -1])
def test_a_damaged_cache_never_reaches_a_shard(workspace, rebuild, at):
    for path in tree(workspace.folder / ".robodata/cache"):
        flip_byte(path, at % path.stat().st_size)
    rebuild(seed=1)
    workspace.published().assert_holds(takes())


def test_v3_decodes_only_the_episodes_of_changed_files(workspace):
    write_v3(workspace.source, takes(4), {"top": 2})
    workspace.build()
    write_v3(workspace.source, takes(6), {"top": 2})
    assert workspace.run_stages().catalog.decoded == 2
    workspace.published().assert_holds(takes(6), ["top"])


def test_a_warnings_wording_is_no_part_of_a_version(workspace, monkeypatch):
    from robodata_pipeline.ingest import catalog

    write_v2(workspace.source, takes())
    before = workspace.build().manifest
    monkeypatch.setattr(catalog, "oddities", lambda *_: ["said another way"])
    assert workspace.run_stages().packed.written == 0
    after = workspace.published()
    assert after.manifest["version"] == before["version"]
    assert (
        after.manifest["warnings"] == after.json("manifest.json")["warnings"] != before["warnings"]
    )
    assert "is whole" in workspace.robodata("verify", "arm")


def test_the_manifest_warns_of_a_dead_camera_until_it_is_mended(workspace):
    write_v2(workspace.source, recorded := takes())
    path = video_path(workspace.source, 1)
    live = path.read_bytes()
    write_video(path, [picture(7)] * len(recorded[1]))
    warning = "camera 'observation.images.top' is frozen in 1 of 4 episodes: 1"
    assert warning in workspace.build().manifest["warnings"]
    path.write_bytes(live)
    assert warning not in workspace.build().manifest["warnings"]
