import os
import subprocess
import sys
import threading
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.loader import open_dataset
from robodata_pipeline.loader.order import COARSE, FINE, Epoch, Share
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.media import decode
from robodata_pipeline_tests.support.takes import take, takes
from robodata_pipeline_tests.support.workspace import flip_byte, truncate, until

SAMPLES = 1301


def keys(samples):
    return [sample["__key__"] for sample in samples]


def loader_threads():
    return [one for one in threading.enumerate() if one.name.startswith("robodata-loader")]


def build(workspace, shards=3, **settings):
    write_v2(workspace.source, [take(0, 700), take(1, SAMPLES - 700)], [])
    return workspace.build(max_samples=-(-SAMPLES // shards), chunk=2, **settings)


@pytest.mark.parametrize("cameras", [["top", "wrist"], ["top"], []])
@pytest.mark.parametrize("split", ["train", "validation"])
def test_samples_are_those_that_stock_readers_give(workspace, cameras, split):
    write_v2(workspace.source, takes(6), cameras)
    published = workspace.build(max_samples=20, validation_fraction=0.4, action_form="delta")
    expected = {sample["__key__"]: sample for sample in published.samples(split)}
    assert keys(open_dataset(published.version_folder, split=split, shuffle=False)) == list(
        expected
    )
    for sample in open_dataset(published.folder, split=split):
        stock = expected.pop(sample.pop("__key__"))
        assert sample.pop("task") == stock["task.txt"].decode()
        assert sample.pop("image_mask").tolist() == [True] * len(cameras)
        images = sample.pop("images")
        assert images.dtype == np.uint8 and len(images) == len(cameras)
        for index, image in enumerate(images):
            assert np.abs(image.astype(int) - decode(stock[f"cam{index}.jpg"])).max() <= 1
        assert sample.keys() == stock["meta"].keys()
        for name, value in stock["meta"].items():
            assert np.array_equal(sample[name], value) and sample[name].dtype == value.dtype
    assert not expected


@pytest.mark.parametrize(("shards", "ranks"), [(1, 2), (3, 2), (17, 8)])
def test_ranks_get_equal_and_disjoint_shares(workspace, shards, ranks):
    published = build(workspace, shards)
    assert len(published.shards()) == shards
    shares = [keys(open_dataset(published.folder, rank=r, world_size=ranks)) for r in range(ranks)]
    assert {len(share) for share in shares} == {SAMPLES // ranks}
    assert len({key for share in shares for key in share}) == SAMPLES - SAMPLES % ranks


@given(
    st.lists(st.tuples(st.integers(1, 900), st.integers(0, 1500)), min_size=1, max_size=4),
    st.integers(0, 6000),
    st.integers(0, 6000),
)
def test_any_epoch_is_fair_and_can_be_cut_anywhere(datasets, cut, skip):
    sizes, quotas = zip(*datasets, strict=True)
    epoch, total = Epoch(sizes, quotas, (0, 1)), sum(quotas)

    def drawn(places, skip=0):
        return [
            pair for window in epoch.windows(places, skip) for pair in zip(*window, strict=True)
        ]

    first = drawn(range(cut := cut % (total + 1)))
    counts = Counter(first + drawn(range(cut, total)))
    for dataset, (size, quota) in enumerate(datasets):
        times = [counts[dataset, sample] for sample in range(size)]
        assert sum(times) == quota and max(times) - min(times) <= 1
    assert drawn(range(cut), skip % (cut + 1)) == first[skip % (cut + 1) :]


@given(st.integers(1, 3000), st.integers(2, 9), st.sampled_from([COARSE, FINE]), st.integers(0, 9))
def test_the_ranks_shares_hold_every_sample_once(size, ranks, grain, seed):
    drawn = []
    for rank in range(ranks):
        share = Share(rank, ranks, seed)
        count = len(share.places(size))
        epoch = Epoch([size], [count], (seed, rank), grain, share)
        drawn += [sample for _, samples in epoch.windows(range(count), 0) for sample in samples]
    assert set(drawn) == set(range(size)) and len(drawn) == max(size, ranks)


@pytest.mark.parametrize("total", [None, 300])
def test_ranks_are_disjoint_in_whichever_epochs_they_are_and_reach_all(workspace, total):
    folder, seen = build(workspace).folder, []
    for rank in range(3):
        dataset = open_dataset(folder, rank=rank, world_size=3, samples_per_epoch=total)
        passes = [tuple(keys(dataset)) for _ in range(45 if total else 4)]
        assert len(set(passes)) == len(passes)
        seen += set().union(*passes)
    assert len(seen) == len(set(seen)) == SAMPLES


def test_the_order_changes_with_the_epoch_and_repeats_with_the_seed(workspace):
    folder = build(workspace).folder

    def order(seed, epoch):
        dataset = open_dataset(folder, seed=seed, samples_per_epoch=SAMPLES // 2)
        dataset.set_epoch(epoch)
        return keys(dataset)

    assert order(0, 1) == order(0, 1)
    for other in (order(0, 2), order(1, 1), order(1, 0)):
        assert 0.3 < len(set(other) & set(order(0, 1))) / len(other) < 0.7


@pytest.mark.parametrize("stop", [0, 1, 512, 700, SAMPLES])
def test_resuming_reads_only_what_is_left(workspace, stop, monkeypatch):
    published = build(workspace)
    dataset = open_dataset(published.folder, seed=3)
    dataset.set_epoch(2)
    whole = keys(dataset)
    following = keys(dataset)
    dataset.set_epoch(2)
    assert keys(islice(iter(dataset), stop)) == whole[:stop]
    until(lambda: not loader_threads())  # what the dropped pass reads ahead must not be counted
    resumed = open_dataset(published.folder, seed=3)
    resumed.load_state_dict(dataset.state_dict())
    reads, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *where: reads.append(where[1]) or pread(*where))
    assert resumed.epoch == 2
    size = np.fromfile(published.version_folder / "index.bin", "<u4")[0]  # of every sample
    assert keys(resumed) == whole[stop:] and sum(reads) == (SAMPLES - stop) * int(size)
    assert keys(resumed) == following


def test_every_pass_of_training_advances_the_epoch(workspace):
    folder = build(workspace, validation_fraction=0.5).folder

    def epoch(number):
        fresh = open_dataset(folder)
        fresh.set_epoch(number)
        return keys(fresh)

    dataset = open_dataset(folder)
    assert keys(islice(dataset, 9)) == epoch(0)[:9] != epoch(1)[:9]
    assert keys(islice(iter(dataset), len(dataset))) == epoch(1)
    assert keys(dataset) == epoch(2)
    after_the_pass = dataset.state_dict()
    for _ in range(2):
        dataset.set_epoch(7)
        assert keys(dataset) == epoch(7)
    assert keys(dataset) == epoch(8)

    dataset.set_epoch(0)
    dataset.load_state_dict(after_the_pass)
    assert dataset.epoch == 3 and keys(dataset) == epoch(3)
    dataset.load_state_dict(after_the_pass)
    dataset.set_epoch(2)
    assert keys(dataset) == []

    held_out = open_dataset(folder, split="validation", samples_per_epoch=50)
    assert keys(held_out) == keys(held_out)


def test_a_look_at_another_pass_does_not_lose_the_position(workspace):
    folder = build(workspace).folder
    dataset, resumed = open_dataset(folder), open_dataset(folder)
    next(samples := iter(dataset))
    next(iter(dataset))
    next(samples)
    resumed.load_state_dict(dataset.state_dict())
    assert keys(resumed) == keys(samples)


def test_it_keeps_its_version_and_resumes_in_no_other(workspace):
    dataset = open_dataset(build(workspace).folder)
    before = keys(dataset)
    newer = build(workspace, seed=1)
    dataset.set_epoch(0)
    assert keys(dataset) == before
    with pytest.raises(RobodataError, match="saved with versions"):
        open_dataset(newer.folder).load_state_dict(dataset.state_dict())


def test_damage_is_an_error_and_never_a_short_epoch(workspace):
    published = build(workspace)
    dataset, shard = open_dataset(published.folder), published.version_folder / "shard-00001.tar"
    flip_byte(shard, 512 + 170)
    with pytest.raises(RobodataError, match=r"shard-00001\.tar holds a damaged sample"):
        list(dataset)
    flip_byte(shard, 512 + 170)
    truncate(shard, 20_000)
    for read in (lambda: list(dataset), lambda: open_dataset(published.folder)):
        with pytest.raises(RobodataError, match=r"shard-00001\.tar is truncated"):
            read()


def test_it_needs_no_pytorch_and_imports_nothing_of_building(workspace):
    code = f"""
import sys
sys.modules["torch"] = None
from robodata_pipeline.loader import open_dataset
samples = list(open_dataset("{build(workspace).folder}"))
print(len(samples), *{{"dagster", "h5py", "av", "pyarrow"}} & set(sys.modules))
"""
    environment = os.environ | {"RANK": "1", "WORLD_SIZE": "2"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"650\n"
