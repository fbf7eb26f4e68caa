"""The loader reads a slice of a published version, and draws paraphrases."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.loader import open_dataset, open_indexed
from robodata_pipeline_tests.format.test_stored import STORED
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import TASKS, takes

TAKES = takes(6)
TABLE = "episode,by\n0,alice\n1,bob\n2,alice\n3,bob\n5,alice\n"
WHERE = "by = 'alice'"
KEPT = [f"arm_{n:06d}_{step:05d}" for n in (0, 2, 5) for step in range(len(TAKES[n]))]


@pytest.fixture
def build(workspace):
    write_v2(workspace.source, TAKES, ["top"])
    (workspace.folder / "tags.csv").write_text(TABLE)
    return lambda name="arm", **settings: (
        workspace.build(name, **{"tags_file": "tags.csv", "max_samples": 30} | settings).folder
    )


def keys(samples):
    return [sample["__key__"] for sample in samples]


@pytest.mark.parametrize("shards", [True, "video"])
def test_a_slice_has_each_sample_of_its_episodes_once(build, shards, caplog):
    folder, options = build(shards=shards), {"frames": [-2, 0], "goal": "last"}
    whole = {sample["__key__"]: sample for sample in open_dataset(folder, **options)}
    streamed = list(open_dataset(folder, where=WHERE, **options))
    assert "arm: `where` keeps 3 of 6 episodes (1 without 'by')" in caplog.text
    assert sorted(keys(streamed)) == KEPT != keys(streamed)
    indexed = open_indexed(folder, where=WHERE, **options)
    assert keys(indexed) == KEPT
    assert [(e.number, e.indices.stop) for e in indexed.episodes] == [(0, 9), (2, 24), (5, 36)]
    for sample in (*streamed, *indexed):
        np.testing.assert_equal(sample, whole[sample["__key__"]])

    ranks = [keys(open_dataset(folder, where=WHERE, rank=rank, world_size=2)) for rank in (0, 1)]
    assert sorted(ranks[0] + ranks[1]) == KEPT
    first, resumed = open_dataset(folder, where=WHERE), open_dataset(folder, where=WHERE)
    before = keys(islice(first, 7))
    resumed.load_state_dict(first.state_dict())
    assert before + keys(resumed) == keys(streamed)
    with pytest.raises(RobodataError, match="cannot resume"):
        open_dataset(folder, where="by = 'bob'", samples_per_epoch=36).load_state_dict(
            first.state_dict()
        )


def test_a_slice_of_a_mixture_leaves_out_a_dataset_with_no_such_episode(workspace, build):
    build(shards="video")
    build("same")
    build("bare", tags_file=None)
    workspace.mix(arm=3, same=1, bare=5)
    folder = workspace.folder / "out/mix"
    samples = list(open_dataset(folder, where=WHERE))
    assert Counter(sample["dataset"] for sample in samples) == {"arm": 54, "same": 18}
    assert {key.replace("same", "arm") for key in keys(samples)} == set(KEPT)
    indexed = open_indexed(folder, where=WHERE)
    assert indexed.sample_weights().tolist() == pytest.approx(36 * [3 / 144] + 36 * [1 / 144])
    assert indexed[36]["__key__"] == KEPT[0].replace("arm", "same")


def test_a_slice_keeps_to_its_split(build):
    folder = build(validation_fraction=0.5)
    for split in ("train", "validation"):
        whole = keys(open_indexed(folder, split=split))
        assert keys(open_indexed(folder, split=split, where="length > 0")) == whole
    held_out = open_indexed(folder, split="validation").episodes[0].number
    with pytest.raises(RobodataError, match="`where` keeps no train episode"):
        open_dataset(folder, where=f"episode = {held_out}")


def test_a_version_of_an_earlier_release_can_be_sliced():
    for manifest in (STORED / "format-1").glob("*/manifest.json"):
        whole = open_indexed(manifest.parent)
        last = whole.episodes[-1]
        sliced = open_dataset(manifest.parent, where=f"episode = {last.number}")
        assert sorted(keys(sliced)) == keys(whole.__getitems__(last.indices))


def test_paraphrases_are_drawn_by_seed_and_epoch_and_change_no_shard(workspace, build):
    build()
    before = [*workspace.published().manifest["shard_info"].values()]
    folder = build(paraphrases={TASKS[0]: ["one way", "another"], "unknown": "unused"})
    manifest = workspace.published().manifest
    assert [*manifest["shard_info"].values()] == before
    assert any("`paraphrases` has 'unknown'" in warning for warning in manifest["warnings"])

    def drawn(opening, seed, epoch):
        dataset = opening(folder, seed=seed)
        dataset.set_epoch(epoch)
        return {sample["__key__"]: (sample["task_index"], sample["task"]) for sample in dataset}

    first = drawn(open_dataset, 0, 0)
    assert {*first.values()} == {*enumerate(TASKS), (0, "one way"), (0, "another")}
    assert first == drawn(open_dataset, 0, 0) == drawn(open_indexed, 0, 0)
    assert drawn(open_dataset, 1, 0) != first != drawn(open_dataset, 0, 1)
