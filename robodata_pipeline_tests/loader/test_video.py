"""Video shards in the loader, against JPEG shards of the same source and numbered frames."""

import os
import subprocess
import sys
import tarfile
from collections import Counter
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.format.stretches import STRETCH_STEPS
from robodata_pipeline.loader import open_dataset, open_indexed
from robodata_pipeline.loader.order import SPACING, Epoch, Grain
from robodata_pipeline_tests.columns.test_samples import NUMBERS, TEXTS, columns_of
from robodata_pipeline_tests.loader.test_depth_and_slots import WITH_DEPTH, write
from robodata_pipeline_tests.loader.test_epochs import keys, loader_threads
from robodata_pipeline_tests.loader.test_history import episode_and_step, one_by_one
from robodata_pipeline_tests.support.columns import add_columns
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import picture, read_picture, take, takes
from robodata_pipeline_tests.support.workspace import flip_byte, truncate, until


def in_both_formats(workspace, **settings):
    """The folders of one dataset's JPEG and video shards, which have the same keys."""
    jpeg = workspace.build(**settings).version_folder
    return jpeg, workspace.build(shards="video", **settings).version_folder


def marks(images):
    if images.ndim > 3:
        return [*map(marks, images)]
    return read_picture(images) if images.any() else None


def assert_alike(sample, other):
    """Arrays are the same to the bit, and images show the same numbers."""
    assert sample.keys() == other.keys()
    for name, value in sample.items():
        if name.endswith("images"):
            assert value.shape == other[name].shape and marks(value) == marks(other[name]), name
        else:
            np.testing.assert_array_equal(value, other[name], strict=True, err_msg=name)
            assert np.asarray(value).tobytes() == np.asarray(other[name]).tobytes(), name


def assert_same_samples(jpeg, video, **options):
    expected = {sample["__key__"]: sample for sample in open_indexed(jpeg, **options)}
    indexed = open_indexed(video, **options)
    assert indexed[:]["__key__"] == list(expected)
    for sample in [indexed[-1], *one_by_one(open_dataset(video, batch_size=64, **options))]:
        assert_alike(sample, expected[sample["__key__"]])


def random_settings(random, lengths):
    """An entry's settings, its edits, and the source's steps that each episode then has."""
    edits, steps = {}, {}
    for number, length in enumerate(lengths):
        start, stop = int(random.integers(0, 4)), length - int(random.integers(0, 4))
        edit = [{}, {"keep": [start, stop]}, {"instruction": "wave"}, {"drop": True}]
        edits[number] = edit[random.integers(4 if number else 3)]
        if "drop" not in edits[number]:
            steps[number] = np.arange(*edits[number].get("keep", [length]))
    pauses = {"python": {"function": "pauses.py:pauses"}}
    rescale = {"rescale": {"action": {1: {"scale": -1 / 3, "offset": 1}}}}
    form = str(random.choice(["absolute", "delta", "relative"]))
    settings = {
        "transforms": [transform for transform in (rescale, pauses) if random.random() < 0.6],
        "action_form": {"kind": form} | ({} if form == "absolute" else {"dimensions": [0, 1]}),
        "normalization": {"method": str(random.choice(["mean_std", "quantile", "none"]))},
        "chunk": int(random.integers(4, 30)),
        "max_samples": int(random.integers(20, 200)),
    }
    return settings, {number: edit for number, edit in edits.items() if edit}, steps


def read_with_a_break(folder, stop, workers, **options):
    from torchdata.stateful_dataloader import StatefulDataLoader

    broken, resumed = (
        StatefulDataLoader(
            open_dataset(folder, **options), batch_size=None, num_workers=workers, collate_fn=dict
        )
        for _ in range(2)
    )
    batches = list(islice(broken, stop % len(broken)))
    resumed.load_state_dict(broken.state_dict())
    return list(one_by_one([*batches, *resumed]))


