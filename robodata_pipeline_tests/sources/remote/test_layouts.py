"""Every format gives from a URL the bytes that it gives from a folder, for the fewest files."""

import json
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from robodata_pipeline_tests.support import files, hdf5, lerobot
from robodata_pipeline_tests.support.hub import URL
from robodata_pipeline_tests.support.replay_buffer import write_buffer, write_recorded
from robodata_pipeline_tests.support.rlds import write_rlds
from robodata_pipeline_tests.support.shard_builder import write_shard_builder
from robodata_pipeline_tests.support.takes import takes

pytestmark = pytest.mark.needs("huggingface_hub")


def v2(root):
    lerobot.write_v2(root, takes(4))


def v3(root):
    lerobot.write_v3(root, takes(6), {"top": 2, "wrist": 2})


def v3_without_its_listing(root):
    v3(root)
    (root / "meta/episodes/chunk-000/file-000.parquet").unlink()


def pool(root):
    for name in ("a/one", "a/two", "b/three"):
        lerobot.write_v2(root / name, takes(2), ["top"])
    index = '{"episodes": [{"dataset": "a/two", "episode_index": 1}]}'
    (root.parent / "index.json").write_text(index)


def aloha(root):
    hdf5.write_aloha(root, takes(4))


def libero(root):
    hdf5.write_libero(root / "a.hdf5", takes(2, state=8))
    hdf5.write_libero(root / "b.hdf5", takes(4, state=8)[2:])


def droid(root):
    for take in takes(3, state=8, action=8):
        folder = root / f"2025-03-14_stack_the_cups/demo{take.number}"
        hdf5.write_droid(folder, take)
        hdf5.write_droid_videos(folder, take.marks)


def droid_with_metadata(root):
    droid(root)
    roles = {"varied_camera_1": "ext1", "hand_camera": "wrist", "varied_camera_2": "ext2"}
    serials = {f"{role}_cam_serial": hdf5.SERIALS[key] for key, role in roles.items()}
    for demo in root.glob("*/demo*"):
        (demo / "metadata_a.json").write_text(json.dumps(serials))


def rlds(root):
    some = takes(4, action=4)
    for take in some:
        take.action[:, -1] = 1
    write_rlds(root / "arm/1.0.0", {"train": [some[:1], some[1:3]], "val": [some[3:]]})


def shard_builder(root):
    write_shard_builder(root, takes(3))


def replay_buffer(root):
    write_buffer(root, takes(4), rows=9)


def replay_buffer_with_videos(root):
    write_recorded(root, takes(3))


def plain_files(root):
    files.npz_beside_video(root, takes(6))


def plain_folders(root):
    files.numbered_folders(root, takes(5))


def plain_frames(root):
    files.folders(root, takes(5))


def plain_end_to_end(root):
    for number in range(5):
        files.end_to_end(root / f"day{number}", takes(2 * number + 2)[-2:])


def few(*episodes, **settings):
    return {"episodes": {"include": list(episodes)}, **settings}


RLDS = {"action": ["move", "grip"]}
DEMO = "2025-03-14_stack_the_cups/demo1"

# Each with the ends of the names of the large files that it takes.
CASES = [
    (v2, few(2, cameras=["wrist"]), ["02.parquet", "wrist/episode_000002.mp4"]),
    (v2, {"episodes": {"exclude": [0, 1, 2]}}, [".parquet"] * 4 + ["03.mp4"] * 2),
    (v3, {"cameras": ["top"]}, [".parquet"] * 2 + [f"top/chunk-000/file-00{n}.mp4" for n in "012"]),
    (v3, few(2), ["file-000.parquet", "file-001.mp4", "file-001.mp4"]),
    (v3_without_its_listing, few(4, cameras=["top"]), [".parquet"] * 2 + [".mp4"] * 3),
    (pool, {"index": "index.json"}, [".parquet"] * 2 + ["01.mp4"]),
    (aloha, {}, [".hdf5"] * 4),
    (aloha, few(2), ["episode_2.hdf5"]),
    (libero, few(3), ["a.hdf5", "b.hdf5"]),
    (droid, few(DEMO), None),
    (droid_with_metadata, few(DEMO, cameras=["hand_camera"]), [".mp4", "demo1/trajectory.h5"]),
    (droid, {"cameras": []}, ["trajectory.h5"] * 3),
    (rlds, RLDS, ["00000-of-00002", "00001-of-00002"]),
    (rlds, few(0, **RLDS), ["train.tfrecord-00000-of-00002"]),
    (shard_builder, {"cameras": []}, [".parquet"] * 2),
    (shard_builder, {}, None),
    (replay_buffer, few(0, cameras=["top"]), ["action/0.0", "state/0.0", "top/0.0.0.0"]),
    (replay_buffer, {}, None),
    (replay_buffer_with_videos, few(1, cameras=["camera_0"]), ["0.0", "0.0", "0", "1/0.mp4"]),
    (plain_files, few(4), ["0.npz", "1.npz", "2.npz", "4.mp4", "4.npz"]),
    (plain_folders, {}, None),
    (plain_frames, few(4), None),
    (plain_end_to_end, few("day4#1"), None),
]


