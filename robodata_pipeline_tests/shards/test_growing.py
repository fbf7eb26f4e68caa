"""A dataset that changes a little is packed again only where it changed."""

import json
import os
import shutil

import numpy as np
import pytest
import yaml

from robodata_pipeline.loader import open_dataset, open_indexed
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.published import joined, numpy_stats
from robodata_pipeline_tests.support.takes import TASKS, take
from robodata_pipeline_tests.support.workspace import Workspace, flip_byte

TAKES = [take(number, 5 + number * 7 % 9) for number in range(60)]
GROUPS = {"shuffle": "groups", "max_samples": 12, "chunk": 3}
RAW = {"normalization": {"method": "none"}}


def write(workspace, some, cameras=()):
    write_v2(workspace.source, some, cameras=cameras, stills="JPEG")


def inodes(published):
    return {(published.folder / name).stat().st_ino for name in published.manifest["shard_info"]}


def shard_hashes(published):
    return {info["sha256"] for info in published.manifest["shard_info"].values()}


def test_appending_to_a_pinned_dataset_writes_only_the_last_group(workspace):
    write(workspace, TAKES[:58], ("top", "wrist"))
    first = workspace.build(**GROUPS)
    workspace.config_file.write_text("# ours\n" + workspace.config_file.read_text())
    assert "keeps the shards" in workspace.robodata("pin", "arm")
    assert workspace.config_file.read_text().startswith("# ours\n")
    assert workspace.run_stages().packed.written == 0

    write(workspace, TAKES, ("top", "wrist"))
    printed = workspace.robodata("build")
    grown = workspace.published()
    written = len(inodes(grown) - inodes(first))
    assert 0 < written <= 6 < len(inodes(first)) / 5
    assert f"packed {written}, kept {len(inodes(grown)) - written}" in printed
    assert "has drifted by 0.0" in printed
    pinned = {"observation.state": "state", "action": "action"}
    pinned = {feature: numpy_stats(joined(TAKES[:58], name)) for feature, name in pinned.items()}
    shutil.rmtree(first.version_folder)
    grown.assert_holds(TAKES, stats=pinned)
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")


@pytest.mark.parametrize("seed", range(4))
def test_any_history_gives_the_bytes_of_a_fresh_build(workspace, seed):
    random, count, edits, excluded = np.random.default_rng(seed), 30, {}, []
    settings = GROUPS | RAW | {"edits": str(workspace.folder / "edits.yaml")}
    settings |= {"validation_fraction": 0.15 * (seed % 2), "shuffle": seed < 3 and "groups"}
    before = None
    for turn in range(8):
        number = int(random.integers(count))
        match random.integers(5):
            case 0:
                count += 1
            case 1:
                excluded.append(number)
            case 2:
                edits[number] = {"drop": True}
            case 3:
                edits[number] = {"keep": [1, 4]}
            case 4:
                edits[number] = {"instruction": f"something new, {turn}"}
        write(workspace, TAKES[:count])
        (workspace.folder / "edits.yaml").write_text(yaml.safe_dump({"episodes": edits}))
        built = workspace.build(**settings, episodes={"exclude": excluded})

        (fresh := Workspace(workspace.folder / f"fresh-{turn}")).folder.mkdir()
        again = fresh.build(path=workspace.source, **settings, episodes={"exclude": excluded})
        assert built.files() == again.files()
        if before and settings["shuffle"]:
            # A group of at most six shards, which may have been split in two.
            assert len(shard_hashes(built) - shard_hashes(before)) <= 8
            assert len(inodes(built) - inodes(before)) <= 8
        before = built


def test_a_new_instruction_renumbers_no_other(workspace):
    write(workspace, TAKES)
    edits = workspace.folder / "edits.yaml"
    edits.write_text("episodes: {50: {instruction: wave}}")
    before = workspace.build(**GROUPS, **RAW, edits="edits.yaml")
    edits.write_text("episodes: {0: {instruction: bow}, 50: {instruction: wave}}")
    after = workspace.build(**GROUPS, **RAW, edits="edits.yaml")
    assert before.manifest["tasks"].items() < after.manifest["tasks"].items()
    assert len(inodes(after) - inodes(before)) <= 6
    texts = {sample["episode"]: sample["task.txt"].decode() for sample in after.samples()}
    assert (texts[0], texts[1], texts[50]) == ("bow", TASKS[1], "wave")


@pytest.mark.parametrize("shuffle", [True, False])
def test_unchanged_shards_are_kept_in_any_mode(workspace, shuffle):
    write(workspace, TAKES[:10])
    before = workspace.build(max_samples=12, shuffle=shuffle)
    after = workspace.build(max_samples=12, shuffle=shuffle, stats_formats=["openpi"])
    assert after.version_folder != before.version_folder and inodes(after) == inodes(before)


