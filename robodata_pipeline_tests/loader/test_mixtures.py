import shutil
from collections import Counter
from itertools import islice

import numpy as np
import pytest

from robodata_pipeline.loader import open_dataset, open_indexed
from robodata_pipeline.normalize import Normalizer
from robodata_pipeline_tests.support.lerobot import edit_json, write_v2
from robodata_pipeline_tests.support.published import chunk_of
from robodata_pipeline_tests.support.shard_builder import write_shard_builder
from robodata_pipeline_tests.support.takes import picture, read_picture, takes
from robodata_pipeline_tests.support.workspace import tree

RECORDED = {"small": takes(4, state=6, action=6), "large": takes(6, state=14, action=14)}
CAMERAS = {"small": ["top"], "large": ["top", "wrist", "side"]}


@pytest.fixture
def project(workspace):
    for name in RECORDED:
        write_v2(workspace.folder / name, RECORDED[name], CAMERAS[name])
    workspace.config["mixtures"] = {"mix": {"small": 3, "large": 1}}
    workspace.configure(
        "small", path="small", chunk=4, action_form="delta", validation_fraction=0.4
    )
    workspace.configure("large", path="large", chunk=9, image={"size": [96, 160]})
    return workspace.robodata("build", "mix")


def test_unlike_datasets_make_one_padded_batch(workspace, project):
    assert "embodiment_id 0 stands for different widths" in project and "to 4 actions" in project
    dataset = open_dataset("out/mix")
    samples = list(dataset)
    batch = {key: np.array([sample[key] for sample in samples]) for key in samples[0]}
    assert batch["images"].shape[1:] == (3, 96, 160, 3) and batch["action_chunk"].shape[1:] == (
        4,
        14,
    )
    assert np.mean(batch["dataset"] == "small") == pytest.approx(0.75, abs=0.01)
    for sample in samples:
        name, episode, frame = sample["__key__"].split("_")
        one, normalizer = RECORDED[name][int(episode)], dataset.normalizers[sample["dataset"]]
        real, seen = sample["action_mask"], sample["image_mask"]
        assert real.sum() == sample["state_mask"].sum() == one.action.shape[1]
        assert not sample["action_chunk"][:, ~real].any() and not sample["images"][~seen].any()
        shown = [read_picture(image) for image in sample["images"][seen]]
        assert shown == [(one.marks[int(frame)], camera) for camera in CAMERAS[name]]
        commands = normalizer.unnormalize_action(
            sample["action_chunk"][:, real], previous_action=sample["previous_action"][real]
        )
        assert np.allclose(commands, chunk_of(one.action, int(frame), 4), atol=1e-4)

    held_out = [
        sample["__key__"] for sample in open_dataset("out/mix/mixture.json", split="validation")
    ]
    assert sorted(held_out) == sorted(
        s["__key__"] for s in workspace.published("small").samples("validation")
    )


@pytest.mark.parametrize("alone", [True, False], ids=["from its file alone", "from its versions"])
def test_it_gives_the_robot_each_datasets_normalizer(workspace, project, alone):
    dataset, file = open_indexed("out/mix"), workspace.folder / "out/mix/mixture.json"
    samples = [dataset[episode.indices[2]] for episode in dataset.episodes]
    if alone:
        file = file.rename("checkpoint.json")
        shutil.rmtree("out")
    else:
        edit_json(file, lambda mixture: [one.pop("inputs") for one in mixture["datasets"]])
    for normalizers in (Normalizer.from_mixture(file), dataset.normalizers):
        for sample in samples:
            name, episode, _ = sample["__key__"].split("_")
            one, normalizer = RECORDED[name][int(episode)], normalizers[name]
            state = sample["state"][sample["state_mask"]]
            assert np.allclose(normalizer.normalize_state(one.state[2]), state)
            live = normalizer.prepare_image(picture(one.marks[2]))
            assert np.abs(live.astype(int) - sample["images"][0]).mean() < 3


def test_new_weights_repack_nothing_and_a_new_version_needs_a_new_pin(workspace, project):
    before = tree(workspace.folder / "out/small") | tree(workspace.folder / "out/large")
    assert workspace.mix(small=1, large=1).is_new
    assert before == tree(workspace.folder / "out/small") | tree(workspace.folder / "out/large")

    old = workspace.published("large").manifest["version"]
    workspace.build("large", path="large", seed=5)
    assert open_dataset("out/mix").manifests["large"].version == old
    assert workspace.status("mix")["state"] == "stale"


@pytest.mark.parametrize(
    ("name", "weights", "expected"),
    [
        ("mix", {"smal": 1}, "Did you mean 'small'"),
        ("mix", {"small": 0}, "greater than 0"),
        ("mix", {"small": "nan"}, "mixtures.mix.small"),
        ("mix", {}, "it is empty"),
        ("Small", {"small": 1}, "taken already"),
    ],
)
def test_a_faulty_mixture_stops_only_itself(workspace, name, weights, expected):
    write_v2(workspace.source, takes(1), [])
    workspace.config["mixtures"] = {name: weights}
    workspace.configure("small")
    printed = workspace.robodata("build", status=1)
    assert expected in printed and "small: built" in printed


