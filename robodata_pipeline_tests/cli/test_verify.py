import os
import shutil

import pytest

from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline_tests.support.lerobot import (
    edit_json,
    table_of,
    table_path,
    video_path,
    write_table,
    write_v2,
)
from robodata_pipeline_tests.support.takes import TASKS, takes
from robodata_pipeline_tests.support.workspace import flip_byte, truncate

SETTINGS = {"max_samples": 20, "validation_fraction": 0.3, "action_form": "delta"}


@pytest.fixture
def built(workspace):
    write_v2(workspace.source, takes(5))
    return workspace.build(**SETTINGS)


def rot(path):
    """Damage that leaves the size and the time as they were."""
    status = path.stat()
    flip_byte(path, status.st_size // 2)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_sound_version(workspace, built):
    assert built.shards("validation")
    assert "is whole" in workspace.robodata("verify", "arm")
    workspace.configure(**SETTINGS, image={"size": 32})
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")


@pytest.mark.parametrize("spoil", [rot, truncate, os.unlink])
@pytest.mark.parametrize("name", ["shard-00001.tar", "val-00000.tar", "index.bin", "stats.json"])
def test_damage_is_named_and_the_next_build_replaces_it(workspace, built, spoil, name):
    whole = built.files()
    spoil(built.version_folder / name)
    message = workspace.robodata("verify", "arm", status=1)
    assert name in message and "shard-00000.tar" not in message
    assert workspace.status()["state"] == "stale"
    assert list(workspace.run_stages().packed.damage) == [name]
    assert workspace.published().files() == whole
    workspace.robodata("verify", "arm")


@pytest.mark.parametrize(
    ("at", "content"),
    [(0, b"\0"), (0, b"\xff"), (124, b"7"), (124, b"-"), (128, b"7"), (130, b"x"), (134, b"\0")],
)
@pytest.mark.parametrize("options", [[], ["--source"]])
def test_a_damaged_tar_header(workspace, built, at, content, options):
    with open(built.version_folder / "shard-00001.tar", "r+b") as file:
        file.seek(at)
        file.write(content)
    message = workspace.robodata("verify", "arm", *options, status=1)
    assert "shard-00001.tar fails its checksum" in message


def test_a_build_notices_by_itself_a_shard_that_was_written_to(workspace, built):
    whole = built.files()
    flip_byte(built.version_folder / "shard-00000.tar", 700)
    assert "shard-00000.tar was replaced: it fails its checksum" in workspace.robodata("build")
    assert workspace.published().files() == whole


def test_counts_are_checked(workspace, built):
    whole = built.files()
    for folder in (built.folder, built.version_folder):
        edit_json(folder / "manifest.json", lambda manifest: manifest.update(samples=7))
    assert "do not add up" in workspace.robodata("verify", "arm", status=1)
    workspace.run_stages()
    assert workspace.published().files() == whole


def other_action(root):
    one = takes(5)[1]
    one.action[4, 0] += 0.01
    write_table(table_path(root, 1), table_of(one))


def swapped_cameras(root):
    video_path(root, 1).write_bytes(video_path(root, 1, "wrist").read_bytes())


DIFFERENCES = {
    "differs in action_chunk": other_action,
    "differs in cam0.jpg": swapped_cameras,
    "differs in task.txt": lambda root: write_v2(root, takes(5), tasks=TASKS[::-1]),
    "episode 5 is in the source, but not packed": lambda root: write_v2(root, takes(6)),
}


@pytest.mark.parametrize("difference", DIFFERENCES)
def test_a_source_that_says_otherwise(workspace, built, difference):
    DIFFERENCES[difference](workspace.source)
    workspace.robodata("verify", "arm")
    assert difference in workspace.robodata("verify", "arm", "--source", status=1)


def test_it_looks_past_a_wrong_cache_and_force_mends_that(workspace, built):
    episodes = workspace.run_stages().catalog.train
    cache = Cache(workspace.folder / ".robodata/cache", workspace.folder)
    top, wrist = (cache.path(keys[0]) for keys in episodes[0].stream_keys)
    os.replace(shutil.copy(wrist, workspace.folder / "copy"), top)
    shutil.rmtree(workspace.folder / ".robodata/cache/datasets")
    workspace.run_stages()
    assert "cam0.jpg" in workspace.robodata("verify", "arm", "--source", status=1)
    assert "decoded 5" in workspace.robodata("build", "--force")
    assert workspace.published().manifest == built.manifest


def test_exports_are_checked_and_replaced_too(workspace, built):
    workspace.configure(**SETTINGS, exports="tfrecord")
    workspace.run_stages()  # a version's name covers its exports
    workspace.export("tfrecord")
    file = built.folder / "exports/tfrecord/episode_000001.tfrecord"
    whole = file.read_bytes()
    rot(file)
    assert f"{file.name} fails its checksum" in workspace.robodata("verify", "arm", status=1)
    assert workspace.status()["state"] == "stale"
    assert workspace.export("tfrecord").written == 1 and file.read_bytes() == whole
    assert workspace.status()["state"] == "current"
