"""Exports that were stored as a link to their version open, verify and migrate."""

import shutil

import pytest

from robodata_pipeline.storage.opening import open_folder
from robodata_pipeline_tests.exports.test_lerobot import TOP
from robodata_pipeline_tests.exports.test_lerobot_versions import contents
from robodata_pipeline_tests.format.test_stored import STORED
from robodata_pipeline_tests.support.exported import ExportedSet
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.publishing import needs_server, prefix  # noqa: F401
from robodata_pipeline_tests.support.takes import take

RECORDED = [take(number, 3) for number in range(3)]  # 0 is dropped, and 1 is held out


@pytest.fixture
def stored(workspace):
    write_v2(workspace.source, RECORDED, ["top"])
    shutil.copytree(STORED / "linked-exports", workspace.folder, symlinks=True, dirs_exist_ok=True)
    return workspace


@pytest.mark.parametrize("name", ["v2", "v3"])
def test_they_verify_and_the_next_build_replaces_the_link(stored, name):
    root = stored.folder / "out" / name / "exports/lerobot"
    earlier = root.resolve()
    assert "the lerobot export is whole" in stored.robodata("verify", name, "--source")
    assert stored.status(name)["state"] == "stale"
    stored.robodata("build", name)
    assert "the lerobot export is whole" in stored.robodata("verify", name)
    assert contents(root) and contents(earlier), "no link is left"
    ExportedSet(earlier).assert_holds(RECORDED[:0:-1], TOP)

    assert stored.robodata("gc", "--yes").count(f"{name}: lerobot export") == 2
    ExportedSet(root).assert_holds(RECORDED[2:], TOP)
    ExportedSet(f"{root}-validation").assert_holds(RECORDED[1:2], TOP)
    assert len([*root.parent.glob("lerobot-versions/*/")]) == 1


def test_held_out_files_of_single_episodes_move_to_their_own_folder(stored):
    assert "the tfrecord export is whole (2 files)" in stored.robodata("verify", "v3")
    stored.export("tfrecord", "v3")
    exports = stored.folder / "out/v3/exports"
    assert sorted(str(path.relative_to(exports)) for path in exports.glob("*/*.tfrecord")) == [
        "tfrecord-validation/episode_000001.tfrecord",
        "tfrecord/episode_000002.tfrecord",
    ]
    stored.config_file.write_text(stored.config_file.read_text().replace("0.3", "0"))
    stored.export("tfrecord", "v3")
    assert len([*exports.glob("tfrecord/*.tfrecord")]) == 2
    assert not (exports / "tfrecord-validation").exists()


def test_an_episode_that_was_appended_through_the_link_is_not_lost(stored):
    appended = stored.folder / "out/v3/exports/lerobot/data/chunk-000/file-001.parquet"
    appended.write_text("theirs")
    assert "Move that folder away" in stored.robodata("build", "v3", status=1)
    stored.robodata("gc", "--yes")
    assert appended.read_text() == "theirs"


@needs_server
def test_on_s3_the_link_was_an_object(workspace, prefix):  # noqa: F811
    write_v2(workspace.source, RECORDED, ["top"])
    local, remote = STORED / "linked-exports/out/v3", open_folder(workspace.config["output"]) / "v3"
    for path in local.rglob("*"):
        if path.is_file() and not path.is_symlink():
            remote.write(str(path.relative_to(local)), path.read_bytes())
    remote.write("exports/lerobot", f"{(local / 'exports/lerobot').readlink()}\n".encode())
    workspace.configure("v3", exports=["lerobot"], shards=False)
    assert "the lerobot export is whole (9 files)" in workspace.robodata("verify", "v3")
    workspace.robodata("build")
    assert "the lerobot export is whole (10 files)" in workspace.robodata("verify", "v3")
    assert "exports/lerobot/meta/info.json" in remote.files()
