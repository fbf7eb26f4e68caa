"""Mixtures of parts, lined up by name. What is expected is worked out from the recordings."""

import json
import re
import shutil
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from robodata_pipeline import build
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.loader import open_dataset, open_indexed
from robodata_pipeline.normalize import Normalizer
from robodata_pipeline_tests.support.lerobot import edit_json, write_v2
from robodata_pipeline_tests.support.published import chunk_of
from robodata_pipeline_tests.support.takes import picture, read_picture, take, takes
from robodata_pipeline_tests.support.workspace import Workspace, flip_byte

RECORDED = {
    "oxe_a": takes(4, state=3, action=3),
    "oxe_b": takes(2, state=2, action=4),
    "lab": takes(8, state=4, action=3),
}
NAMES = {
    "oxe_a": {"state": ["x", "y", "gripper"], "action": ["x", "y", "gripper"]},
    "oxe_b": {"state": ["z", "x"], "action": ["gripper", "z", "x", "wrist"]},
    "lab": {"state": ["gripper", "y", "x", "torso"], "action": ["gripper", "y", "x"]},
}
CAMERAS = {"oxe_a": ["top"], "oxe_b": ["wrist", "side", "top"], "lab": ["side", "wrist"]}
ENTRIES = {
    "oxe_a": {"action_form": {"kind": "relative", "force": True}},
    "oxe_b": {"action_form": {"kind": "delta", "force": True}, "shards": "video"},
    "lab": {"validation_fraction": 0.3, "tags": {"site": "here"}},
}
CHUNK = 3
# Each condition, and the same in Python.
CONDITIONS = {
    None: lambda recorded: True,
    "episode < 6": lambda recorded: recorded.number < 6,
    "length > 9": lambda recorded: len(recorded) > 9,
    "instruction like 'pick%'": lambda recorded: recorded.task == 0,
}
few = settings(max_examples=10)


@pytest.fixture(scope="module")
def robots(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("robots"))
    for name, recorded in RECORDED.items():
        write_v2(workspace.folder / name, recorded, CAMERAS[name], stills="JPEG")
        cameras = [f"observation.images.{camera}" for camera in CAMERAS[name]]
        common = {"chunk": CHUNK, "cameras": cameras, "transforms": [{"rename": NAMES[name]}]}
        workspace.build(name, path=name, **common, **ENTRIES[name])
    return workspace


def names_for(what):
    """Draws lists of names of which every dataset has at least one."""
    known = sorted({name for own in NAMES.values() for name in own[what]} - {"x"})
    others = st.lists(st.sampled_from(known), unique=True)
    return others.flatmap(lambda names: st.permutations([*names, "x"]))


def by_name(values, names, wanted):
    columns = dict(zip(names, np.moveaxis(values, -1, 0), strict=True))
    return np.stack([columns.get(name, 0 * values[..., 0]) for name in wanted], axis=-1)


def origin_of(key):
    name, episode, step = key.rsplit("_", 2)
    return name, RECORDED[name][int(episode)], int(step)


