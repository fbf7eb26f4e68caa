from dataclasses import replace

import numpy as np
import pytest

from robodata_pipeline_tests.support.published import assert_stats, joined
from robodata_pipeline_tests.support.rlds import write_rlds
from robodata_pipeline_tests.support.takes import Take, take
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