@pytest.mark.needs("PyTorch")
@pytest.mark.filterwarnings("ignore::UserWarning:torchdata", "ignore:This DataLoader will create")
@pytest.mark.parametrize("seed", range(6))
def test_both_formats_give_each_sample_of_the_counters_once_and_alike(workspace, real_data, seed):
    random = np.random.default_rng(seed)
    source = real_data / ("counter-v30-video" if seed % 3 else "counter-v30-image")
    whole = workspace.build("whole", path=source, shards=False, cameras=[])
    lengths = [episode["length"] for episode in whole.episodes()]
    settings, edits, source_steps = random_settings(random, lengths)
    (workspace.folder / "edits.yaml").write_text(f"episodes: {edits}")
    (workspace.folder / "pauses.py").write_text(
        "import numpy as np\n"
        "def pauses(episode):\n"
        "    return episode.replace(starts_sample=np.arange(len(episode.action)) % 11 < 8)"
    )
    jpeg, video = in_both_formats(workspace, path=source, edits="edits.yaml", **settings)
    has_pauses = any("python" in transform for transform in settings["transforms"])
    sampled = {
        number: [step for step in range(len(steps)) if step % 11 < 8 or not has_pauses]
        for number, steps in source_steps.items()
    }
    offsets = random.integers(-9, 10, random.integers(1, 4)).tolist()
    options = {"frames": offsets, "goal": [None, "last", "future"][random.integers(3)]}
    options |= {"chunk": int(random.integers(1, 5)), "normalized": seed != 4, "seed": seed}
    expected = {episode_and_step(sample): sample for sample in open_indexed(jpeg, **options)}
    assert list(expected) == [(number, step) for number in sampled for step in sampled[number]]

    # Only a number of ranks that divides the samples leaves none out.
    ranks = int(random.choice([count for count in range(1, 6) if len(expected) % count == 0]))
    options |= {"world_size": ranks, "batch_size": int(random.integers(1, 20))}
    for folder in (jpeg, video):
        samples = []
        for rank in range(ranks):
            workers = seed % 3 if rank == 0 else 0
            samples += read_with_a_break(folder, random.integers(99), workers, rank=rank, **options)
        assert sorted(map(episode_and_step, samples)) == list(expected)
        for sample in samples:
            number, step = episode_and_step(sample)
            assert_alike(sample, expected[number, step])
            for offset, images in zip(offsets, sample["images"], strict=True):
                shown = step
                while shown != step + offset and shown + np.sign(offset) in sampled[number]:
                    shown += np.sign(offset)
                row = sum(lengths[:number]) + source_steps[number][shown]
                assert {mark for mark, _ in marks(images)} == {row}


@pytest.mark.parametrize("split", ["train", "validation"])
def test_columns_history_and_empty_slots_are_as_from_jpeg(workspace, split):
    recorded = takes(5, dtype=np.float64)
    add_columns(write_v2(workspace.source, recorded, stills="JPEG"), recorded, columns_of)
    settings = {"columns": NUMBERS + TEXTS, "cameras": [None, "wrist"], "action_form": "delta"}
    jpeg, video = in_both_formats(workspace, validation_fraction=0.4, max_samples=20, **settings)
    assert_same_samples(jpeg, video, split=split)
    assert_same_samples(jpeg, video, split=split, history=6, image_size=(60, 60))


def test_a_column_named_action_is_not_taken_for_the_action(workspace):
    write_v2(workspace.source, takes(2), [])
    assert_same_samples(*in_both_formats(workspace, action="next_state", columns=["action"]))
    workspace.robodata("verify", "arm", "--source")


def test_depth_is_as_from_jpeg(workspace):
    write(workspace)
    assert_same_samples(*in_both_formats(workspace, **WITH_DEPTH), frames=[-1, 3], goal="last")


def test_chunks_and_frames_reach_across_the_parts_of_a_long_episode(workspace):
    write_v2(workspace.source, [take(0, STRETCH_STEPS + 7), take(1, 3)], ["top"])
    options = {"frames": [-5, 4], "goal": "future"}
    near = [*range(STRETCH_STEPS - 12, STRETCH_STEPS + 10), 0]
    folders = in_both_formats(workspace, action_form="delta", chunk=9)
    jpeg, video = (open_indexed(folder, **options) for folder in folders)
    for index in near:
        assert_alike(video[index], jpeg[index])


def test_a_mixture_of_both_formats_is_that_of_jpeg_alone(workspace):
    write_v2(workspace.folder / "small", takes(2), ["wrist"], stills="JPEG")
    write_v2(workspace.folder / "large", takes(4, state=5, action=4), stills="JPEG")
    workspace.build("large", path="large", chunk=3, image={"size": [96, 160]})
    for mixture, shards in (("jpeg", True), ("both", "video")):
        workspace.build("small", path="small", action_form="delta", shards=shards)
        workspace.mix(mixture, small=3, large=1)
    assert_same_samples("out/jpeg", "out/both", frames=[0, 2], goal="future")

    options = {"samples_per_epoch": 800, "batch_size": 50, "image_size": (24, 40)}
    unbroken, broken, resumed = (open_dataset("out/both", **options) for _ in range(3))
    before = keys(islice(broken, 5))
    resumed.load_state_dict(broken.state_dict())
    batches = keys(unbroken)
    assert before + keys(resumed) == batches
    shares = [sum(key.startswith("small") for key in batch) for batch in batches]
    assert sum(shares) == 600 and min(shares) >= 25


