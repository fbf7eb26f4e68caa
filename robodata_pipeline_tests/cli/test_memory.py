"""A lack of memory is a failure of this run, and says so."""

import mmap

import numpy as np
import pytest

from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import takes

MORE_THAN_ANY_MACHINE = 1 << 60


@pytest.mark.parametrize(
    "allocate",
    [lambda size: np.empty(size, np.uint8), lambda size: mmap.mmap(-1, size)],
    ids=["MemoryError", "ENOMEM"],
)
def test_a_build_that_runs_out_of_memory_can_be_run_again(workspace, monkeypatch, allocate):
    write_v2(workspace.source, takes(2), [])
    workspace.configure()
    with monkeypatch.context() as patch:
        patch.setattr(
            "robodata_pipeline.pipeline.build.compute_statistics",
            lambda *_: allocate(MORE_THAN_ANY_MACHINE),
        )
        assert "arm: ran out of memory. Run again" in workspace.robodata("build", status=1)
    assert "arm: built" in workspace.robodata("build")


def test_a_command_that_runs_out_of_memory_outside_any_dataset(workspace, monkeypatch):
    workspace.configure()
    monkeypatch.setattr(
        "robodata_pipeline.cli.upkeep.find_garbage", lambda _: bytes(MORE_THAN_ANY_MACHINE)
    )
    assert "ran out of memory" in workspace.robodata("gc", status=1)
