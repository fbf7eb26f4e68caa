"""The entry's `columns` in the shards, the manifest, `verify` and the loader."""

import json

import numpy as np
import pytest

from robodata_pipeline import RobodataError
from robodata_pipeline.core.columns import SAMPLE_FIELDS
from robodata_pipeline.loader import open_dataset, open_indexed
from robodata_pipeline_tests.support.columns import add_columns
from robodata_pipeline_tests.support.lerobot import edit_json, write_v2
from robodata_pipeline_tests.support.published import Published
from robodata_pipeline_tests.support.takes import takes

TAKES = takes(3)
NUMBERS, TEXTS = ["next.reward", "größe/pose", "done"], ["note"]


def columns_of(take):
    steps = np.arange(len(take))
    return {
        "next.reward": np.where(steps == 1, np.nan, take.number + steps / 8).astype(np.float32),
        "größe/pose": np.arange(len(take) * 6).reshape(-1, 2, 3),
        "done": steps == steps[-1],
        "note": [f"抓 {take.number}" * (step // 2 * 40) for step in steps],
    }


@pytest.fixture
def source(workspace):
    add_columns(write_v2(workspace.source, TAKES, ["top"], stills="PNG"), TAKES, columns_of)
    return workspace.source


def assert_own_values(sample):
    number, step = map(int, sample["__key__"].split("_")[-2:])
    for key, values in columns_of(TAKES[number]).items():
        np.testing.assert_equal(sample[key], values[step])


def test_stock_tools_and_every_way_of_loading_give_each_column(workspace, source):
    published = workspace.build(columns=NUMBERS + TEXTS, missing_camera="omit", max_samples=10)
    assert published.manifest["columns"]["größe/pose"]["shape"] == [2, 3]
    stored = published.samples()
    assert stored[0]["meta"]["next.reward"].dtype == np.float32
    samples = [sample | sample["meta"] | json.loads(sample["texts.json"]) for sample in stored]
    samples += open_dataset(published.folder)
    samples += open_indexed(published.folder, history=3, normalized=False)
    for batch in open_dataset(published.folder, batch_size=5):
        assert isinstance(batch["note"], list) and batch["done"].dtype == bool
        samples += [{key: batch[key][at] for key in batch} for at in range(len(batch["note"]))]
    assert len(samples) == 4 * sum(map(len, TAKES))
    for sample in samples:
        assert_own_values(sample)


def test_only_the_entrys_columns_decide_which_shards_are_written(workspace, source):
    def shards_of(manifest):
        return manifest["shard_keys"], [*manifest["shard_info"].values()]

    transforms = [{"shift_action": {"steps": 1}}]
    plain = workspace.build(transforms=transforms).manifest
    assert set(plain["left_out_columns"]) == {*NUMBERS, *TEXTS} and plain["columns"] == {}
    exported = workspace.build(transforms=transforms, exports=["lerobot"]).manifest
    assert shards_of(exported) == shards_of(plain)
    before = workspace.build(columns=["done"]).manifest
    assert "done" not in before["left_out_columns"]
    add_columns(source, TAKES, lambda take: {"note": ["other"] * len(take)})
    exported = workspace.build(columns=["done"], exports=["lerobot"]).manifest
    assert shards_of(exported) == shards_of(before)
    add_columns(source, TAKES, lambda take: {"done": np.ones(len(take), bool)})
    assert all(sample["meta"]["done"] for sample in workspace.build(columns=["done"]).samples())


def test_verify_compares_the_columns_with_the_source(workspace, source):
    workspace.build(columns=NUMBERS + TEXTS)
    workspace.configure()
    workspace.robodata("verify", "arm", "--source")
    add_columns(
        source, TAKES, lambda take: {"done": np.ones(len(take), bool), "note": ["x"] * len(take)}
    )
    assert "differs in done, texts.json" in workspace.robodata(
        "verify", "--source", "arm", status=1
    )


def test_a_mixture_masks_the_columns_that_a_dataset_lacks(workspace, source):
    workspace.build(columns=NUMBERS + TEXTS)
    workspace.build("bare", action_form={"kind": "delta", "force": True})
    workspace.mix(arm=1, bare=1)
    folder = workspace.folder / "out/mix"
    batch = open_indexed(folder, history=2)[:]
    has_them = np.array(batch["dataset"]) == "arm"
    for key in NUMBERS + TEXTS:
        assert np.array_equal(batch.pop(f"{key}_mask"), has_them)
        assert not np.array(batch.pop(key), object)[~has_them].any()
    assert set(batch) <= SAMPLE_FIELDS
    for sample in open_dataset(folder):
        if sample["note_mask"]:
            assert_own_values(sample)


def test_a_mixture_refuses_columns_that_make_no_batch(workspace, source):
    workspace.build(columns=["done"])
    add_columns(source, TAKES, lambda take: {"done": ["no"] * len(take)})
    workspace.build("other", columns=["done"])
    with pytest.raises(RobodataError, match="'done' is bool in arm, but text in other"):
        workspace.mix(arm=1, other=1)


def test_a_name_of_ours_is_refused(workspace, source):
    assert "a field 'task_index' of its own" in workspace.refusal(columns=["task_index"])


def test_add_and_pack_take_columns(workspace, source):
    shown = workspace.robodata("add", source, "--name", "arm", "--columns", "done,note")
    assert "left out  next.reward, größe/pose. `columns` packs them" in shown
    workspace.run_stages()
    workspace.robodata(
        "pack", "--src", source, "--out", "packed", "--name", "arm", "--columns", "done,note"
    )
    packed = Published(workspace.folder / "packed")
    assert list(packed.manifest["columns"]) == ["done", "note"]
    assert packed.samples()[0]["texts.json"] == workspace.published().samples()[0]["texts.json"]


def test_a_stored_manifest_with_a_shard_builders_own_columns_opens(workspace, source):
    def as_stored(manifest):
        del manifest["left_out_columns"]
        manifest["columns"] = ["cam0", "cam1"]

    published = workspace.build()
    edit_json(published.version_folder / "manifest.json", as_stored)
    dataset = open_indexed(published.version_folder)
    assert dataset.manifests["arm"].source_columns == ["cam0", "cam1"] and "state" in dataset[0]
