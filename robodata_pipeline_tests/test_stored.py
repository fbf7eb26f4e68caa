"""What a release has published must open in every later one. Never rewrite stored/."""

import shutil
from pathlib import Path

import numpy as np

from robodata_pipeline.loader import open_dataset
from robodata_pipeline_tests.support.published import chunk_of
from robodata_pipeline_tests.support.takes import TASKS, read_picture

ACTIONS = np.array([[1.0, 0.0], [2.5, 0.0], [4.5, 1.0]])


def test_format_1(workspace):
    shutil.copytree(Path(__file__).with_name("stored") / "format-1", workspace.folder / "out")
    workspace.configure()
    assert "is whole" in workspace.robodata("verify", "arm")
    for name in ("arm", "mix"):
        dataset = open_dataset(workspace.folder / "out" / name, shuffle=False)
        assert len(dataset) == 3
        for frame, sample in enumerate(dataset):
            commands = dataset.normalizer.unnormalize_action(
                sample["action_chunk"], previous_action=sample["previous_action"]
            )
            assert np.allclose(commands, chunk_of(ACTIONS, frame, 2), atol=1e-5)
            assert (sample["task"], read_picture(sample["images"][0])) == (TASKS[1], (frame, "top"))
