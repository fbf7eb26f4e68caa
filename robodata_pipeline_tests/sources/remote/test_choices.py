"""Choices of episodes at a URL, where most files are not fetched."""

import pytest

from robodata_pipeline_tests.support.flagged import write_flagged
from robodata_pipeline_tests.support.hub import URL
from robodata_pipeline_tests.support.renumbering import packed, recordings, rewrite

pytestmark = pytest.mark.needs("huggingface_hub")

TAKES = recordings(7)
RAW = {"path": URL, "normalization": {"method": "none"}, "chunk": 1}


@pytest.mark.parametrize(
    ("format", "episodes", "meant"),
    [("v2", {"include": [4, 6]}, {4, 6}), ("zarr", {"exclude": [5, 6]}, {1, 2, 3, 4})],
)
def test_choices_follow_a_new_commit(workspace, hub, format, episodes, meant):
    rewrite(workspace.source, TAKES, format)
    hub.commit(workspace.source)
    workspace.build(**RAW, episodes=episodes)
    rewrite(workspace.source, TAKES[1:], format)
    hub.commit(workspace.source)
    assert "robodata relock arm" in workspace.refusal(**RAW, episodes=episodes)
    workspace.robodata("relock", "arm")
    workspace.run_stages()
    assert packed(workspace.published(), TAKES).keys() == meant


def test_patterns_fetch_what_they_match_and_a_mistake_does_not(workspace, hub):
    rewrite(workspace.source, TAKES, "files")
    hub.commit(workspace.source)
    assert "source lacks" in workspace.refusal(**RAW, episodes={"include": ["*_3.*", "*_9.*"]})
    assert packed(workspace.build(**RAW, episodes={"include": "*_3.*"}), TAKES).keys() == {3}
    assert hub.fetched() == ["episode_0.hdf5", "episode_3.hdf5"]


def test_a_flag_is_judged_by_episodes_that_are_not_included(workspace, hub):
    write_flagged(workspace.source, [4])
    hub.commit(workspace.source)
    assert "every episode as failed" in workspace.refusal(**RAW, episodes={"include": [0]})