@pytest.mark.parametrize(
    ("episodes", "steps", "ranks"), [(120, 301, 1), (60, 250, 6), (400, 22, 1)]
)
def test_a_batch_spans_nearly_as_many_episodes_as_with_a_full_shuffle(
    workspace, episodes, steps, ranks
):
    write_v2(workspace.source, [take(number, steps) for number in range(episodes)], [])
    folder = workspace.build(shards="video", chunk=1).folder
    dataset = open_dataset(folder, batch_size=64, drop_last=True, rank=0, world_size=ranks)
    batches = [[tuple(map(int, key.split("_")[1:])) for key in batch] for batch in keys(dataset)]
    assert len(set(chain(*batches))) == 64 * len(dataset)
    fully_shuffled = episodes * (1 - (1 - 1 / episodes) ** 64)
    spans = [len({number for number, _ in batch}) for batch in batches]
    assert np.mean(spans) >= 0.8 * fully_shuffled and min(spans) >= 0.6 * fully_shuffled
    groups = [len({(number, step // 4) for number, step in batch}) for batch in batches]
    assert np.mean(groups) > 63


@given(
    st.lists(st.tuples(st.integers(1, 900), st.integers(0, 1500)), min_size=1, max_size=3),
    st.integers(0, 6000),
)
def test_spacing_loses_no_sample_and_can_resume_anywhere(datasets, skip):
    sizes, quotas = zip(*datasets, strict=True)
    spaced, places = Epoch(sizes, quotas, (0, 1), Grain(8, 1024, SPACING)), range(sum(quotas))

    def drawn(epoch, skip=0):
        windows = epoch.windows(places, skip, [lambda samples: samples // 4] * len(sizes))
        return [pair for window in windows for pair in zip(*window, strict=True)]

    whole, skip = drawn(spaced), skip % (len(places) + 1)
    assert Counter(whole) == Counter(drawn(replace(spaced, grain=Grain(8, 1024))))
    assert drawn(spaced, skip) == whole[skip:]


def test_few_decoded_frames_wait_however_large_the_dataset(workspace):
    write_v2(workspace.source, [take(number, 500) for number in range(6)], ["top"])
    code = f"""
import gc, sys
sys.modules["torch"] = None
from robodata_pipeline.loader import open_dataset
for at, batch in enumerate(open_dataset("{workspace.build(shards="video").folder}", batch_size=64)):
    from av import VideoFrame
    print(sum(isinstance(found, VideoFrame) for found in gc.get_objects()))
"""
    waiting = [*map(int, subprocess.check_output([sys.executable, "-c", code]).split())]
    assert 100 < max(waiting) < 500


def test_a_window_takes_few_reads(workspace, monkeypatch):
    write_v2(workspace.source, takes(4), stills="JPEG")
    dataset = open_dataset(workspace.build(shards="video").folder, frames=[0, 3])
    reads, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *where: reads.append(where) or pread(*where))
    assert len(list(dataset)) == 54 and len(reads) == 4 * 3


def test_any_damage_is_an_error_or_changes_no_sample(workspace):
    write_v2(workspace.source, takes(1), ["top"], stills="JPEG")
    published = workspace.build(shards="video")
    shard, dataset = published.folder / published.shards()[0], open_indexed(published.folder)
    sound, refusals = dataset[:], Counter()
    with tarfile.open(shard) as tar:
        members = tar.getmembers()
    for member in members:
        for at in range(member.offset_data, member.offset_data + member.size, 23):
            flip_byte(shard, at)
            try:
                np.testing.assert_equal(dataset[:], sound)
            except RobodataError as error:
                assert f"{shard.name} holds a damaged sample" in str(error)
                refusals[member.name] += 1
            flip_byte(shard, at)
    assert list(refusals) == [member.name for member in members]

    stream = open_dataset(published.folder, batch_size=4)
    truncate(shard, shard.stat().st_size - members[-1].offset_data)
    with pytest.raises(RobodataError, match=r"\.tar is truncated"):
        list(stream)
    until(lambda: not loader_threads(), 10)


@pytest.mark.parametrize("size", [(30, 50), (33, 55)])
def test_a_live_frame_is_prepared_as_training_saw_it(workspace, size):
    (recorded,) = takes(1)
    write_v2(workspace.source, [recorded], ["top"], stills="PNG")
    dataset = open_indexed(workspace.build(shards="video", image={"size": list(size)}).folder)
    live = dataset.normalizer.prepare_image(picture(recorded.marks[5]))
    assert np.abs(live.astype(int) - dataset[5]["images"][0]).mean() < 4


def test_without_pyav_the_error_names_the_extra(workspace, monkeypatch):
    write_v2(workspace.source, takes(1), ["top"], stills="JPEG")
    folder = workspace.build(shards="video").folder
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(RobodataError, match=r"arm has video shards.*extra `video`"):
        open_dataset(folder)