def test_shards_are_copied_where_they_cannot_be_linked(workspace, monkeypatch):
    def refuse(source, target):
        raise PermissionError

    write(workspace, TAKES[:10])
    before = workspace.build(**GROUPS)
    monkeypatch.setattr("robodata_pipeline.storage.local.os", _WithLink(refuse))
    workspace.configure(**GROUPS, stats_formats=["openpi"])
    assert workspace.run_stages().packed.written == 0
    after = workspace.published()
    assert inodes(after).isdisjoint(inodes(before))
    after.assert_holds(TAKES[:10], cameras=())


class _WithLink:
    """`os` for one module alone: locks need their own links."""

    def __init__(self, link):
        self.link = link

    def __getattr__(self, name):
        return getattr(os, name)


@pytest.mark.parametrize("name", ["shard-00001.tar", "index.bin", "checksums.bin"])
@pytest.mark.parametrize("has_cache", [True, False])
def test_damage_is_not_carried_into_a_new_version(workspace, name, has_cache):
    write(workspace, TAKES[:20])
    damaged = workspace.build(**GROUPS, **RAW).version_folder / name
    times = damaged.stat()
    flip_byte(damaged, 600)
    os.utime(damaged, ns=(times.st_atime_ns, times.st_mtime_ns))
    if not has_cache:
        shutil.rmtree(workspace.folder / ".robodata")
    write(workspace, TAKES[:21])
    assert f"{name} was replaced" in workspace.robodata("build")
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")
    assert len(list(open_dataset(workspace.folder / "out/arm"))) == sum(map(len, TAKES[:21]))


def test_gc_counts_what_it_really_frees(workspace, monkeypatch):
    def on_disk():
        files = (path.stat() for path in (workspace.folder / "out").rglob("*") if path.is_file())
        return sum({file.st_ino: file.st_size for file in files}.values())

    for count in (30, 31, 40):
        write(workspace, TAKES[:count])
        workspace.build(**GROUPS, **RAW)
    before, printed = on_disk(), workspace.robodata("gc", typed="y\n")
    freed = f"{(before - on_disk()) / 1000:.3g} kB"
    assert f"free {freed}?" in printed and f"Freed {freed}." in printed
    write(workspace, TAKES[:41])
    monkeypatch.delattr("robodata_pipeline.publish.soundness.hashlib")  # nothing is read again
    assert workspace.run_stages().packed.kept > 20


def test_the_loader_mixes_all_groups_and_finds_history(workspace):
    write(workspace, [take(number, 40) for number in range(200)])
    spans = {}
    for shuffle in (True, "groups"):
        folder = workspace.build(shuffle=shuffle, max_samples=100, chunk=1, **RAW).folder
        batches = open_dataset(folder, batch_size=64)
        spans[shuffle] = np.mean([len({key[:10] for key in one["__key__"]}) for one in batches])
    assert spans["groups"] >= 0.8 * spans[True]
    indexed = open_indexed(folder, history=2)
    for number, step in ((0, 1), (77, 39), (199, 20)):
        state = indexed[number * 40 + step]["state"]
        assert np.array_equal(state, take(number, 40).state[step - 1 : step + 1])


def test_drift_is_measured_and_says_when_to_pin_again(workspace):
    write(workspace, TAKES[:10])
    workspace.configure()
    workspace.robodata("pin", "arm")
    moved = [take(number) for number in range(10, 20)]
    for one in moved:
        one.action[:, 1] += 9
    write(workspace, TAKES[:10] + moved)
    old, new = joined(TAKES[:10], "action")[:, 1], joined(TAKES[:10] + moved, "action")[:, 1]
    drift = f"{(new.mean() - old.mean()) / old.std():.2f} standard deviations"
    printed = workspace.robodata("build")
    assert f"{drift} (the mean of action dimension 1)" in printed and "robodata pin arm" in printed
    assert "packs every shard" in workspace.robodata("pin", "arm")
    assert "robodata pin arm" not in workspace.robodata("build")
    files = [json.loads(file.read_text()) for file in workspace.folder.glob("arm-stats-*.json")]
    assert sorted(file["action"]["count"] for file in files) == [len(old), len(new)]


def test_status_names_the_remedy_for_nightly_rewrites(workspace):
    write(workspace, TAKES[:10])
    workspace.build(max_samples=12)
    assert workspace.status()["advice"] is None
    workspace.configure(max_samples=12, schedule="0 2 * * *")
    assert "`shuffle: groups` and run `robodata pin arm`" in workspace.robodata("status")
    workspace.configure(**GROUPS, watch=True)
    workspace.robodata("pin", "arm")
    assert workspace.status()["advice"] is None
