from dataclasses import replace

import numpy as np
import pytest

from robodata_pipeline_tests.support.hdf5 import frames
from robodata_pipeline_tests.support.media import decode
from robodata_pipeline_tests.support.published import assert_stats, joined
from robodata_pipeline_tests.support.rlds import leaf, nested, write_rlds
from robodata_pipeline_tests.support.takes import TASKS, Take, take
from robodata_pipeline_tests.support.tensorflow import ask_tensorflow
from robodata_pipeline_tests.support.workspace import flip_byte, truncate

TAKES = [take(number, 5 + number, 3, 4) for number in range(4)]
for one in TAKES:
    one.action[:, -1] = np.arange(len(one)) % 2
    one.state = one.state.astype(np.float64) / 3
KEYS = {"action": ["move", "grip"]}


@pytest.fixture
def shard(workspace):
    folder = workspace.source / "arm/1.0.0"
    write_rlds(folder, {"train": [TAKES[:1], TAKES[1:3]], "val": [TAKES[3:]]})
    return folder / "arm-train.tfrecord-00001-of-00002"


def test_nested_features_encodings_and_splits(workspace, shard):
    assert "action/move  float32[3]" in workspace.refusal()
    workspace.build(**KEYS).assert_holds(TAKES[:3])
    workspace.build(**KEYS, split="val").assert_holds([replace(TAKES[3], number=0)])
    assert "one of: train, val" in workspace.refusal(**KEYS, split="test")


FAULTS = {
    "fails its CRC": (1, lambda shard: flip_byte(shard, -50)),
    "length at byte 0 fails its CRC": (2, lambda shard: flip_byte(shard, 3)),
    "is truncated": (1, truncate),
    "is missing": (2, lambda shard: shard.unlink()),
    "holds 0 of 2 episodes": (2, lambda shard: shard.write_bytes(b"")),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_damage_spoils_only_its_own_episodes(workspace, shard, cause):
    lost, spoil = FAULTS[cause]
    spoil(shard)
    published = workspace.build(**KEYS, max_bad_fraction=0.7)
    published.assert_holds(TAKES[: 3 - lost])
    assert cause in published.skipped[2] and shard.name in published.skipped[2]


def test_the_last_step_and_failed_episodes_are_dropped_and_counted(workspace):
    def marks(one):
        is_last = [0] * (len(one) - 1) + [int(one.number != 2)]
        return {"steps/is_last": is_last, "episode_metadata/success": [int(one.number != 3)]}

    write_rlds(workspace.source, {"train": [TAKES]}, marks)
    kept = [replace(one, state=one.state[:-1], action=one.action[:-1]) for one in TAKES[:2]]
    published = workspace.build(**KEYS)
    published.assert_holds([*kept, TAKES[2]])
    assert (published.manifest["trimmed_steps"], published.manifest["failed_episodes"]) == (2, [3])
    stats = workspace.stats("--action", "move,grip")
    assert_stats(stats["action"], joined([*kept, TAKES[2]], "action"))
    workspace.build(**KEYS, last_step="keep", episodes={"failed": "keep"}).assert_holds(TAKES)


@pytest.mark.parametrize(
    ("key", "yes", "no"),
    [
        ("episode_metadata/is_success", [1], [0]),
        ("successful", [b"True"], [b"False"]),
        ("steps/observation/success", [0, 1, 0], [0, 0, 0]),
        ("episode_metadata/file_path", [b"lab/success/a/t.h5"], [b"lab/failure/a/t.h5"]),
    ],
)
def test_other_marks_of_failure(workspace, key, yes, no):
    write_rlds(workspace.source, {"train": [TAKES]}, lambda one: {key: no if one.number else yes})
    assert workspace.build(**KEYS).manifest["failed_episodes"] == [1, 2, 3]


def test_images_that_are_not_declared_as_such(workspace):
    observed = {
        "image": leaf("tensor", "string"),
        "any": leaf("tensor", "uint8", -1, -1, 3, encoding="bytes"),
        "flat": leaf("tensor", "float32", 48 * 80 * 3),
    }
    goal = {"goal": leaf("image", "uint8", 48, 80, 3)}
    write_rlds(workspace.source, {"train": [TAKES]}, observed=observed, of_episode=goal)
    published = workspace.build(**KEYS)
    published.assert_holds(TAKES)
    left_out = {key.split("/")[-1] for key in published.manifest["left_out_cameras"]}
    assert left_out == {"any", "flat", "depth", "goal"}


def test_a_dark_episode_keeps_the_range_of_its_camera(workspace):
    def wrist(one):
        shown = frames(one, "wrist") / (1 if one.number else 51)
        return {"steps/observation/wrist": [frame.tobytes() for frame in shown]}

    observed = {"wrist": leaf("tensor", "float64", 48, 80, 3, encoding="bytes")}
    write_rlds(workspace.source, {"train": [TAKES[:2]]}, wrist, observed)
    for sample in workspace.build(**KEYS).samples():
        assert (decode(sample["cam1.jpg"]).max() < 9) == (sample["episode"] == 0)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("key", ["steps/observation/instruction", "about/language_instruction"])
def test_instructions_of_steps_or_of_the_episode(workspace, key, named):
    in_steps, text = key.startswith("steps/"), {"text": {}}
    write_rlds(
        workspace.source,
        {"train": [TAKES]},
        lambda one: {key: [TASKS[one.task].encode()] * (len(one) if in_steps else 1)},
        {"natural_language_instruction": None, "instruction": in_steps and text},
        {} if in_steps else {"about": nested(language_instruction=text)},
    )
    instruction = key.removeprefix("steps/") if named else None
    workspace.build(**KEYS, instruction=instruction).assert_holds(TAKES)


def test_a_renamed_dataset_is_found_by_its_files(workspace, shard):
    info = shard.with_name("dataset_info.json")
    info.write_text(info.read_text().replace('"arm"', '"other"'))
    published = workspace.build(**KEYS)
    published.assert_holds(TAKES[:3])
    assert "files are named 'arm'" in str(published.manifest["warnings"])


def test_other_splits_and_depth_are_named(workspace, shard):
    warnings = str(workspace.build(**KEYS).manifest["warnings"])
    assert "'val' (1 episode) is left out" in warnings and "observation/depth" in warnings


@pytest.mark.needs("TensorFlow")
def test_tensorflow_reads_bridge_as_we_do(workspace, real_data):
    code = """
        answer = []
        for record in tf.data.TFRecordDataset(arguments):
            pairs = tf.train.Example.FromString(record.numpy()).features.feature.items()
            answer.append({k: [*f.float_list.value, *f.bytes_list.value] for k, f in pairs})
    """
    root = real_data / "rlds-bridge"
    records = ask_tensorflow(workspace.folder, code, *root.glob("*/*/*-train.*"))
    takes = [
        Take(
            n,
            *(
                np.reshape(record[f"steps/{key}"], (-1, 7))
                for key in ("observation/state", "action")
            ),
            n,
        )
        for n, record in enumerate(records)
    ]
    published = workspace.build(path=root)
    published.assert_holds(
        takes, [], tasks=[r["steps/language_instruction"][0].decode() for r in records]
    )
    for sample in published.samples():
        for camera in range(3):
            stored = records[sample["episode"]][f"steps/observation/image_{camera}"]
            assert sample[f"cam{camera}.jpg"] == stored[sample["frame"]]
        assert sample["cam3.jpg"] == b""  # a black placeholder
    assert_stats(workspace.stats(path=root)["action"], joined(takes, "action"))
