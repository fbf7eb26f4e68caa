"""Writes takes in each format as a tool would that numbers them from 0 in their order."""

import shutil
from dataclasses import replace

from robodata_pipeline_tests.support.bags import command, joints, write_mcap
from robodata_pipeline_tests.support.hdf5 import write_aloha, write_libero
from robodata_pipeline_tests.support.lerobot import write_v2, write_v3
from robodata_pipeline_tests.support.replay_buffer import write_buffer
from robodata_pipeline_tests.support.rlds import write_rlds
from robodata_pipeline_tests.support.takes import take


def _write_bags(root, takes):
    for recorded in takes:
        states = [joints(100 * step, state) for step, state in enumerate(recorded.state)]
        actions = [command(100 * step, action) for step, action in enumerate(recorded.action)]
        write_mcap(root / f"run_{recorded.number}.mcap", states + actions)


WRITERS = {
    "v2": lambda root, takes: write_v2(root, takes, ()),
    "v3": lambda root, takes: write_v3(root, takes, {}),
    "zarr": lambda root, takes: write_buffer(root, takes, (), rows=50),
    "rlds": lambda root, takes: write_rlds(root, {"train": [takes]}),
    "demos": lambda root, takes: write_libero(root / "demos.hdf5", takes),
    "files": write_aloha,
    "bags": _write_bags,
}
SETTINGS = {"rlds": {"action": ["action/move"], "last_step": "keep"}}


def recordings(count, format="v2"):
    """All are of one length, so that only their values tell them apart."""
    takes = [take(seed, 10, 8 if format == "demos" else 3, 3) for seed in range(count)]
    return [replace(recorded, action=abs(recorded.action)) for recorded in takes]


def rewrite(root, takes, format="v2"):
    shutil.rmtree(root, ignore_errors=True)
    WRITERS[format](root, [replace(recorded, number=at) for at, recorded in enumerate(takes)])


def packed(published, takes, split="train"):
    """By the position of its take, each episode's steps in that take and its instruction."""
    places = {
        float(value): (at, step)
        for at, recorded in enumerate(takes)
        for step, value in enumerate(recorded.state[:, 0])
    }
    found = {}
    for sample in sorted(published.samples(split), key=lambda sample: sample["frame"]):
        at, step = places[float(sample["meta"]["state"][0])]
        found.setdefault(at, ([], sample["task.txt"].decode()))[0].append(step)
    return found
