"""History, the robot's units and indexed access, against the takes that were recorded."""

from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.loader import open_dataset, open_indexed
from robodata_pipeline_tests.support.hdf5 import write_aloha
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.published import assert_stats, chunk_of, joined
from robodata_pipeline_tests.support.takes import read_picture, take, takes
from robodata_pipeline_tests.support.workspace import flip_byte

STORED = Path(__file__).parents[1] / "stored/format-1"


def episode_and_step(sample):
    return tuple(map(int, sample["__key__"].split("_")[-2:]))


def one_by_one(batches):
    for batch in batches:
        for row in range(len(batch["__key__"])):
            yield {name: values[row] for name, values in batch.items()}


def assert_same(one, other):
    assert one.keys() == other.keys()
    for name in one:
        np.testing.assert_array_equal(one[name], other[name], strict=True, err_msg=name)


def assert_history(sample, recorded, history, cameras, first=0):
    """`sample` is in the robot's units. `first` is the earliest step that it can reach."""
    step = episode_and_step(sample)[1]
    wanted = np.arange(step - history + 1, step + 1)
    steps = np.maximum(wanted, first)
    assert sample["history_is_pad"].tolist() == (wanted < first).tolist()
    shown = [
        [read_picture(image) for image in images[seen]]
        for images, seen in zip(sample["images"], sample["image_mask"], strict=True)
    ]
    assert shown == [[(recorded.marks[at], camera) for camera in cameras] for at in steps]
    chunk = chunk_of(recorded.action, step, len(sample["action_chunk"]))
    for name, values in (
        ("state", recorded.state[steps]),
        ("past_actions", recorded.action[steps[:-1]]),
        ("action_chunk", chunk),
    ):
        width = values.shape[1]
        assert sample[name].dtype == np.float32 and not sample[name][:, width:].any()
        np.testing.assert_allclose(sample[name][:, :width], values, atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("history", "settings"),
    [
        (1, {}),
        (2, {"seed": 5, "action_form": "delta"}),
        (3, {"shuffle": False, "action_form": {"kind": "relative", "dimensions": [0]}}),
        (4, {"shuffle": "groups", "seed": 2}),
        (14, {"normalization": {"method": "quantile"}}),
    ],
)
def test_every_way_of_reading_gives_the_steps_before(workspace, history, settings):
    recorded = [*takes(6), take(6, 1)]
    write_v2(workspace.source, recorded, stills="JPEG")
    folder = workspace.build(max_samples=20, chunk=4, validation_fraction=0.4, **settings).folder
    found = []
    for split in ("train", "validation"):
        options = {"split": split, "history": history, "normalized": False}
        samples = list(open_dataset(folder, **options))
        for sample in samples:
            assert_history(sample, recorded[episode_and_step(sample)[0]], history, ["top", "wrist"])
        batched = one_by_one(open_dataset(folder, batch_size=7, **options))
        for one, other in zip(samples, batched, strict=True):
            assert_same(one, other)
        samples.sort(key=episode_and_step)
        for one, other in zip(samples, open_indexed(folder, **options), strict=True):
            assert_same(one, other)
        found += map(episode_and_step, samples)
    assert sorted(found) == [(one.number, step) for one in recorded for step in range(len(one))]


@pytest.mark.parametrize("form", ["absolute", "delta", "relative"])
def test_normalised_past_actions_lead_into_the_chunk(workspace, form):
    (recorded,) = takes(1, state=2)
    write_v2(workspace.source, [recorded], [])
    action_form = {"kind": form} | ({} if form == "absolute" else {"dimensions": [0]})
    dataset = open_indexed(workspace.build(chunk=3, action_form=action_form).folder, history=3)
    sample, normalizer = dataset[5], dataset.normalizer
    assert np.allclose(
        normalizer.unnormalize_state(sample["state"]), recorded.state[3:6], atol=1e-5
    )
    commands = normalizer.unnormalize_action(
        np.concatenate([sample["past_actions"], sample["action_chunk"]]),
        state=recorded.state[5],
        previous_action=recorded.action[2],
    )
    assert np.allclose(commands, recorded.action[3:8], atol=1e-4)


def test_history_does_not_reach_across_steps_without_a_sample(workspace):
    recorded, kept = [take(0, 12), take(1, 12)], [2, 3, 4, 5, 7, 10, 11]
    write_v2(workspace.source, recorded, ["top"], stills="JPEG")
    (workspace.folder / "gaps.py").write_text(
        "import numpy as np\n"
        f"def gaps(episode): return episode.replace(starts_sample=np.isin(range(12), {kept}))"
    )
    folder = workspace.build(transforms=[{"python": {"function": "gaps.py:gaps"}}]).folder
    first = dict(zip(kept, [2, 2, 2, 2, 7, 10, 10], strict=True))
    indexed = list(open_indexed(folder, history=3, normalized=False))
    assert [*map(episode_and_step, indexed)] == [(n, step) for n in (0, 1) for step in kept]
    for sample in [*indexed, *open_dataset(folder, history=3, normalized=False)]:
        number, step = episode_and_step(sample)
        assert_history(sample, recorded[number], 3, ["top"], first[step])


