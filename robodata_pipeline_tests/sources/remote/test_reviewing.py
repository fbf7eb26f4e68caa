"""`robodata review` on a URL that no datasets.yaml has."""

import pytest
import yaml

from robodata_pipeline_tests.review.test_server import shown
from robodata_pipeline_tests.support.hub import URL
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.reviewing import reviewing
from robodata_pipeline_tests.support.takes import takes


@pytest.mark.needs("a server")
def test_a_url_is_reviewed_and_then_built_from_the_same_downloads(workspace, hub):
    write_v2(workspace.source, recorded := takes(3), ["top"])
    hub.commit(workspace.source)
    with reviewing(workspace.folder, URL) as server:
        assert shown(server, 1, 2) == [(recorded[1].marks[2], "top")]
        server.edit(1, drop=True)
    (entry,) = yaml.safe_load((workspace.folder / "datasets.yaml").read_text())["datasets"].values()
    assert entry["path"] == URL
    assert hub.fetched()  # which starts the record afresh
    assert "2 with 24 steps, 1 dropped" in workspace.robodata("build")
    assert not hub.fetched()