@pytest.mark.parametrize("world_size", [1, 3])
@pytest.mark.parametrize("weights", [(1, 0.004, 0.0007), (0.004, 0.0007, 1)])
def test_tiny_weights_are_met_over_epochs(workspace, weights, world_size):
    write_v2(workspace.source, takes(2), [])
    for name in "abc":
        workspace.build(name, chunk=1)
    workspace.mix(**dict(zip("abc", weights, strict=True)))
    drawn = Counter()
    for rank in range(world_size):
        dataset = open_dataset("out/mix", samples_per_epoch=100, rank=rank, world_size=world_size)
        for _ in range(100):
            names = [sample["dataset"] for sample in dataset]
            assert len(names) == 100 // world_size
            drawn.update(names)
    due = np.array(weights) / sum(weights) * drawn.total()
    assert np.abs([drawn[name] for name in "abc"] - due).max() <= 1


def test_an_epoch_resumes_with_the_quotas_that_it_began_with(workspace):
    write_v2(workspace.source, takes(1), [])
    versions = [f"{name}/{workspace.build(name).manifest['version']}" for name in "ab"]
    workspace.mix(a=1, b=0.04)

    def rest_of(state):
        resumed = open_dataset("out/mix", samples_per_epoch=10)
        resumed.load_state_dict(state)
        first = next(samples := iter(resumed))
        again = open_dataset("out/mix", samples_per_epoch=10)
        again.load_state_dict(resumed.state_dict())
        rest = [sample["__key__"] for sample in samples]
        assert [sample["__key__"] for sample in again] == rest
        return [first["__key__"], *rest]

    dataset = open_dataset("out/mix", samples_per_epoch=10)
    dataset.set_epoch(1)
    whole = [sample["__key__"] for sample in dataset]
    assert sum(key.startswith("b") for key in whole) == 1
    dataset.set_epoch(1)
    list(islice(iter(dataset), 3))
    assert rest_of(dataset.state_dict()) == whole[3:]

    # A state of the first release, and the frames that it went on to give.
    state = {"epoch": 1, "position": 3, "versions": versions, "split": "train", "seed": 0}
    state |= {"quotas": [10, 0], "world_size": 1, "worker": [0, 1]}
    assert rest_of(state) == [f"a_000000_{frame:05d}" for frame in [7, 2, 3, 1, 8, 0, 5]]


def views(path):
    """For each dataset, the camera that each image shows."""
    found = {}
    for sample in open_dataset(path):
        seen = zip(sample["images"], sample["image_mask"], strict=True)
        shown = [read_picture(image)[1] if real else None for image, real in seen]
        assert not sample["images"][~sample["image_mask"]].any()
        assert found.setdefault(sample["dataset"], shown) == shown
    return found


@pytest.mark.parametrize("recorded", [True, False], ids=["wrists recorded", "wrists by key"])
def test_the_wrist_camera_is_always_the_second_image(workspace, recorded):
    write_v2(workspace.source, takes(1), ["top", "wrist", "side"], stills="JPEG")
    write_shard_builder(workspace.folder / "builder", takes(1))
    chosen = {"alone": ["wrist"], "first": ["wrist", "side", "top"], "none": ["top", "side"]}
    for name, cameras in chosen.items():
        workspace.build(name, cameras=[f"observation.images.{camera}" for camera in cameras])
    workspace.build("builder", path="builder", cameras=["cam1", "cam0"])
    for manifest in () if recorded else workspace.folder.glob("out/**/manifest.json"):
        edit_json(manifest, lambda values: values.pop("wrist_cameras"))

    workspace.mix(alone=1, first=1, none=1, builder=1)
    assert views("out/mix") == {
        "alone": [None, "wrist", None],
        "first": ["side", "wrist", "top"],
        "none": ["top", None, "side"],
        "builder": ["top", "wrist", None],
    }
    workspace.mix(alone=1)
    assert views("out/mix") == {"alone": [None, "wrist"]}
    workspace.mix(none=1)
    assert views("out/mix") == {"none": ["top", "side"]}

    workspace.mix(first=1)
    edit_json(workspace.folder / "out/mix/mixture.json", lambda m: m["datasets"][0].pop("slots"))
    assert views("out/mix") == {"first": ["wrist", "side", "top"]}


@pytest.mark.parametrize("missing", ["empty", "omit"])
@pytest.mark.parametrize("size", [[48, 80], None])
def test_a_camera_without_any_image_is_black_and_masked(workspace, missing, size):
    write_v2(workspace.source, takes(1), ["top"])
    workspace.build(missing_camera=missing)
    for manifest in workspace.folder.glob("out/**/manifest.json"):
        slots = {"cameras": ["top", "side"], "image_sizes": [[48, 80], size]}
        edit_json(manifest, lambda values, slots=slots: values.update(slots))
    workspace.mix(arm=1)
    for path, fitted in (("out/arm", None), ("out/arm", (24, 40)), ("out/mix", None)):
        sample = next(iter(open_dataset(path, image_size=fitted)))
        assert sample["images"].shape == (2, *(fitted or (48, 80)), 3)
        assert sample["image_mask"].tolist() == [True, False]
        assert read_picture(sample["images"][0])[1] == "top" and not sample["images"][1].any()


def test_real_datasets_at_three_to_one(workspace, real_data):
    for name, folder in (("cr5", "cr5-v21-av1"), ("gr1", "gr00t-gr1-v20")):
        workspace.build(name, path=real_data / folder, image={"size": 64})
    workspace.mix(cr5=3, gr1=1)
    shares, shapes = Counter(), set()
    for sample in open_dataset("out/mix", samples_per_epoch=10_000):
        shares[sample["dataset"]] += 1
        shapes.add(tuple((key, np.shape(value)) for key, value in sample.items()))
    assert shares == {"cr5": 7500, "gr1": 2500} and len(shapes) == 1
