"""`log`, `diff` and `keep`, and the one name of a build's shards and exports."""

import json
import shutil
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
import yaml

from robodata_pipeline import build
from robodata_pipeline.loader import open_dataset
from robodata_pipeline.review.folding import fold_warnings
from robodata_pipeline_tests.exports.test_lerobot import TOP
from robodata_pipeline_tests.format.test_stored import STORED
from robodata_pipeline_tests.support.exported import EXPORT, ExportedSet
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.publishing import needs_server, prefix  # noqa: F401
from robodata_pipeline_tests.support.takes import take, takes
from robodata_pipeline_tests.support.workspace import tree, truncate


def built(workspace, edits=None, **settings):
    if edits:
        (workspace.folder / "edits.yaml").write_text(yaml.safe_dump({"episodes": edits}))
        settings["edits"] = "edits.yaml"
    workspace.configure(**settings)
    return build(workspace.config_file, "arm").version


def asked(workspace, command, *arguments, name="arm"):
    return json.loads(workspace.robodata(command, name, *arguments, "--json"))


@pytest.mark.parametrize("shards", [True, "video", False])
def test_diff_names_each_episode_with_what_changed_in_it(workspace, shards):
    write_v2(workspace.source, recorded := takes(7), ["top"])
    first = built(workspace, shards=shards)
    recorded[1] = replace(recorded[1], action=recorded[1].action + 1)
    recorded[2] = replace(recorded[2], marks=recorded[2].marks[::-1])
    shutil.rmtree(workspace.source)
    write_v2(workspace.source, [*recorded, take(7)], ["top"])
    edits = {0: {"drop": True}, 3: {"instruction": "stack"}, 4: {"keep": [1, 5]}}
    edits[5] = {"keep": [0, len(recorded[5])]}  # which changes nothing
    second = built(workspace, edits, shards=shards, embodiment_id=3)

    found = asked(workspace, "diff", first, second)
    assert (found["added"], found["removed"]) == (["episode 7"], ["episode 0"])
    assert found["changes"] == {
        "episode 1": ["values"],
        "episode 2": ["frames"],
        "episode 3": ["instruction"],
        "episode 4": ["values", "frames"],
    }
    assert (found["changed"], found["unchanged"]) == ([*found["changes"]], 2)
    assert found["settings"] == {"embodiment_id": {"before": 0, "after": 3}}
    before = np.concatenate([episode.action for episode in takes(7)]).astype(float)
    kept = [*recorded[1:], take(7)]
    after = np.concatenate([e.action[1:5] if e.number == 4 else e.action for e in kept])
    moves = [np.abs(of(after.astype(float), 0) - of(before, 0)) for of in (np.mean, np.std)]
    assert found["statistics"]["action"]["stds"] == pytest.approx(np.max(moves / before.std(0)))
    assert "1 episode, in frames: episode 2" in workspace.robodata("diff", "arm", first)

    newest, oldest = asked(workspace, "log")
    assert (newest["version"], newest["current"], oldest["version"]) == (second, True, first)
    assert [newest["changes"][key] for key in ("added", "removed", "changed")] == [1, 1, 4]
    assert newest["changes"]["settings"] == ["embodiment_id"]
    assert abs(datetime.now(UTC) - datetime.fromisoformat(newest["when"])).total_seconds() < 600
    overview = workspace.status()["overview"]
    assert overview["episodes"] == 7
    assert overview["hours"] * 3600 == pytest.approx(len(after) / overview["fps"], abs=0.001)


def test_tags_splits_and_crops_count_and_going_back_comes_first(workspace):
    write_v2(workspace.source, takes(4), ["top"])
    first = built(workspace, shards="video")
    (workspace.folder / "tag.py").write_text("def tag(e): return e.replace(tags={'a': 1})")
    crop = {"cameras": {"top": {"crop": [0, 0, 16, 16]}}}
    settings = {"transforms": [{"python": "tag.py:tag"}], "validation_fraction": 0.5}
    second = built(workspace, shards="video", image=crop, **settings)
    lines = (workspace.folder / "out/arm" / second / "episodes.jsonl").read_text().splitlines()
    expected = {
        row["source"]: ["frames", "tags", *(["split"] if row["split"] != "train" else [])]
        for row in map(json.loads, lines)
    }
    assert asked(workspace, "diff", first)["changes"] == expected
    assert built(workspace, shards="video") == first
    assert [entry["version"] for entry in asked(workspace, "log")] == [first, second]


