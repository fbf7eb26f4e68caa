"""A numbered column stays with its own step, whatever the format, the edits and the transforms."""

import json
import shutil

import numpy as np
import pytest

from robodata_pipeline.loader import open_indexed
from robodata_pipeline_tests.support.columns import WRITERS, write_for_a_reader, write_lerobot_v3
from robodata_pipeline_tests.support.exported import EXPORT, ExportedSet, ask_lerobot
from robodata_pipeline_tests.support.takes import take
from robodata_pipeline_tests.support.workspace import Workspace

ROUNDS = 3
THIN_OUT = """
def thin_out(episode):
    return episode.take([step for step in range(len(episode)) if step % 3 != 1])
"""


def serials(take):
    return {"serial": 1000 * take.number + np.arange(len(take))}


def waiting_take(number):
    """It stands still at both ends, but for one value that tells each step from the others."""
    recorded = take(number, 40, state=8, action=8)
    recorded.action[:, -1] = 1
    for values in (recorded.state, recorded.action):
        values[:6], values[-6:] = values[6], values[-7]
    recorded.state[:, 0] += np.arange(len(recorded)) * np.float32(2**-14)
    return recorded


def random_transforms(random):
    choices = [
        {"trim_idle": {"end": bool(random.integers(2))}},
        {"skip_pauses": {"seconds": 0.2}},
        {"resample": {"fps": int(random.choice([3, 5, 7])), "sum": []}},
        {"shift_action": {"steps": int(random.choice([-2, -1, 1, 2]))}},
        {"python": "mine.py:thin_out"},
    ]
    return [choices[at] for at in random.permutation(len(choices))[: random.integers(1, 5)]]


def random_edits(random, names):
    dropped, *trimmed = random.permutation(names)[:3].tolist()
    keeps = {name: [int(random.integers(10)), int(random.integers(30, 39))] for name in trimmed}
    return {dropped: {"drop": True}} | {name: {"keep": keep} for name, keep in keeps.items()}


def build_at_random(workspace, settings, seed):
    """Builds and exports several times, and yields each version with its edits and transforms."""
    random = np.random.default_rng([*seed.encode()])
    settings = settings | {"fps": 10, "exports": ["lerobot"], "normalization": {"method": "none"}}
    (workspace.folder / "mine.py").write_text(THIN_OUT)
    names = [episode["source"] for episode in workspace.build(**settings).episodes()]
    for _ in range(ROUNDS):
        edits = {"episodes": random_edits(random, names)}
        (workspace.folder / "edits.yaml").write_text(json.dumps(edits))
        transforms = random_transforms(random)
        published = workspace.build(**settings, edits="edits.yaml", transforms=transforms)
        workspace.export("lerobot")
        yield published, (edits, transforms)


def serials_by_state(recorded):
    return {
        state.tobytes(): serial
        for take in recorded
        for state, serial in zip(take.state, serials(take)["serial"], strict=True)
    }


@pytest.mark.parametrize("write", WRITERS)
def test_a_numbered_column_arrives_with_its_own_step(workspace, write):
    recorded = [waiting_take(number) for number in range(4)]
    serial_of = serials_by_state(recorded)
    assert len(serial_of) == 160
    settings, prefix = write(workspace.source, recorded, serials)
    key = f"{prefix}serial"
    settings["columns"] = [key]

    for published, changes in build_at_random(workspace, settings, write.__name__):
        stored = [sample["meta"] for sample in published.samples()]
        found = [(meta["state"], meta[key]) for meta in stored]
        loaded = open_indexed(published.folder)[:]
        found += zip(loaded["state"], loaded[key], strict=True)
        for episode in ExportedSet(workspace.folder / EXPORT).episodes:
            exported = episode.columns[key.strip("/").replace("/", ".")].ravel()
            found += zip(episode.columns["observation.state"], exported, strict=True)
        assert 0 < 3 * len(stored) <= len(found) < 3 * 120
        for state, serial in found:
            assert serial == serial_of[state.astype(np.float32).tobytes()], changes


READ_LABELS = """
import pandas

answer = []
for root in arguments:
    dataset = LeRobotDataset("local/arm", root=root)
    texts = pandas.read_parquet(dataset.root / "meta/subtasks.parquet").index
    answer.append([
        (row["observation.state"].numpy(), float(row["reward"]), texts[int(row["subtask_index"])])
        for row in (dataset[at] for at in range(len(dataset)))
    ])
"""


def labels(take):
    """Each reward outweighs all later ones together, so a sum shows the step that it starts at."""
    steps = np.arange(len(take))
    subtasks = steps // 7
    texts = np.array([f"part {subtask}" for subtask in subtasks])
    return {"reward": 0.5**steps, "subtask": texts, "subtask_index": subtasks}


@pytest.mark.needs("lerobot")
def test_lerobot_reads_each_steps_own_reward_and_subtask(tmp_path):
    recorded, exports = [waiting_take(number) for number in range(4)], {}
    for write in (write_lerobot_v3, write_for_a_reader):
        (tmp_path / write.__name__).mkdir()
        workspace = Workspace(tmp_path / write.__name__)
        settings, _ = write(workspace.source, recorded, labels)
        for _, changes in build_at_random(workspace, settings, write.__name__):
            copy = shutil.copytree(workspace.folder / EXPORT, tmp_path / str(len(exports)))
            exports[copy] = changes
    serial_of, read = serials_by_state(recorded), ask_lerobot(tmp_path, READ_LABELS, *exports)
    for steps, changes in zip(read, exports.values(), strict=True):
        assert 0 < len(steps) < 120
        is_summed = any("resample" in transform for transform in changes[1])
        for state, reward, subtask in steps:
            step = serial_of[state.tobytes()] % 1000
            assert subtask == f"part {step // 7}", changes
            assert reward == 0.5**step or (is_summed and 1 < reward / 0.5**step < 2), changes
