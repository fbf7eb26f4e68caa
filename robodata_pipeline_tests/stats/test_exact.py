import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robodata_pipeline.core.steps import Steps
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.stats import blocks, exact
from robodata_pipeline.stats.measure import Request, measure
from robodata_pipeline_tests.support.published import assert_stats, deltas, joined
from robodata_pipeline_tests.support.takes import Take

ABSOLUTE = {"kind": "absolute", "dimensions": [], "state_dimensions": []}
PLAIN = Request(ABSOLUTE, 0, False, False, {}, True)
SHAPES = {
    "normal": lambda random, size: random.normal(0, 1, size),
    "far from zero": lambda random, size: random.normal(1000, 0.05, size).astype(np.float32),
    "gripper": lambda random, size: (random.random(size) < 0.02).astype(float),
    "few levels": lambda random, size: random.integers(-2, 3, size).astype(float),
    "heavy tails": lambda random, size: random.standard_cauchy(size),
    "rising": lambda random, size: np.cumsum(random.random(size), axis=0),
    "constant": lambda random, size: np.full(size, 97.31),
}


def steps_of(take):
    rows = np.arange(len(take))
    return Steps(take.state.astype(float), take.action.astype(float), rows * 0, rows, rows * 0.1)


@pytest.mark.parametrize("in_memory", [True, False])
@given(
    lengths=st.lists(st.integers(1, 400), min_size=1, max_size=8),
    shapes=st.tuples(*[st.sampled_from(list(SHAPES))] * 2),
    seed=st.integers(0, 1000),
)
def test_stats_equal_numpy(in_memory, lengths, shapes, seed):
    random = np.random.default_rng(seed)
    takes = [Take(0, *(SHAPES[s](random, (n, 2)) for s in shapes)) for n in [*lengths, 2]]
    with pytest.MonkeyPatch.context() as patch:
        if not in_memory:
            patch.setattr(blocks, "BLOCK_VALUES", 300)
            patch.setattr(exact, "SORTED_AT_ONCE", 150)
        with tempfile.TemporaryDirectory() as scratch:
            written = blocks.write_blocks(map(steps_of, takes), Path(scratch))
            stats = measure(written, PLAIN, Workers(1)).table
    assert_stats(stats["observation.state"], joined(takes, "state"))
    assert_stats(stats["action"], joined(takes, "action"))
    assert_stats(stats["action_delta"], deltas(takes))