@pytest.mark.parametrize("transforms", [[], [{"shift_action": {"steps": 1}}]])
def test_a_segment_changes_only_its_own_episode(workspace, transforms):
    write_v2(workspace.source, takes(3), [])
    settings = {"exports": ["lerobot"], "transforms": transforms}
    first = built(workspace, **settings)
    edits = {1: {"segments": [{"steps": [0, 4], "subtask": "reach", "score": 1}]}}
    built(workspace, edits | {2: {"tags": {"quality": "low"}}}, columns=["subtask"], **settings)
    changes = asked(workspace, "diff", first)["changes"]
    assert changes == {"episode 1": ["values"], "episode 2": ["tags"]}


def stamped(folder):
    return json.loads((folder / ".robodata-version.json").read_text())["version"]


def test_one_name_covers_shards_and_exports_and_rewrites_no_other_file(workspace):
    write_v2(workspace.source, takes(2), ["top"])
    exports, root = {"lerobot": {}, "tfrecord": {}}, workspace.folder / "out/arm/exports"

    def written():
        files = (path for kind in exports for path in tree(root / kind))
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}

    first, before = built(workspace, exports=exports), written()
    workspace.configure(exports=exports, chunk=3)
    workspace.run_stages()
    assert workspace.status()["state"] == "stale"
    second = built(workspace, exports=exports, chunk=3)
    assert stamped(root / "lerobot") == stamped(root / "tfrecord") == second != first
    assert {path.name for path, _ in written().items() - before.items()} == {
        ".robodata-version.json"
    }
    assert stamped(root / "lerobot-versions" / first) == first

    workspace.configure(exports={"lerobot": {"robot_type": "arm"}, "tfrecord": {}}, chunk=3)
    printed = workspace.robodata("build")
    third = workspace.published().manifest["version"]
    assert f"--dataset.root={EXPORT}-versions/{third}\n" in printed
    assert f"open_dataset('out/arm/{third}')" in printed
    found = asked(workspace, "diff", second, third)
    assert [*found["settings"]] == ["exports.lerobot.robot_type"] and not found["changed"]


def test_a_kept_version_and_its_exports_outlive_builds_and_gc(workspace):
    write_v2(workspace.source, recorded := takes(3), ["top"])
    out, exports = workspace.folder / "out/arm", ["lerobot", "tfrecord"]
    first, records = built(workspace, exports=exports), tree(out / "exports/tfrecord")
    version = tree(out / first)
    workspace.robodata("keep", "arm", "--as", "paper-1.0")
    middle = built(workspace, {0: {"drop": True}}, exports=exports)
    last = built(workspace, {1: {"keep": [1, 5]}}, exports=exports)
    printed = workspace.robodata("keep", "arm", middle, "--as", "late")
    assert "tfrecord export is not kept" in printed and "lerobot export" not in printed
    workspace.robodata("keep", "arm", "--as", "late", "--remove")
    workspace.robodata("gc", "--yes")

    log = [(entry["version"], entry["labels"]) for entry in asked(workspace, "log")]
    assert log == [(last, []), (first, ["paper-1.0"])] and tree(out / first) == version
    ExportedSet(out / "exports/lerobot-versions" / first).assert_holds(recorded, TOP)
    assert [*tree(out / "exports/tfrecord-versions" / first).values()] == [*records.values()]
    assert open_dataset("out/arm/paper-1.0").manifests["arm"].version == first
    assert asked(workspace, "diff", "paper-1.0", last)["changed"] == ["episode 1"]
    assert (out / "paper-1.0/stats.json").read_bytes() == version[out / first / "stats.json"]
    workspace.robodata("pin", "arm", "paper-1.0")
    (pinned,) = workspace.folder.glob("arm-stats-*.json")
    assert pinned.read_bytes() == (out / first / "stats.json").read_bytes()

    workspace.robodata("keep", "arm", "paper-1.0", "--remove")
    workspace.robodata("gc", "--yes")
    assert not [path for path in out.rglob("*") if {first, middle, "paper-1"} & {path.stem}]


