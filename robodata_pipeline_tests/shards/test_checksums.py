import shutil
import tarfile
from itertools import groupby, pairwise

import numpy as np
import pytest
from xxhash import xxh3_64_intdigest

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.loader import open_dataset
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import takes
from robodata_pipeline_tests.support.workspace import flip_byte

SETTINGS = {"max_samples": 9, "validation_fraction": 0.3}


def checksums_by_tarfile(shard):
    with tarfile.open(shard) as tar:
        samples = groupby(tar, lambda member: member.name.partition(".")[0])
        starts = [next(members).offset for _, members in samples]
    content = shard.read_bytes()[: -2 * tarfile.BLOCKSIZE]
    return [xxh3_64_intdigest(content[a:b]) for a, b in pairwise([*starts, len(content)])]


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize(
    "lost",
    [["checksums.bin"], ["shard-00001.tar"], ["checksums.bin", "val-00000.tar"], ["index.bin"]],
)
def test_each_sample_has_one_and_a_repair_writes_only_what_is_lost(
    workspace, passes, lost, monkeypatch
):
    write_v2(workspace.source, takes(6), ["top"], stills="JPEG")
    if passes == 2:
        workspace.config |= {"pack_memory_mb": 0.002}
        monkeypatch.delattr("robodata_pipeline.shards.packing.write_shard")
    published = workspace.build(**SETTINGS)
    shards = published.shards() + published.shards("validation")
    expected = [one for shard in shards for one in checksums_by_tarfile(published.folder / shard)]
    whole, folder = published.files(), published.version_folder
    assert np.frombuffer(whole["checksums.bin"], "<u8").tolist() == expected

    for name in lost:
        (folder / name).unlink()
    sound = {path: path.stat().st_mtime_ns for path in folder.glob("*.tar")}
    assert workspace.build(**SETTINGS).files() == whole
    assert sound == {path: path.stat().st_mtime_ns for path in sound}


def test_pack_writes_the_same(workspace):
    write_v2(workspace.source, takes(3))
    built = workspace.build().files()["checksums.bin"]
    shutil.rmtree(workspace.folder / "out")
    workspace.robodata("pack", "--src", "source", "--out", "flat", "--name", "arm", "--workers", 1)
    assert (workspace.folder / "flat/checksums.bin").read_bytes() == built


@pytest.mark.parametrize(("split", "name"), [("train", "shard-00001"), ("validation", "val-00000")])
def test_one_flipped_bit_in_any_member_or_key_is_an_error(workspace, split, name):
    write_v2(workspace.source, takes(6))
    published = workspace.build(**SETTINGS)
    shard = published.version_folder / f"{name}.tar"
    whole = shard.read_bytes()
    with tarfile.open(shard) as tar:
        last = tar.getmembers()[-4:]
    in_names = [member.offset + len(member.name) - 5 for member in last]
    for at in in_names + [member.offset_data + member.size * 9 // 10 for member in last]:
        shard.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(RobodataError, match=rf"arm: .*{name}\.tar .* fails its checksum"):
            list(open_dataset(published.folder, split=split))


def test_damage_to_the_checksums_is_not_blamed_on_a_shard(workspace):
    write_v2(workspace.source, takes(2), [])
    published = workspace.build()
    flip_byte(published.version_folder / "checksums.bin", 3)
    with pytest.raises(RobodataError, match=r"checksums\.bin fails its checksum"):
        open_dataset(published.folder)
    (published.version_folder / "checksums.bin").unlink()
    with pytest.raises(RobodataError, match=r"checksums\.bin is missing"):
        open_dataset(published.folder)
