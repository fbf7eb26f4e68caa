from itertools import chain, islice

import numpy as np
import pytest

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.loader import open_dataset, open_indexed
from robodata_pipeline_tests.loader.test_epochs import SAMPLES, build, keys, loader_threads
from robodata_pipeline_tests.support.lerobot import edit_json, video_path, write_v2
from robodata_pipeline_tests.support.media import write_video
from robodata_pipeline_tests.support.takes import picture, read_picture, take, takes
from robodata_pipeline_tests.support.workspace import until


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(("size", "ranks"), [(1, 1), (64, 1), (100, 3), (600, 2)])
def test_len_counts_the_batches_of_every_rank(workspace, size, ranks, drop_last):
    folder, seen = build(workspace).folder, []
    whole, rest = divmod(SAMPLES // ranks, size)
    sizes = [size] * whole + [rest] * bool(rest and not drop_last)
    for rank in range(ranks):
        dataset = open_dataset(
            folder, rank=rank, world_size=ranks, batch_size=size, drop_last=drop_last
        )
        batches = list(dataset)
        assert [len(batch["state"]) for batch in batches] == sizes and len(dataset) == len(sizes)
        assert dataset.epoch == 1
        seen += chain(*keys(batches))
    assert len(set(seen)) == sum(sizes) * ranks


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("stop", [0, 6, 11, 14])
def test_resuming_goes_by_the_batches_given_and_not_those_read_ahead(workspace, stop, shuffle):
    folder = build(workspace, shuffle=shuffle).folder
    unbroken, broken, resumed = (open_dataset(folder, batch_size=100) for _ in range(3))
    before = keys(islice(iter(broken), stop))
    resumed.load_state_dict(broken.state_dict())
    assert [before + keys(resumed), keys(resumed)] == [keys(unbroken), keys(unbroken)]
    with pytest.raises(RobodataError, match="saved with batch_size 100, not 50"):
        open_dataset(folder, batch_size=50).load_state_dict(broken.state_dict())


def test_a_batch_mixes_episodes_though_neighbours_in_a_shard_share_one(workspace):
    write_v2(workspace.source, [take(number, 24) for number in range(300)], [])

    def episodes_in_a_batch(shuffle):
        folder = workspace.build(shuffle=shuffle, chunk=1, max_samples=700).folder
        batches = keys(open_dataset(folder, batch_size=64, drop_last=True))
        return np.mean([len({key.split("_")[1] for key in batch}) for batch in batches])

    assert episodes_in_a_batch(False) > 0.85 * episodes_in_a_batch(True)


def test_undecoded_jpegs_are_the_shards_own(workspace):
    write_v2(workspace.source, takes(2), stills="JPEG")
    published = workspace.build()
    stored = {
        sample["__key__"]: [sample["cam0.jpg"], sample["cam1.jpg"]]
        for sample in published.samples()
    }
    batches = list(open_dataset(published.folder, decode=False, batch_size=8))
    assert "images" not in batches[0] and type(batches[0]["jpegs"][0][0]) is bytes
    found = {k: v for one in batches for k, v in zip(one["__key__"], one["jpegs"], strict=True)}
    assert found == stored
    sample = open_indexed(published.folder, decode=False, history=2)[3]
    assert sample["jpegs"] == [stored["arm_000000_00002"], stored["arm_000000_00003"]]


def test_cameras_of_unlike_sizes_each_get_an_array(workspace):
    (recorded,) = takes(1)
    write_v2(workspace.source, [recorded])
    larger = (picture(mark, "wrist", (96, 160)) for mark in recorded.marks)
    write_video(video_path(workspace.source, 0, "wrist"), larger)
    folder = workspace.build().folder
    (batch,) = open_dataset(folder, batch_size=9, history=2, shuffle=False)
    top, wrist = batch["images"]
    assert (top.shape, wrist.shape) == ((9, 2, 48, 80, 3), (9, 2, 96, 160, 3))
    for key, *cameras in zip(batch["__key__"], top, wrist, strict=True):
        mark = recorded.marks[int(key[-5:])]
        assert [read_picture(one[1]) for one in cameras] == [(mark, "top"), (mark, "wrist")]

    for manifest in workspace.folder.glob("out/**/manifest.json"):
        edit_json(manifest, lambda values: values.update(image_sizes=[[48, 80], None]))
    with pytest.raises(RobodataError, match=r"arm: its images vary in size.*`image_size`"):
        open_dataset(folder, batch_size=9)
    (batch,) = open_dataset(folder, batch_size=9, image_size=(24, 40))
    assert batch["images"].shape == (9, 2, 24, 40, 3)


def test_a_batch_stays_as_it_is_while_later_ones_are_made(workspace):
    write_v2(workspace.source, takes(4), stills="JPEG")
    folder = workspace.build().folder
    kept = [batch["images"][1:, 0] for batch in open_dataset(folder, batch_size=2, threads=3)]
    expected = [sample["images"][0] for sample in open_dataset(folder)][1::2]
    assert np.array_equal(np.concatenate(kept), expected)


def test_damage_that_a_thread_meets_reaches_the_trainer(workspace):
    write_v2(workspace.source, takes(1), ["top"])
    published = workspace.build()
    shard = published.version_folder / "shard-00000.tar"
    shard.write_bytes(shard.read_bytes().replace(b"\xff\xd8\xff", b"\0\0\0", 1))
    with pytest.raises(RobodataError, match=r"shard-00000\.tar .* fails its checksum"):
        list(open_dataset(published.folder, batch_size=4))
    manifest = published.version_folder / "manifest.json"
    edit_json(manifest, lambda values: values["file_info"].pop("checksums.bin"))
    with pytest.raises(RobodataError, match=r"shard-00000\.tar holds a damaged sample"):
        list(open_dataset(published.folder, batch_size=4))
    until(lambda: not loader_threads(), 10)


def test_a_dropped_pass_leaves_no_thread(workspace):
    write_v2(workspace.source, takes(4), ["top"])
    batches = iter(open_dataset(workspace.build().folder, batch_size=2, threads=2))
    next(batches)
    assert loader_threads()
    del batches
    until(lambda: not loader_threads(), 10)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"history": 0}, "history is a count"),
        ({"history": True}, "history is a count"),
        ({"history": 10**9}, "the limit"),
        ({"batch_size": -1}, "batch_size is a count"),
        ({"threads": 2}, "need a batch_size"),
        ({"decode": False, "image_size": 64}, "needs decoding"),
        ({"batch_size": 2000, "drop_last": True}, "too few"),
    ],
    ids=str,
)
def test_options_that_cannot_be_met_are_refused(workspace, options, expected):
    folder = build(workspace).folder
    with pytest.raises((ValueError, RobodataError), match=expected):
        list(open_dataset(folder, **options))