def test_labels_that_would_mislead_or_overwrite_are_refused(workspace):
    write_v2(workspace.source, takes(2), [])
    first = built(workspace)
    workspace.robodata("keep", "arm", "--as", "paper")
    second = built(workspace, chunk=3)
    shutil.copytree(workspace.folder / "out/arm" / first, workspace.folder / "out/arm/mine")
    before = tree(workspace.folder / "out")
    for label, message in {
        "Paper": f"names version {first} already",
        "mine": "holds other files",
        **dict.fromkeys(["exports", "../up", "manifest.json", second], "cannot be a label"),
    }.items():
        assert message in workspace.robodata("keep", "arm", "--as", label, status=1)
    assert "Did you mean 'paper'?" in workspace.robodata("diff", "arm", "papr", status=1)
    assert "no whole version" in workspace.robodata("diff", "arm", "0" * 16, status=1)
    assert tree(workspace.folder / "out") == before

    truncate(workspace.folder / "out/arm/paper/manifest.json")
    assert "label paper is damaged" in workspace.robodata("gc", "--yes", status=1)
    truncate(workspace.folder / "out/arm" / second / "digests.bin")
    assert "digests.bin is missing or damaged" in workspace.robodata("diff", "arm", first, status=1)
    built(workspace, chunk=4)


def test_an_earlier_releases_version_is_kept_and_never_called_unchanged(workspace):
    write_v2(workspace.source, recorded := [take(number, 3) for number in range(3)], ["top"])
    shutil.copytree(STORED / "linked-exports", workspace.folder, symlinks=True, dirs_exist_ok=True)
    (entry,) = asked(workspace, "log", name="v3")
    assert not entry["when_is_recorded"]
    workspace.robodata("keep", "v3", "--as", "old")
    build(workspace.config_file, "v3")
    workspace.robodata("gc", "--yes")
    found = asked(workspace, "diff", "old", name="v3")
    assert (found["unknown"], found["unchanged"]) == (["episode 1", "episode 2"], 0)
    assert not found["changed"] and not found["settings"]
    kept = workspace.folder / "out/v3/exports/lerobot-versions" / entry["version"]
    ExportedSet(kept).assert_holds(recorded[:0:-1], TOP)


@needs_server
def test_on_s3(workspace, prefix):  # noqa: F811
    write_v2(workspace.source, takes(2), ["top"])
    exports = ["lerobot", "tfrecord"]
    first = built(workspace, exports=exports)
    workspace.robodata("keep", "arm", "--as", "paper")
    second = built(workspace, {0: {"drop": True}}, exports=exports)
    workspace.robodata("gc", "--yes")
    assert [entry["version"] for entry in asked(workspace, "log")] == [second, first]
    assert asked(workspace, "diff", "paper", second)["removed"] == ["episode 0"]
    dataset = open_dataset(f"{workspace.config['output']}/arm/paper")
    assert dataset.manifests["arm"].version == first
    assert "episode_000000.tfrecord" in prefix.version(f"exports/tfrecord-versions/{first}")
    assert "meta/info.json" in prefix.version(f"exports/lerobot-versions/{first}")


def test_warnings_in_the_same_words_are_folded():
    skipped = [f"skipped episode {n} (a/b#{n}): step {3 * n} is NaN" for n in range(3)]
    others = ["camera 'top' has no image in 3 steps", "camera 'side' has no image in 2 steps"]
    assert fold_warnings([skipped[0], *others, *skipped[1:]]) == [
        f"{skipped[0]}. Likewise episode 1 (a/b#1), episode 2 (a/b#2)",
        *others,
    ]