@few
@given(
    state=names_for("state"),
    action=names_for("action"),
    cameras=st.permutations(["top", "wrist", "side"]),
    shown=st.integers(2, 3),
)
def test_names_line_up_and_each_robot_gets_its_own_order_back(
    robots, state, action, cameras, shown
):
    cameras = cameras[:shown] if "top" in cameras[:shown] else cameras
    mixed = robots.mix(parts=["*"], state=state, action=action, cameras=cameras)
    folder, warnings = robots.folder / "out/mix", "\n".join(mixed.mixture.warnings)
    normalizers = Normalizer.from_mixture(shutil.copy(folder / "mixture.json", robots.folder))
    dataset, raw = open_indexed(folder), open_indexed(folder, normalized=False, history=2)
    for episode in dataset.episodes[::2]:
        sample, in_units = dataset[episode.indices[4]], raw[episode.indices[4]]
        name, recorded, step = origin_of(sample["__key__"])
        own, normalizer = NAMES[name], normalizers[name]
        chunk, past = chunk_of(recorded.action, step, CHUNK), recorded.action[step - 1 : step]
        for field, values, what, wanted in (
            ("state", recorded.state[step - 1 : step + 1], "state", state),
            ("action_chunk", chunk, "action", action),
            ("past_actions", past, "action", action),
        ):
            assert np.allclose(in_units[field], by_name(values, own[what], wanted), atol=1e-4)
            masks = sample[f"{what}_mask"], getattr(normalizer, f"{what}_mask")
            assert masks[0].tolist() == masks[1].tolist() == [n in own[what] for n in wanted]
            for lost in set(own[what]) - set(wanted):
                assert re.search(rf"`{what}` leaves out .*\b{lost}\b.* of .*{name}", warnings)

        origins = {"state": recorded.state[step], "previous_action": past[0]}
        assert np.allclose(normalizer.normalize_state(origins["state"]), sample["state"])
        forward = normalizer.normalize_action(chunk, **origins)
        assert np.allclose(forward, sample["action_chunk"], atol=1e-6)
        prediction = np.where(sample["action_mask"], sample["action_chunk"], 99)
        expected = np.where([n in action for n in own["action"]], chunk, np.nan)
        for each in (normalizer, dataset.normalizers[name]):
            commands = each.unnormalize_action(prediction, **origins)
            assert np.allclose(commands, expected, atol=1e-4, equal_nan=True)
        if name == "oxe_b":
            assert np.array_equal(sample["previous_action"][: sample["action_dim"]], past[0])

        mark = recorded.marks[step]
        frames = {camera: picture(mark, camera) for camera in CAMERAS[name] if camera in cameras}
        views = [(mark, camera) if camera in frames else None for camera in cameras]
        live = normalizer.prepare_images(frames)
        for images, mask in ((sample["images"], sample["image_mask"]), live):
            seen = zip(images, mask, strict=True)
            assert [read_picture(image) if real else None for image, real in seen] == views
            assert not images[~mask].any()

    steps = np.concatenate([recorded.action for recorded in RECORDED["oxe_b"]])
    means = by_name(steps.mean(axis=0), NAMES["oxe_b"]["action"], action)
    assert np.allclose(dataset.stats("oxe_b")["action"]["mean"], means, atol=1e-5)


def test_a_normalizer_refuses_what_is_not_in_the_mixtures_shape(robots):
    robots.mix(parts=["*"], action=["x", "y", "z", "gripper"], cameras=["top", "wrist"])
    normalizer = Normalizer.from_mixture(robots.folder / "out/mix")["lab"]
    with pytest.raises(ValueError, match="the mixture has 4 dimensions"):
        normalizer.unnormalize_action(np.zeros((CHUNK, 3)))
    with pytest.raises(ValueError, match="wrist"):
        normalizer.prepare_images({})
    with pytest.raises(ValueError, match="lab has no camera 'top'"):
        normalizer.prepare_images({"top": picture(1), "wrist": picture(1)})

    robots.mix(lab=1, oxe_b=1)
    normalizer = Normalizer.from_mixture(robots.folder / "out/mix")["lab"]
    padded, bare = (normalizer.unnormalize_action(row) for row in ([1, 2, 3, 9], [1, 2, 3]))
    assert np.array_equal(padded, bare)


PARTS = st.fixed_dictionaries(
    {
        "dataset": st.sampled_from(["lab", "lab", "oxe_a", "*"]),
        "where": st.sampled_from(list(CONDITIONS)),
        "weight": st.sampled_from([0.5, 1, 3]),
    }
)


