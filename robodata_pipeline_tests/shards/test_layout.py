import shutil

import numpy as np
import pytest
import webdataset

from robodata_pipeline.shards import rows
from robodata_pipeline.shards import samples as assembling
from robodata_pipeline_tests.support.lerobot import write_v2, write_v3
from robodata_pipeline_tests.support.published import Published
from robodata_pipeline_tests.support.takes import take, takes


def places(published):
    return [(sample["episode"], sample["frame"]) for sample in published.samples()]


def test_a_sample_has_the_documented_members_and_types(workspace):
    write_v2(workspace.source, takes(2), ["top", "wrist", "side"])
    sample = workspace.build(chunk=7, embodiment_id=5).samples()[0]
    members = [name for name in sample if "." in name]
    assert members == ["cam0.jpg", "cam1.jpg", "cam2.jpg", "meta.npz", "task.txt"]
    assert {name: (array.dtype, array.shape) for name, array in sample["meta"].items()} == {
        "state": (np.float32, (3,)),
        "action_chunk": (np.float32, (7, 2)),
        "action_is_pad": (bool, (7,)),
        **dict.fromkeys(["action_dim", "state_dim", "task_index", "embodiment_id"], (np.int32, ())),
    }
    assert sample["meta"]["embodiment_id"] == 5


@pytest.mark.parametrize(("chunk", "most"), [(1, 1), (5, 7), (50, 53), (200, 54)])
def test_shards_are_balanced_and_complete(workspace, chunk, most):
    write_v2(workspace.source, takes(), [])
    published = workspace.build(chunk=chunk, max_samples=most)
    published.assert_holds(takes(), [])
    sizes = [info["samples"] for info in published.manifest["shard_info"].values()]
    assert len(sizes) == -(-54 // most) and max(sizes) - min(sizes) <= 1


def test_batch_borders_leave_no_trace(workspace, monkeypatch):
    write_v2(workspace.source, takes())
    whole = workspace.build().files()
    shutil.rmtree(workspace.folder / "out")
    monkeypatch.setattr(assembling, "BATCH_BYTES", 20_000)
    monkeypatch.setattr(rows, "_BYTES_AT_ONCE", 1000)
    assert workspace.build().files() == whole


def test_the_shuffle_is_seeded_and_spans_all_episodes(workspace):
    write_v2(workspace.source, [take(number, 50) for number in range(6)], [])
    ordered = places(workspace.build(shuffle=False, max_samples=100))
    first, second = (places(workspace.build(seed=seed, max_samples=100)) for seed in (0, 1))
    assert ordered == sorted(first) == sorted(second) and first != second
    assert {episode for episode, _ in first[:100]} == set(range(6))


def test_stock_decoding_with_the_missing_camera_omitted(workspace):
    write_v2(workspace.source, takes(2), ["top"])
    assert {sample["cam1.jpg"] for sample in workspace.build().samples()} == {b""}
    published = workspace.build(missing_camera="omit")
    urls = [str(published.folder / shard) for shard in published.shards()]
    samples = list(webdataset.WebDataset(urls, shardshuffle=False).decode("rgb8"))
    assert len(samples) == 21
    assert samples[0]["cam0.jpg"].shape == (48, 80, 3)
    assert samples[0]["meta.npz"]["action_chunk"].shape == (50, 2)


def test_a_version_folder_can_be_moved(workspace):
    write_v2(workspace.source, takes(2))
    moved = workspace.build().version_folder.rename(workspace.folder / "elsewhere")
    Published(moved).assert_holds(takes(2))


@pytest.mark.parametrize("write", [write_v2, write_v3])
def test_the_same_bytes_whatever_the_workers_and_paths(workspace, write):
    write(workspace.source, takes(7))
    settings = {"max_samples": 20, "image": {"size": [40, 40]}, "validation_fraction": 0.3}
    alone = workspace.build(**settings).files()
    for folder in ("out", ".robodata"):
        shutil.rmtree(workspace.folder / folder)
    workspace.config |= {"workers": 2, "cache": "another cache"}
    moved = workspace.source.rename(workspace.folder / "moved")
    assert workspace.build(path=moved, **settings).files() == alone


@pytest.mark.parametrize("workers", [1, 2])
def test_packing_in_buckets_gives_the_same_bytes(workspace, workers, monkeypatch):
    write_v2(workspace.source, takes(8))
    settings = {"max_samples": 9, "validation_fraction": 0.3}
    whole = workspace.build(**settings).files()
    shutil.rmtree(workspace.folder / "out")
    workspace.config |= {"workers": workers, "pack_memory_mb": 0.03}
    monkeypatch.delattr("robodata_pipeline.shards.packing.write_shard")
    published = workspace.build(**settings)
    assert published.files() == whole
    for shard in published.shards()[::2]:
        (published.folder / shard).unlink()
    assert workspace.build(**settings).files() == whole


def test_shards_larger_than_memory_take_one_pass_if_their_inputs_fit(workspace, monkeypatch):
    write_v2(workspace.source, takes(8), cameras=[])
    workspace.config |= {"pack_memory_mb": 0.03}
    monkeypatch.delattr("robodata_pipeline.shards.packing.write_spill_file")
    published = workspace.build(max_samples=9)
    assert sum((published.folder / shard).stat().st_size for shard in published.shards()) > 300_000
