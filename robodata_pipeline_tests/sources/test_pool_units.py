from dataclasses import replace

import numpy as np
import pytest

from robodata_pipeline_tests.sources.test_pool import write_index
from robodata_pipeline_tests.support.demos import demo, demos
from robodata_pipeline_tests.support.lerobot import write_v2


def write_pool(workspace, change):
    """`change` makes the values of lab/odd from ones like those of lab/a and lab/b."""
    write_v2(workspace.source / "lab/a", demos(3), [])
    write_v2(workspace.source / "lab/b", demos(2, seed=1), [])
    odd = [demo(number, seed=2) for number in range(2)]
    odd = [replace(take, state=change(take.state), action=change(take.action)) for take in odd]
    write_v2(workspace.source / "lab/odd", odd, [])
    counts = {"lab/a": 3, "lab/b": 2, "lab/odd": 2}
    write_index(workspace, [(name, n) for name, count in counts.items() for n in range(count)])


@pytest.mark.parametrize(
    ("factors", "dimensions"),
    [
        ([57.3] * 5 + [1], "0, 1, 2, 3, 4"),
        ([1000] * 3 + [1] * 3, "0, 1, 2"),
        ([1 / 57.3] * 5 + [1], "0, 1, 2, 3, 4"),
        ([1] * 5 + [100], "5"),
    ],
)
def test_other_units_stop_every_command(workspace, factors, dimensions):
    write_pool(workspace, lambda values: values * factors)
    options = "--index", "index.json"
    for message in (
        workspace.refusal(index="index.json"),
        workspace.refusal(index="index.json"),
        workspace.robodata("stats", "source", *options, status=1),
        workspace.robodata("pack", "--src", "source", "--out", "flat", *options, status=1),
    ):
        assert f"state dimension {dimensions} spans " in message
        assert "in lab/a, but" in message and "in lab/odd" in message and "lab/b" not in message
    assert workspace.build(index="index.json", pool_units="same").manifest["episodes"] == 7
    assert "lab/odd" in workspace.refusal(index="index.json")
    assert workspace.stats(*options, "--pool-units", "same")["action"]["count"]


def test_units_are_judged_on_what_is_packed(workspace):
    write_pool(workspace, lambda values: values * 1000)
    workspace.build(index="index.json", episodes={"exclude": ["lab/odd#0", "lab/odd#1"]})
    (workspace.folder / "fix.py").write_text(
        "def metres(episode):\n"
        "    unit = 1000 if episode.name.startswith('lab/odd') else 1\n"
        "    return episode.replace(state=episode.state / unit, action=episode.action / unit)"
    )
    published = workspace.build(index="index.json", transforms={"python": "fix.py:metres"})
    assert max(published.json("stats.json")["action"]["max"]) <= 1


@pytest.mark.parametrize(
    "change",
    [
        lambda values: values + 50,
        lambda values: values / 50 + 1,
        lambda values: values * [1, 1, 0, 0, 0, 0],
        lambda values: np.random.default_rng(0).normal(0, 0.002, values.shape),
        lambda values: values * [1, 1, 1, 1, 0.08, 1],
    ],
    ids=["elsewhere", "fine work", "unused joints", "idle arm", "a quiet joint"],
)
def test_another_task_is_not_another_unit(workspace, change):
    write_pool(workspace, change)
    assert workspace.build(index="index.json").manifest["episodes"] == 7