@few
@given(parts=st.lists(PARTS, min_size=1, max_size=3), exponent=st.sampled_from([0, 0.5, 1]))
def test_each_sample_is_drawn_as_often_as_its_parts_ask(robots, parts, exponent):
    mixture = robots.mix(parts=parts, size_exponent=exponent).mixture
    folder, chances, held_out = robots.folder / "out/mix", Counter(), set()
    validation = {s["__key__"] for s in robots.published("lab").samples("validation")}
    for part in parts:
        for name in RECORDED if part["dataset"] == "*" else [part["dataset"]]:
            chosen = filter(CONDITIONS[part["where"]], RECORDED[name])
            keys = {f"{name}_{t.number:06d}_{step:05d}" for t in chosen for step in range(len(t))}
            held_out |= keys & validation
            for key in (trained := keys - validation):
                chances[key] += part["weight"] * len(trained) ** (exponent - 1)
    chances = {key: chance / chances.total() for key, chance in chances.items()}

    indexed = open_indexed(folder)
    found = dict(zip(indexed[:]["__key__"], indexed.sample_weights(), strict=True))
    assert len(indexed) == mixture.samples == len(chances) and found == pytest.approx(chances)

    by_rank = []
    for rank in range(2):
        dataset = open_dataset(folder, rank=rank, world_size=2, batch_size=64)
        by_rank.append([key for batch in dataset for key in batch["__key__"]])
    assert not set(by_rank[0]) & set(by_rank[1])
    batches = open_dataset(folder, samples_per_epoch=500, batch_size=100)
    drawn = Counter(key for batch in batches for key in batch["__key__"])
    assert drawn.keys() <= chances.keys()
    assert all(abs(drawn[key] - 500 * chance) < 1.2 for key, chance in chances.items())
    if held_out:
        given_out = [sample["__key__"] for sample in open_dataset(folder, split="validation")]
        assert sorted(given_out) == sorted(held_out)


def test_a_run_resumes_only_with_the_same_episodes_in_its_parts(robots):
    def opened(where, **options):
        robots.mix(parts=["oxe_a", {"dataset": "oxe_a", "where": where}])
        return open_dataset(robots.folder / "out/mix", **options)

    whole = [sample["__key__"] for sample in opened("episode in (0, 3)")]
    list(islice(stopped := opened("episode in (0, 3)"), 7))
    (resumed := opened("episode in (3, 0)")).load_state_dict(stopped.state_dict())
    assert [sample["__key__"] for sample in resumed] == whole[7:]
    with pytest.raises(RobodataError, match="saved with parts"):
        opened("episode in (1, 2)").load_state_dict(stopped.state_dict())  # as many samples

    narrowed = open_indexed(robots.folder / "out/mix", where="episode >= 2")
    assert sorted(episode.number for episode in narrowed.episodes) == [2, 3]


