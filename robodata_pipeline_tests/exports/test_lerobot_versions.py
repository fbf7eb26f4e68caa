"""How a LeRobot export changes, survives, and is checked and cleaned up."""

import json
import shutil
import signal
import subprocess

import pytest

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.exports.folder import JOURNAL
from robodata_pipeline_tests.exports.test_lerobot import BOTH, VERSIONS, export
from robodata_pipeline_tests.publish.test_s3 import needs_server, prefix, server  # noqa: F401
from robodata_pipeline_tests.support.exported import LINK, ExportedSet
from robodata_pipeline_tests.support.lerobot import key, write_v2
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
    files = (path for path in root.resolve().rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(root.resolve())): path.read_bytes() for path in files}


def inodes(exported):
    return [[file.stat().st_ino for file in one.files.values()] for one in exported.episodes]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_change_costs_its_own_videos_and_gives_a_fresh_builds_bytes(workspace, version):
    write_v2(workspace.source, takes(4), stills="PNG")
    options = {"version": version}
    first = ExportedSet(export(workspace, options).root.resolve())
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
    assert contents(export(fresh, options, edits, path=workspace.source).root) == contents(
        second.root
    )


@pytest.mark.parametrize("version", VERSIONS)
def test_a_run_that_reads_through_the_link_keeps_its_frames_until_gc(workspace, version):
    write_v2(workspace.source, recorded := takes(3))
    options = {"version": version}
    opened = export(workspace, options)
    export(workspace, options, {0: {"drop": True}})
    workspace.build(exports=["lerobot"], episodes={"include": [2]})
    latest = export(workspace, options | {"reencode": True}, episodes={"include": [2]})
    if version == "v2.1":  # GR00T reads tables as it goes
        opened.episodes = list(map(opened.read_episode, opened.listing))
    opened.assert_holds(recorded, BOTH)
    assert len([*latest.root.glob("data/*/*.parquet")]) == 1

    theirs = next(workspace.folder.glob("out/arm/exports/*/*/meta")) / "relative_stats.json"
    theirs.write_text("{}")
    assert workspace.robodata("gc", "--yes").count("arm: lerobot export") == 2
    assert len([*workspace.folder.glob("out/**/*.mp4")]) == 2
    assert not any(path.is_symlink() for path in latest.root.resolve().rglob("*"))
    assert theirs.exists()
    latest.assert_holds(recorded[2:], BOTH)
    assert "Nothing to free" in workspace.robodata("gc", "--yes")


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
    workspace.build(exports=[kind])
    assert f"the {kind} export is not built yet" in workspace.robodata("verify", "arm")
    workspace.export(kind)
    (workspace.folder / f"out/arm/exports/{kind}/.robodata-export.json").unlink()
    assert ".robodata-export.json is missing" in workspace.robodata("verify", "arm", status=1)


def test_status_verify_and_repair(workspace):
    write_v2(workspace.source, recorded := takes(2))
    workspace.configure(exports=["lerobot"])
    workspace.robodata("build")
    exported = ExportedSet(workspace.folder / LINK)
    sound, video = contents(exported.root), exported.episodes[1].files[key("top")]
    flip_byte(video, -20)
    (exported.root / "meta/stats.json").unlink()
    printed = workspace.robodata("verify", "arm", status=1)
    assert f"{video.name} fails its checksum" in printed and "stats.json is missing" in printed
    assert workspace.status()["reasons"][0] == "the lerobot export is incomplete"
    workspace.export("lerobot")
    assert contents(exported.root) == sound
    assert workspace.status()["state"] == "current"

    workspace.configure(exports={"lerobot": {"robot_type": "arm"}})
    assert workspace.status()["reasons"] == ["6 exported files out of date"]
    flip_byte(video, -20)  # is not carried into the next version, even unverified
    export(workspace, {"robot_type": "arm"}).assert_holds(recorded, BOTH)
    assert video.read_bytes() == sound[str(video.relative_to(exported.root))]


def test_the_output_can_move(workspace):
    write_v2(workspace.source, recorded := takes(2))
    export(workspace)
    shutil.move(workspace.folder / "out/arm", workspace.folder / "moved")
    ExportedSet(workspace.folder / "moved/exports/lerobot").assert_holds(recorded, BOTH)


def test_a_folder_in_the_place_of_the_link_is_left_alone(workspace):
    write_v2(workspace.source, takes(1))
    (workspace.folder / LINK).mkdir(parents=True)
    with pytest.raises(RobodataError, match=r"is not robodata's link.*move it away"):
        export(workspace)


def test_a_killed_export_shows_nothing_and_keeps_its_work(workspace):
    recorded = [take(number, 100) for number in range(10)]
    write_v2(workspace.source, recorded[:1])
    options, link = {"codec": "av1", "preset": 3}, workspace.folder / LINK
    earlier = export(workspace, options).root.resolve()
    before = contents(link)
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
    assert link.resolve() == earlier and contents(link) == before
    assert workspace.status()["state"] == "stale"

    written = [path.stat().st_mtime_ns for path in finished]
    export(workspace, options).assert_holds(recorded, BOTH)
    assert [path.stat().st_mtime_ns for path in finished] == written
    assert "the lerobot export is whole" in workspace.robodata("verify", "arm")


@needs_server
def test_on_s3(workspace, prefix):  # noqa: F811
    write_v2(workspace.source, recorded := takes(3))
    workspace.configure(exports=["lerobot"], shards=False)
    workspace.robodata("build")
    workspace.configure(exports=["lerobot"], shards=False, episodes={"exclude": [0]})
    assert "wrote 7" in workspace.robodata("build")
    assert "arm: lerobot export" in workspace.robodata("gc", "--yes")
    assert "the lerobot export is whole" in workspace.robodata("verify", "arm")
    assert workspace.status()["state"] == "current"

    current = "exports/" + prefix.read("exports/lerobot").decode().strip()
    for name, content in prefix.version(current).items():
        (path := workspace.folder / "fetched" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    ExportedSet(workspace.folder / "fetched").assert_holds(recorded[1:], BOTH)
    assert sum(name.endswith(".mp4") for name in prefix.listing()) == 4
