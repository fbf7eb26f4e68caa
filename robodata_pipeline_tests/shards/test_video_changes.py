"""A change to a dataset of video shards encodes and writes only what it concerns."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest

from robodata_pipeline.media import mp4, video
from robodata_pipeline_tests.support.lerobot import write_v2, write_v3
from robodata_pipeline_tests.support.published import Published
from robodata_pipeline_tests.support.takes import take
from robodata_pipeline_tests.support.video_shards import assert_video_holds
from robodata_pipeline_tests.support.workspace import Workspace, flip_byte

TAKES = [take(number, 9 + number % 3) for number in range(12)]
VIDEO = {"shards": "video", "max_samples": 25}  # two episodes in a shard


@pytest.fixture
def work(monkeypatch):
    """Counts the videos that are really decoded and encoded."""
    counts = Counter()

    def count(owner, method, name):
        original = getattr(owner, method)
        monkeypatch.setattr(owner, method, lambda *args: counts.update([name]) or original(*args))

    count(video.VideoDecoder, "frames", "decoded")
    count(mp4.H264Encoder, "finish", "encoded")
    return counts


def write(workspace, some):
    write_v2(workspace.source, some, cameras=("top",))


def edit(workspace, edits):
    (workspace.folder / "edits.yaml").write_text(json.dumps({"episodes": edits}))
    return {"edits": str(workspace.folder / "edits.yaml")}


def test_a_first_build_decodes_each_video_once_even_with_trims(workspace, work):
    write(workspace, TAKES)
    settings = edit(workspace, {"3": {"keep": [2, 7]}})
    published = workspace.build(**VIDEO, **settings, transforms={"shift_action": {"steps": 1}})
    assert work == {"decoded": 12, "encoded": 12}
    assert published.manifest["samples"] < sum(map(len, TAKES)) - 12


@pytest.mark.parametrize(
    ("settings", "edits", "videos", "shards"),
    [
        ({"normalization": {"method": "quantile"}, "chunk": 3, "seed": 5}, {}, 0, 0),
        ({"action_form": {"kind": "delta", "force": True}}, {}, 0, 0),
        ({}, {"0": {"instruction": "a new one"}}, 0, 1),
        ({"transforms": {"select": {"state": [0, 1]}}}, {}, 0, 6),
        ({}, {"5": {"keep": [1, 8]}}, 1, 1),
        ({}, {"5": {"drop": True}}, 0, 1),
        ({"max_samples": 50}, {}, 0, 3),
        ({"image": {"quality": 80}}, {}, 12, 6),
    ],
)
def test_a_change_costs_only_what_it_concerns(workspace, work, settings, edits, videos, shards):
    write(workspace, TAKES)
    before = workspace.build(**VIDEO)
    work.clear()
    workspace.configure(**VIDEO | settings | edit(workspace, edits))
    result = workspace.run_stages()
    assert (work["decoded"], work["encoded"], result.packed.written) == (videos, videos, shards)
    assert result.packed.manifest.version != before.manifest["version"]
    assert workspace.status()["state"] == "current"


@pytest.mark.parametrize("shards", ["video", False])
def test_the_cache_keeps_no_frames(workspace, shards):
    long = [take(number, 200) for number in range(2)]
    write(workspace, long)
    workspace.build(shards=shards)
    entries = (workspace.folder / ".robodata").glob("cache/**/*")
    assert 0 < sum(file.stat().st_size for file in entries if file.is_file()) < 400 * 200


@pytest.mark.parametrize("seed", range(3))
def test_any_history_gives_the_bytes_of_a_fresh_build(workspace, seed):
    random, count, edits = np.random.default_rng(seed), 8, {}
    for _ in range(6):
        number = str(random.integers(count))
        match random.integers(4):
            case 0:
                count = min(count + 1, len(TAKES))
            case 1:
                edits[number] = {"drop": True}
            case 2:
                edits[number] = {"keep": [int(random.integers(4)), 8]}
            case 3:
                edits[number] = {"instruction": f"text {random.integers(3)}"}
        write(workspace, TAKES[:count])
        settings = VIDEO | edit(workspace, edits) | {"validation_fraction": 0.3 * (seed % 2)}
        grown = workspace.build(**settings)
    (elsewhere := workspace.folder / "elsewhere").mkdir()
    fresh = Workspace(elsewhere)
    fresh.config["workers"] = 2
    assert fresh.build(path=workspace.source, **settings).files() == grown.files()


@pytest.mark.parametrize("harm", ["shard deleted", "video flipped", "index flipped", "no cache"])
def test_a_damaged_version_is_repaired_to_the_byte(workspace, harm):
    write(workspace, TAKES[:4])
    published = workspace.build(**VIDEO)
    before, shard = published.files(), published.version_folder / "shard-00001.tar"
    match harm:
        case "shard deleted":
            shard.unlink()
        case "video flipped":
            flip_byte(shard, shard.read_bytes().rindex(b"mdat") + 900)
        case "index flipped":
            flip_byte(published.version_folder / "index.npz", 500)
        case "no cache":
            shutil.rmtree(workspace.folder / ".robodata")
    assert workspace.build(**VIDEO).files() == before


def test_a_damaged_video_is_not_copied_into_the_next_version(workspace, work):
    write(workspace, TAKES[:2])
    shard = workspace.build(**VIDEO).version_folder / "shard-00000.tar"
    flip_byte(shard, shard.read_bytes().rindex(b"mdat") + 900)
    work.clear()
    published = workspace.build(**VIDEO, **edit(workspace, {"0": {"instruction": "another"}}))
    assert work["encoded"] == 1
    assert_video_holds(published, TAKES[:2], ("top",))


@pytest.mark.parametrize("frames_are_checked", [False, True])
def test_a_disk_too_small_for_the_videos_stops_the_build_early(
    workspace, work, monkeypatch, frames_are_checked
):
    write(workspace, TAKES)
    if frames_are_checked:
        workspace.build(shards=False)
    with monkeypatch.context() as patch:
        nearly_full = shutil.disk_usage(".")._replace(free=20_000)
        patch.setattr(shutil, "disk_usage", lambda folder: nearly_full)
        assert "the cache and the shards will take about" in workspace.refusal(**VIDEO)
    assert 0 < work["encoded"] < 12
    workspace.build(**VIDEO)
    assert work["encoded"] == 12


def test_a_file_that_episodes_share_is_opened_once_for_each_job(workspace, monkeypatch):
    write_v3(workspace.source, TAKES, {"top": 100})
    monkeypatch.setattr("robodata_pipeline.core.workers.BATCHES_PER_WORKER", 1)
    workspace.build(shards=False)
    opened, open_container = [], video.open_container
    monkeypatch.setattr(video, "open_container", lambda f: opened.append(f) or open_container(f))
    assert_video_holds(workspace.build(**VIDEO), TAKES, ("top",))
    assert len(opened) <= 2  # the plan looks at it too


def test_switching_between_the_formats_and_back(workspace):
    write(workspace, TAKES[:3])
    jpeg = workspace.build().files()
    workspace.configure(shards="Video")
    assert "shards" in workspace.status()["reasons"][0]
    assert_video_holds(workspace.build(shards="Video"), TAKES[:3], ("top",))
    workspace.robodata("gc", "--yes")
    assert [path.name for path in workspace.folder.glob("out/arm/*/index.*")] == ["index.npz"]
    assert workspace.build().files() == jpeg
    workspace.robodata("gc", "--yes")
    assert [path.name for path in workspace.folder.glob("out/arm/*/index.*")] == ["index.bin"]


def test_pack_writes_either_format_into_one_folder(workspace):
    write(workspace, TAKES[:3])
    packed, arguments = workspace.folder / "packed", ["--src", "source", "--out", "packed"]
    workspace.robodata("pack", *arguments, "--workers", 1)
    assert "1 of video with 30" in workspace.robodata("pack", *arguments, "--shards", "Video")
    assert_video_holds(Published(packed), TAKES[:3], ("top",))
    assert [path.name for path in packed.glob("*.bin")] == ["digests.bin"]
    refusal = workspace.robodata("pack", *arguments, "--shards", "mp4", status=1)
    assert "--shards: it should be true, false or video" in refusal


def test_pinning_keeps_the_shards_and_a_mixture_takes_both_formats(workspace):
    write(workspace, TAKES[:3])
    workspace.build("jpeg")
    workspace.build(**VIDEO)
    said = workspace.robodata("pin", "arm")
    assert "keeps them" in said and "shuffle" not in said
    assert workspace.run_stages().packed.written == 0
    assert workspace.mix(arm=1, jpeg=1).mixture.warnings == []
    assert workspace.status("mix")["state"] == "current"
