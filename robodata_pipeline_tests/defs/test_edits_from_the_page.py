"""Dagster leads to the review page, and builds what is edited there."""

import pytest

from robodata_pipeline_tests.defs.test_automation import Daemon
from robodata_pipeline_tests.defs.test_live import latest
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.reviewing import reviewing
from robodata_pipeline_tests.support.takes import takes


@pytest.mark.needs("a server")
def test_a_watched_dataset_is_rebuilt_after_an_edit_and_after_its_undo(workspace, instance):
    write_v2(workspace.source, takes(3), [])
    workspace.config["settle_seconds"] = 0
    workspace.configure(watch=True)
    daemon = Daemon(workspace, instance)
    loaded = daemon.definitions  # from before the entry has an edits file
    assert daemon.watch(loaded) == [("arm", True)]

    program, command, *arguments = latest(instance, "raw_episodes", "arm")["review"].split()
    assert (program, command) == ("robodata", "review")
    with reviewing(workspace.folder, *arguments) as server:
        assert daemon.watch(loaded) == []
        for drop, left in ((True, takes(2)), (False, takes(3))):
            server.edit(2, {"drop": not drop}, drop=drop)
            assert daemon.watch(loaded) == [("arm", True)]
            workspace.published().assert_holds(left, [])
