"""How a LeRobot export changes, survives, and is checked and cleaned up."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.publish.journal import JOURNAL, STAMP
from robodata_pipeline_tests.exports.test_lerobot import BOTH, VERSIONS, export
from robodata_pipeline_tests.support.exported import EXPORT, ExportedSet, lines
from robodata_pipeline_tests.support.lerobot import edit_info, edit_json, key, write_v2
from robodata_pipeline_tests.support.publishing import needs_server, prefix  # noqa: F401
from robodata_pipeline_tests.support.takes import take, takes
from robodata_pipeline_tests.support.workspace import (
    ROBODATA,
    Workspace,
    flip_byte,
    living,
    running,
    until,
)


def contents(root):
    assert not any(path.is_symlink() for path in [root, *root.rglob("*")])
    files = (path for path in root.rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in files}


def version_of(workspace):
    return workspace.export("lerobot").folders["version"].path


def numbers_in(root):
    return [row["episode"] for row in lines(root / "meta/origins.jsonl")]


def inodes(exported):
    return [[file.stat().st_ino for file in one.files.values()] for one in exported.episodes]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_change_costs_its_own_videos_and_gives_a_fresh_builds_bytes(workspace, version):
    write_v2(workspace.source, takes(4), stills="PNG")
    options = {"version": version}
    export(workspace, options)
    first = ExportedSet(version_of(workspace))
    before = contents(first.root)
    assert workspace.export("lerobot").written == 0

    write_v2(workspace.source, takes(5), stills="PNG")
    edits = {0: {"drop": True}, 1: {"instruction": "stack"}, 2: {"keep": [1, 5]}}
    second = export(workspace, options, edits, image={"size": 32})
    earlier, kept = inodes(first), inodes(second)
    assert [one in earlier for one in kept] == [True, False, True, False]
    assert second.episodes[0].tasks == ["stack"] * 12
    assert contents(first.root) == before

    fresh = Workspace(workspace.folder / "fresh")
    fresh.folder.mkdir()
    fresh.config["workers"] = 2
    anew = export(fresh, options, edits, path=workspace.source, image={"size": 32})
    assert contents(anew.root) == contents(second.root)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_copy_holds_the_current_episodes_and_nothing_else(workspace, version):
    write_v2(workspace.source, recorded := takes(3))
    export(workspace, {"version": version})
    root = export(workspace, {"version": version}, {1: {"drop": True}}).root
    subprocess.run(["cp", "-r", root, "copy"], check=True)
    subprocess.run(["tar", "cf", "copy.tar", "-C", root.parent, root.name], check=True)
    subprocess.run(["tar", "xf", "copy.tar"], check=True)
    for copy in (workspace.folder / "copy", workspace.folder / "lerobot"):
        ExportedSet(copy).assert_holds(recorded[::2], BOTH)
        assert contents(copy) == contents(version_of(workspace))
        assert len([*copy.rglob("*.mp4")]) == 4
        assert len([*copy.glob("data*/*/*")]) == (2 if version == "v2.1" else 1)


EDITS = st.dictionaries(
    st.integers(0, 2),
    st.sampled_from([{"drop": True}, {"keep": [1, 7]}, {"keep": [2, 8]}, {"instruction": "stack"}]),
    max_size=2,
)


@settings(max_examples=8, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(VERSIONS), st.sampled_from([[], ["top"]]), EDITS, EDITS)
def test_a_running_trainer_finds_the_file_that_it_expects_or_none(
    tmp_path_factory, version, cameras, first, second
):
    workspace = Workspace(tmp_path_factory.mktemp("running"))
    write_v2(workspace.source, takes(3), cameras, options={"g": "4"})
    before = contents(export(workspace, {"version": version}, first).root)
    after = contents(export(workspace, {"version": version}, second).root)
    for name in before.keys() & after.keys():
        assert name.startswith(("meta/", JOURNAL, STAMP)) or before[name] == after[name]


@pytest.mark.parametrize("version", VERSIONS)
def test_validation_episodes_are_a_dataset_of_their_own(workspace, version):
    write_v2(workspace.source, recorded := takes(8), stills="PNG")
    held_out, made = workspace.folder / f"{EXPORT}-validation", None
    for seed in (0, 1):
        settings = {"validation_fraction": 0.4, "validation_seed": seed}
        train = export(workspace, {"version": version}, **settings)
        workspace.run_stages()
        published = workspace.published().manifest["version"]
        rows = lines(workspace.folder / "out/arm" / published / "episodes.jsonl")
        for split, dataset in (("train", train), ("validation", ExportedSet(held_out))):
            numbers = [row["episode"] for row in rows if row["split"] == split]
            dataset.assert_holds([recorded[number] for number in numbers], BOTH)
            assert dataset.info["splits"] == {"train": f"0:{len(numbers)}"}
        videos = sorted(inodes(train) + inodes(ExportedSet(held_out)))
        assert videos == (made := made or videos), "an episode that changes sides keeps its videos"
    assert workspace.status()["state"] == "current"
    shutil.rmtree(held_out)
    assert workspace.status()["state"] == "stale"
    assert workspace.export("lerobot").written == 0 and numbers_in(held_out) == numbers

    export(workspace, {"version": version}).assert_holds(recorded, BOTH)
    assert not held_out.exists()
    workspace.robodata("gc", "--yes")
    assert sorted(path.name for path in held_out.parent.iterdir()) == [
        "lerobot",
        "lerobot-versions",
    ]


def test_the_summary_names_the_folder_and_the_version(workspace):
    write_v2(workspace.source, takes(1))
    workspace.configure(exports=["lerobot"])
    printed = workspace.robodata("build")
    assert f"files in {EXPORT} " in printed
    assert f"version: {EXPORT}-versions/{version_of(workspace).name}\n" in printed


def test_the_summary_claims_no_work_on_shards_where_there_are_none(workspace):
    write_v2(workspace.source, takes(1))
    workspace.configure(exports=["lerobot"], shards=False)
    lines = [line.split() for line in workspace.robodata("build").splitlines()]
    assert ["shards", "none"] in lines


def append_an_episode(root):
    shutil.copy(next(root.glob("videos/**/*.mp4")), root / "videos/appended.mp4")
    edit_info(root, total_episodes=3)


def write_in_place(path):
    path.write_bytes(path.read_bytes()[::-1])


@pytest.mark.parametrize("in_version", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        append_an_episode,
        lambda root: write_in_place(next(root.glob("data/*/*"))),
        lambda root: (root / "meta/modality.json").write_text("{}"),
        lambda root: edit_json(root / "meta/stats.json", lambda s: s["action"].update(mean=[0, 0])),
        lambda root: (root / "README.md").write_text("A dataset card"),
    ],
)
def test_another_tools_work_stops_the_build_and_outlives_gc(workspace, change, in_version):
    write_v2(workspace.source, recorded := takes(2))
    published, version = export(workspace).root, version_of(workspace)
    changed, other = (version, published) if in_version else (published, version)
    untouched = contents(other)
    change(changed)
    theirs = contents(changed)
    with pytest.raises(RobodataError, match=f"arm: something else .* in {changed}, .* away"):
        export(workspace)
    assert contents(other) == untouched
    with suppress(RobodataError):  # an earlier version is in nobody's way
        export(workspace, edits={0: {"drop": True}})
    workspace.robodata("gc", "--yes")
    assert contents(changed) == theirs

    changed.rename(workspace.folder / "theirs")
    export(workspace).assert_holds(recorded, BOTH)


def test_a_trainers_notes_are_saved_but_do_not_outlive_their_episodes(workspace):
    write_v2(workspace.source, takes(2))
    root, version = export(workspace).root, version_of(workspace)
    for folder in (root, version):
        (folder / "meta/steps_data_index.pkl").write_text("every step of both episodes")
    export(workspace)
    assert not workspace.warnings and (root / "meta/steps_data_index.pkl").exists()

    export(workspace, edits={0: {"drop": True}})
    assert "meta/steps_data_index.pkl no longer fitted" in workspace.warnings
    assert "arm: lerobot export" in workspace.robodata("gc", "--yes")
    assert "Nothing to free" in workspace.robodata("gc", "--yes")
    (aside,) = root.parent.glob("lerobot-set-aside/*")
    notes = {"meta/steps_data_index.pkl": b"every step of both episodes"}
    assert contents(aside) == contents(version) == notes
    assert contents(root) == contents(version_of(workspace))


def test_our_own_links_never_make_a_file_be_read_again(workspace, monkeypatch):
    write_v2(workspace.source, takes(6), stills="PNG")
    monkeypatch.setattr(
        "robodata_pipeline.publish.soundness.sha256_of", lambda _, name: pytest.fail(name)
    )
    for dropped, seed in ((0, 0), (1, 0), (1, 1), (0, 0), (2, 1)):
        settings = {"validation_fraction": 0.4, "validation_seed": seed}
        export(workspace, edits={dropped: {"drop": True}}, **settings)
        if seed:
            assert "arm: lerobot export" in workspace.robodata("gc", "--yes")
        assert workspace.export("lerobot").written == 0


def test_a_change_is_found_though_its_time_was_set_back(workspace):
    write_v2(workspace.source, takes(2))
    video = next(export(workspace).root.rglob("*.mp4"))
    times = video.stat()
    flip_byte(video, -20)
    os.utime(video, ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.raises(RobodataError, match=f"added or changed .*{video.name}"):
        export(workspace, edits={0: {"instruction": "stack"}})


def test_going_back_reuses_the_earlier_version(workspace):
    write_v2(workspace.source, recorded := takes(2))
    first = inodes(export(workspace))
    export(workspace, edits={0: {"drop": True}})
    again = export(workspace)
    assert inodes(again) == first
    again.assert_holds(recorded, BOTH)


@pytest.mark.parametrize("kind", ["lerobot", "tfrecord"])
def test_verify_tells_an_export_that_is_not_built_from_one_that_is_damaged(workspace, kind):
    write_v2(workspace.source, takes(2))
    workspace.configure(exports=[kind])
    workspace.run_stages()
    assert f"the {kind} export is not built yet" in workspace.robodata("verify", "arm")
    workspace.export(kind)
    (workspace.folder / f"out/arm/exports/{kind}/.robodata-export.json").unlink()
    assert ".robodata-export.json is missing" in workspace.robodata("verify", "arm", status=1)


def test_status_verify_and_repair(workspace):
    write_v2(workspace.source, recorded := takes(2))
    workspace.configure(exports=["lerobot"])
    workspace.robodata("build")
    exported = ExportedSet(workspace.folder / EXPORT)
    sound, video = contents(exported.root), exported.episodes[1].files[key("top")]
    flip_byte(video, -20)
    (exported.root / "meta/stats.json").unlink()
    printed = workspace.robodata("verify", "arm", status=1)
    assert f"{video.name} fails its checksum" in printed and "stats.json is missing" in printed
    assert workspace.status()["reasons"][0].startswith("the lerobot export is incomplete")
    workspace.export("lerobot")
    assert contents(exported.root) == contents(version_of(workspace)) == sound
    assert [*exported.root.parent.glob(f"lerobot-set-aside/**/{video.name}")]
    assert workspace.status()["state"] == "current"

    workspace.configure(exports={"lerobot": {"robot_type": "arm"}})
    assert workspace.status()["reasons"] == ["6 exported files out of date"]
    flip_byte(video, -20)  # is not carried into the next version, even unverified
    with pytest.raises(RobodataError, match="If it is only damaged, run `robodata verify arm`"):
        export(workspace, {"robot_type": "arm"})
    shutil.rmtree(exported.root)
    export(workspace, {"robot_type": "arm"}).assert_holds(recorded, BOTH)
    assert video.read_bytes() == sound[str(video.relative_to(exported.root))]


def test_the_output_can_move(workspace):
    write_v2(workspace.source, recorded := takes(2))
    export(workspace)
    shutil.move(workspace.folder / "out/arm", workspace.folder / "moved")
    ExportedSet(workspace.folder / "moved/exports/lerobot").assert_holds(recorded, BOTH)


def test_another_dataset_in_its_place_is_left_alone(workspace):
    write_v2(workspace.source, takes(1))
    theirs = contents(write_v2(workspace.folder / EXPORT, takes(2)))
    with pytest.raises(RobodataError, match="Move that folder away"):
        export(workspace)
    assert contents(workspace.folder / EXPORT) == theirs


def test_a_killed_export_shows_nothing_and_keeps_its_work(workspace):
    recorded = [take(number, 100) for number in range(10)]
    write_v2(workspace.source, recorded[:1])
    options, root = {"codec": "av1", "preset": 3}, workspace.folder / EXPORT
    before = contents(export(workspace, options).root)
    earlier = version_of(workspace)
    write_v2(workspace.source, recorded)
    workspace.config["workers"] = 2
    workspace.save()

    def newly_finished():
        for journal in earlier.parent.glob(f"*/{JOURNAL}"):
            done = (name for name, row in json.loads(journal.read_text()).items() if row[0])
            if new := [journal.parent / n for n in done if ".mp4" in n and n not in before]:
                return new
        return []

    with running([*ROBODATA, "build"], stdout=subprocess.DEVNULL) as process:
        finished = until(newly_finished, 120, pause=0.005)
        process.kill()
        until(lambda: not living(process.pid), 10)
    assert process.returncode == -signal.SIGKILL
    (unfinished,) = {*earlier.parent.glob("*/")} - {earlier}
    assert 2 < len([*unfinished.rglob("*.mp4")]) < 20
    assert contents(root) == before
    assert workspace.status()["state"] == "stale"

    written = [path.stat().st_mtime_ns for path in finished]
    export(workspace, options).assert_holds(recorded, BOTH)
    assert [path.stat().st_mtime_ns for path in finished] == written
    assert "the lerobot export is whole" in workspace.robodata("verify", "arm")


@needs_server
def test_on_s3(workspace, prefix):  # noqa: F811
    write_v2(workspace.source, recorded := takes(3))
    settings = {"exports": ["lerobot"], "shards": False}
    workspace.configure(**settings, validation_fraction=0.3, validation_seed=2)
    workspace.robodata("build")
    assert prefix.version("exports/lerobot-validation")
    workspace.configure(**settings, episodes={"exclude": [0]})
    assert "wrote 7" in workspace.robodata("build")
    assert "arm: lerobot export" in workspace.robodata("gc", "--yes")
    assert "the lerobot export is whole" in workspace.robodata("verify", "arm")
    assert workspace.status()["state"] == "current"

    for name, content in prefix.version("exports/lerobot").items():
        (path := workspace.folder / "fetched" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    ExportedSet(workspace.folder / "fetched").assert_holds(recorded[1:], BOTH)
    assert sum(name.endswith(".mp4") for name in prefix.listing()) == 8
    assert not any("validation" in name for name in prefix.listing())
