"""Bags on the Hub."""

import pytest

from robodata_pipeline_tests.support import bags
from robodata_pipeline_tests.support.hub import URL
from robodata_pipeline_tests.support.takes import TASKS, takes


@pytest.mark.needs("huggingface_hub")
def test_a_new_commit_fetches_only_its_recording(workspace, hub):
    recorded = takes(3)
    for one in recorded:
        messages = [*bags.arm(one), bags.text(0, TASKS[one.task])]
        bags.write_ros2(workspace.source / f"run_{one.number}", messages)
        if one.number:
            hub.commit(workspace.source)
            hub.fetched()
            workspace.build(path=URL).assert_holds(recorded[: one.number + 1])
    assert hub.fetched() == ["run_2/metadata.yaml", "run_2/run_2.db3"]