@pytest.mark.parametrize(("write", "settings", "endings"), CASES)
def test_a_url_gives_the_bytes_of_the_folder(workspace, hub, write, settings, endings):
    write(workspace.source)
    (workspace.source / "policy.ckpt").write_bytes(b"not data")
    hub.commit(workspace.source)
    remote = workspace.build(path=URL, **settings).manifest

    fetched = hub.fetched()
    assert len(set(fetched)) == len(fetched)
    large = [name for name in fetched if not re.search(r"meta/|\.(json|zarray)$", name)]
    assert "policy.ckpt" not in large
    if endings:
        assert len(large) == len(endings) and all(map(str.endswith, large, endings)), large

    workspace.config |= {"output": "local", "cache": "local-cache"}
    workspace.configure(**settings)
    local = workspace.run_stages().packed.manifest.model_dump(mode="json")
    assert (remote["version"], remote["warnings"]) == (local["version"], local["warnings"])
    assert list(remote["shard_info"].values()) == list(local["shard_info"].values())


@pytest.mark.parametrize("name", ["bags/abitobot", "bags/clmc-arm-pose.bag", "stand-ins"])
def test_real_recordings(workspace, hub, real_data, name):
    top, _, inside = name.partition("/")
    hub.commit(real_data / top)
    inside = inside or "umi-jpegxl.zarr.zip"
    workspace.robodata("add", f"{URL}/{inside}", "--name", "arm")
    remote = workspace.run_stages().packed.manifest
    assert all(file.startswith(inside) for file in hub.fetched())

    entry = workspace.config_file.read_text().replace(URL, str(real_data / top))
    workspace.config_file.write_text(entry)
    assert workspace.run_stages().packed.manifest.version == remote.version


@pytest.mark.parametrize("kind", ["video", "image"])
def test_depth_is_fetched_on_request(workspace, hub, real_data, kind):
    hub.commit(folder := real_data / f"stand-ins/lerobot071-depth-{kind}")
    workspace.build(path=URL)
    assert not [name for name in hub.fetched() if "depth" in name]
    remote = workspace.build(path=URL, **few(1, depth=["top_depth"])).manifest
    local = workspace.build(path=folder, **few(1, depth=["top_depth"])).manifest
    assert remote["depth"] and remote["version"] == local["version"]


def test_add_fetches_the_first_few_of_many_bags(workspace, hub, real_data):
    for number in range(5):
        shutil.copytree(real_data / "stand-ins/arm-sqlite", workspace.source / f"take_{number}")
        (bag,) = (workspace.source / f"take_{number}").glob("*.db3")
        bag.chmod(0o644)
        with closing(sqlite3.connect(bag)) as database:  # equal files would be fetched once
            database.execute(f"pragma user_version = {number + 1}")
    hub.commit(workspace.source)
    workspace.robodata("add", URL)
    bags = [name.split("/")[0] for name in hub.fetched() if name.endswith(".db3")]
    assert bags == ["take_0", "take_1", "take_2"]


def test_one_file_is_a_source(workspace, hub):
    aloha(workspace.source)
    hub.commit(workspace.source)
    assert "episode_1: aloha, 1 episode" in workspace.robodata("add", f"{URL}/episode_1.hdf5")
    assert hub.fetched() == ["episode_1.hdf5"]


def test_a_users_reader_gets_every_file(workspace, hub):
    workspace.source.mkdir()
    for number in range(2):
        (workspace.source / f"{number}.txt").write_text(f"{number} 1 2 3")
    (workspace.folder / "rig.py").write_text(
        "def read(path):\n"
        "    values = [[float(word)] for word in path.read_text().split()]\n"
        "    return {'state': values, 'action': values}\n"
    )
    hub.commit(workspace.source)
    assert workspace.build(path=URL, format="rig.py:read").manifest["samples"] == 8


@pytest.mark.parametrize("write", [v2, aloha, v3])
def test_a_sample_of_the_statistics_fetches_little(workspace, hub, write):
    write(workspace.source)
    hub.commit(workspace.source)
    assert workspace.stats("--sample", 1, path=URL) == workspace.stats("--sample", 1)
    assert len([name for name in hub.fetched() if "meta/" not in name]) <= 2