@pytest.mark.parametrize(
    ("mixture", "expected"),
    [
        ({"parts": ["droid_*"]}, r"line \d+, mixtures.mix.parts.0: no such dataset as 'droid_\*'"),
        ({"part": ["lab"]}, "Did you mean 'parts'"),
        ({"lab": 1, "size_exponent": 1}, "mix.lab: .*Write `parts: .{dataset: lab, weight"),
        ({"parts": ["*"], "action": ["x", "griper"]}, "'griper', which none.*mean 'gripper'"),
        ({"parts": ["*"], "action": ["x", "x"]}, "listed twice"),
        ({"parts": ["*"], "state": ["z"]}, "oxe_a has x, y, gripper\n  lab has .*\n.*`rename"),
        ({"parts": ["*"], "cameras": ["top"]}, "lab has side, wrist\n.*`cameras: {top"),
        ({"parts": [{"dataset": "lab", "where": "score > 1"}]}, "only in the entry's `where`"),
        ({"parts": [{"dataset": "lab", "where": "site = 'x'"}]}, "part lab: `where` keeps 0 of 8"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_published_mixture(robots, mixture, expected):
    robots.mix(oxe_a=1)
    before = (file := robots.folder / "out/mix/mixture.json").read_bytes()
    with pytest.raises(RobodataError, match=expected):
        robots.mix(**mixture)
    assert file.read_bytes() == before


def test_what_is_left_out_or_misplaced_is_said(robots):
    mixture = robots.mix(parts=[{"dataset": "*", "where": "site = 'here'"}]).mixture
    assert [member.name for member in mixture.datasets] == ["lab"]
    assert "keeps no training episode of oxe_a, oxe_b" in "".join(mixture.warnings)
    warnings = "".join(robots.mix(oxe_a=1, lab=1).mixture.warnings)
    assert "action lines up by position, but 'gripper' is dimension 2 of oxe_a and 0" in warnings


@pytest.mark.parametrize(
    ("mixture", "version"),
    [
        ({"lab": 1}, 1),
        ({"parts": ["oxe_*"], "size_exponent": 0.5}, 1),
        ({"parts": ["oxe_a", "oxe_a"]}, 2),
        ({"parts": [{"dataset": "oxe_a", "where": "episode = 1"}]}, 2),
        ({"parts": ["oxe_a"], "state": ["y", "x"]}, 2),
        ({"parts": ["oxe_a"], "action": ["y", "x"]}, 2),
        ({"parts": ["oxe_b"], "cameras": ["top"]}, 2),
    ],
)
def test_only_what_a_reader_of_format_1_gets_right_is_format_1(robots, mixture, version):
    robots.mix(**mixture)
    written = json.loads((robots.folder / "out/mix/mixture.json").read_text())
    assert written["format_version"] == version


def test_a_pattern_and_its_shares_follow_the_data_as_it_grows(workspace):
    def shares(printed):
        return re.findall(r"(oxe_\w) +\w{16} +(\d+) +([\d.]+)% +([\d.]+)", printed)

    write_v2(workspace.folder / "a", [take(0, 16)], [])
    write_v2(workspace.folder / "b", [take(1, 64)], [])
    workspace.config["mixtures"] = yaml.safe_load("mix: {parts: 'oxe_*', size_exponent: 0.5}")
    workspace.configure("oxe_a", path="a")
    assert build(workspace.config_file, "mix").datasets.keys() == {"oxe_a"}
    assert workspace.status("mix")["state"] == "current"

    workspace.configure("oxe_b", path="b", fps=50)
    assert "oxe_b must be built first" in workspace.status("mix")["reasons"]
    printed = workspace.robodata("build", "mix")
    assert shares(printed) == [("oxe_a", "16", "33.3", "1.7"), ("oxe_b", "64", "66.7", "0.83")]
    assert "10 Hz in oxe_a; 50 Hz in oxe_b" in " ".join(printed.split())

    pinned = workspace.folder / "out/oxe_a" / workspace.published("oxe_a").manifest["version"]
    write_v2(workspace.folder / "a", [take(0, 16), take(2, 48)], [])
    build(workspace.config_file, "oxe_a")
    assert workspace.status("mix")["state"] == "stale"
    assert workspace.robodata("verify", "mix").count("is whole") == 2
    flip_byte(next(pinned.glob("*.tar")), 600)
    assert pinned.name in workspace.robodata("verify", "mix", status=1)
    build(workspace.config_file, "mix")
    drawn = Counter(sample["dataset"] for sample in open_dataset("out/mix"))
    assert drawn == {"oxe_a": 64, "oxe_b": 64}


def test_only_the_episodes_that_a_part_takes_can_leak(workspace):
    write_v2(workspace.source, takes(6), [])
    held = workspace.build("held", validation_fraction=0.5).samples("validation")
    numbers = sorted({int(sample["__key__"].split("_")[1]) for sample in held})
    workspace.build("all")
    with pytest.raises(RobodataError, match="holds out"):
        workspace.mix(parts=["*"])
    where = f"episode not in ({', '.join(map(str, numbers))})"
    assert workspace.mix(parts=["held", {"dataset": "all", "where": where}]).is_new


def test_dimensions_without_names_need_all_of_them(workspace):
    write_v2(workspace.source, takes(1), [])
    edit_json(workspace.source / "meta/info.json", lambda i: i["features"]["action"].pop("names"))
    workspace.build()
    with pytest.raises(RobodataError, match=r"arm \(2\) have no names.*`rename"):
        workspace.mix(parts=["arm"], action=["x"])
    assert "1 would get none" in workspace.refusal(transforms=[{"rename": {"action": {0: "x"}}}])
    assert "lists 2 names" in workspace.refusal(transforms=[{"rename": {"state": ["x", "y"]}}])
    assert "be named 'o1'" in workspace.refusal(transforms=[{"rename": {"state": {"o0": "o1"}}}])
    renamed = {"action": ["x", "y"], "state": {"o2": "x", 0: "y"}}
    manifest = workspace.build(transforms=[{"rename": renamed}]).manifest
    assert (manifest["action_names"], manifest["state_names"]) == (["x", "y"], ["y", "o1", "x"])


def test_a_relative_pose_goes_back_whole_or_not_at_all(workspace):
    names = ["x", "y", "z", "qx", "qy", "qz", "qw", "gripper"]
    recorded = take(0, state=8, action=8)
    for values in (recorded.state, recorded.action):
        values[:, 3:7] /= np.linalg.norm(values[:, 3:7], axis=1, keepdims=True)
    write_v2(workspace.source, [recorded], [])
    pose = {"position": [0, 1, 2], "rotation": [3, 4, 5, 6], "form": "quat_xyzw"}
    workspace.build(
        transforms=[{"rename": {"state": names, "action": names}}],
        action_form={"kind": "relative", "poses": [pose], "force": True},
        chunk=1,
    )
    for wanted in (names[::-1], ["gripper", "z", "y", "x"]):
        workspace.mix(parts=["arm"], action=wanted)
        dataset = open_indexed("out/mix")
        back = dataset.normalizer.unnormalize_action(
            dataset[:]["action_chunk"], state=recorded.state
        )
        expected = np.where([name in wanted for name in names], recorded.action, np.nan)
        back[..., 3:7] *= np.sign(back[:, 0, 3:7] * expected[:, 3:7])[:, None, :1]  # q is also -q
        assert np.allclose(back[:, 0], expected, atol=1e-4, equal_nan=True)
    with pytest.raises(RobodataError, match="leaves out z of a relative pose of arm"):
        workspace.mix(parts=["arm"], action=["x", "y"])


def test_a_run_on_a_kept_mixture_resumes_after_its_datasets_grow_or_go(workspace):
    write_v2(workspace.source, takes(2), [])
    workspace.config["mixtures"] = {"mix": {"parts": ["*"]}}
    workspace.configure("gone")
    workspace.configure("grows")
    assert "build it first" in workspace.robodata("keep", "mix", "--as", "run", status=1)
    build(workspace.config_file, "mix")
    assert "open_dataset('out/mix.run')" in workspace.robodata("keep", "mix", "--as", "run")
    whole = [sample["__key__"] for sample in open_dataset("out/mix.run")]
    list(islice(stopped := open_dataset("out/mix.run"), 7))
    first = workspace.published("grows").version_folder

    del workspace.config["datasets"]["gone"]
    workspace.save()
    assert workspace.robodata("verify", "mix").count("is whole") == 2
    write_v2(workspace.source, takes(3), [])
    build(workspace.config_file, "mix")
    assert "--remove" in workspace.robodata("keep", "mix", "--as", "run", status=1)
    assert "for you to delete" not in workspace.robodata("gc", "--yes")
    assert workspace.robodata("verify", "out/mix.run").count("is whole") == 2
    (resumed := open_dataset("out/mix.run")).load_state_dict(stopped.state_dict())
    assert [sample["__key__"] for sample in resumed] == whole[7:]

    for label in ("../grows", "json"):
        assert "cannot be a label" in workspace.robodata("keep", "mix", "--as", label, status=1)
    assert "mix is a mixture of grows" in workspace.robodata("log", "mix", status=1)
    workspace.robodata("keep", "mix", "--as", "run", "--remove")
    assert "for you to delete: out/gone" in workspace.robodata("gc", "--yes")
    assert not first.exists() and not (workspace.folder / "out/mix.run").exists()


def test_status_does_not_judge_a_mixture_by_versions_that_are_to_be_replaced(workspace):
    write_v2(workspace.source, takes(1), [])
    workspace.config["mixtures"] = {"mix": {"parts": ["arm"], "action": ["x"]}}
    workspace.build()
    assert "none of the names" in workspace.status("mix", status=1)["reasons"][0]
    workspace.configure(transforms=[{"rename": {"action": ["x", "y"]}}])
    assert workspace.status("mix")["reasons"] == ["arm must be built first"]