@pytest.mark.parametrize("seed", range(3))
def test_episodes_that_were_packed_out_of_their_numbers_order(workspace, seed):
    random = np.random.default_rng(seed)
    recorded = [take(number, random.choice([1, 2, 9])) for number in range(8)]
    for one in recorded:
        write_aloha(workspace.source / random.choice(list("abc")), [one])
    folder = workspace.build(cameras=["cam_high"], chunk=2).folder
    dataset = open_indexed(folder, history=2, normalized=False)
    for one, episode in zip(recorded, dataset.episodes, strict=True):
        assert (episode.dataset, episode.number) == ("arm", one.number)
        samples = [dataset[index] for index in episode.indices]
        assert [*map(episode_and_step, samples)] == [(one.number, at) for at in range(len(one))]
    for sample in [*dataset, *open_dataset(folder, history=2, normalized=False)]:
        assert_history(sample, recorded[episode_and_step(sample)[0]], 2, ["top"])


def test_a_mixture_on_two_ranks_and_after_resuming(workspace):
    recorded = {"small": takes(3), "large": takes(4, state=5, action=4)}
    cameras = {"small": ["wrist"], "large": ["top", "wrist"]}
    settings = {
        "small": {"action_form": "delta"},
        "large": {"chunk": 3, "image": {"size": [96, 160]}},
    }
    for name in recorded:
        write_v2(workspace.folder / name, recorded[name], cameras[name], stills="JPEG")
        workspace.build(name, path=name, **settings[name])
    workspace.mix(small=3, large=1)
    options = {"history": 3, "normalized": False}

    def opened(rank):
        return open_dataset("out/mix", rank=rank, world_size=2, batch_size=8, **options)

    samples = []
    for rank in (0, 1):
        broken, resumed = opened(rank), opened(rank)
        batches = list(islice(broken, 2))
        resumed.load_state_dict(broken.state_dict())
        share = list(one_by_one([*batches, *resumed]))
        for one, other in zip(share, one_by_one(opened(rank)), strict=True):
            assert_same(one, other)
        samples += share
    assert len(samples) == 90

    indexed = open_indexed("out/mix", **options)
    assert [sample["dataset"] for sample in indexed] == ["small"] * 36 + ["large"] * 54
    for name, some in recorded.items():
        assert_stats(indexed.stats(name)["action"], joined(some, "action"))
    with pytest.raises(ValueError, match="small, large"):
        indexed.stats()
    assert indexed.sample_weights()[:36].sum() == pytest.approx(0.75)
    for sample in [*samples, *one_by_one([indexed[[89, 0, 40, 35, 36]]])]:
        name = sample["dataset"]
        assert_history(sample, recorded[name][episode_and_step(sample)[0]], 3, cameras[name])


@pytest.mark.parametrize("name", ["arm", "mix", "demos", "aloha", "pool", "rlds"])
def test_stored_versions_have_history_too(name):
    plain = {episode_and_step(sample): sample for sample in open_dataset(STORED / name)}
    indexed = open_indexed(STORED / name, history=2)
    assert [*map(episode_and_step, indexed)] == sorted(plain)
    for sample in [*indexed, *one_by_one(open_dataset(STORED / name, history=2, batch_size=2))]:
        number, step = episode_and_step(sample)
        steps = [plain[number, max(step - 1, 0)], plain[number, step]]
        for field in ("images", "state"):
            assert np.array_equal(sample[field], [one[field] for one in steps])
        assert np.array_equal(sample["past_actions"], steps[0]["action_chunk"][:1])


def test_indices_work_as_a_lists_do(workspace):
    write_v2(workspace.source, takes(2), [])
    published = workspace.build()
    dataset = open_indexed(published.folder)
    keys = [sample["__key__"] for sample in dataset]
    assert len(dataset) == len(keys) == 21
    for index in (-1, np.int32(3), slice(4, None, 5), slice(None, None, -1)):
        assert dataset[index]["__key__"] == keys[index]
    assert dataset[np.array([20, 0, 0])]["__key__"] == [keys[20], keys[0], keys[0]]
    for index in (21, -22, [0, 21], []):
        with pytest.raises(IndexError):
            dataset[index]
    with pytest.raises(TypeError):
        dataset[1.5]

    flip_byte(published.version_folder / "episodes.jsonl", 12)
    with pytest.raises(RobodataError, match=r"episodes\.jsonl fails its checksum"):
        open_dataset(published.folder, history=2)


def test_the_counter_frames(workspace, real_data):
    folder = workspace.build(path=real_data / "counter-v30-video", max_samples=50).folder
    lengths = [episode["length"] for episode in workspace.published().episodes()]
    samples = list(one_by_one(open_dataset(folder, history=4, batch_size=64)))
    assert len(samples) == 364
    for sample in samples:
        number, step = episode_and_step(sample)
        rows = [sum(lengths[:number]) + max(at, 0) for at in range(step - 3, step + 1)]
        for camera in range(2):
            assert [read_picture(image)[0] for image in sample["images"][:, camera]] == rows
