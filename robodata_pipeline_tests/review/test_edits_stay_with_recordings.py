"""The page's edits belong to the recordings that it showed."""

from robodata_pipeline_tests.support.bags import still_arm, write_mcap
from robodata_pipeline_tests.support.renumbering import packed, recordings, rewrite
from robodata_pipeline_tests.support.reviewing import reviewing

TAKES = recordings(6)


def test_edits_are_locked_before_any_build_and_never_to_a_changed_source(workspace):
    rewrite(workspace.source, TAKES[:4], "v3")
    workspace.configure(normalization={"method": "none"}, chunk=1)
    with reviewing(workspace.folder) as server:
        server.edit(2, drop=True)
        rewrite(workspace.source, TAKES, "v3")
        server.edit(3, instruction="go")
        rewrite(workspace.source, TAKES[1:], "v3")
        assert "has changed in the source" in server.edit(1, status=409, drop=True)
        assert "is now episode 1" in workspace.robodata("episodes", "arm", status=1)
        workspace.robodata("relock", "arm")
        assert "Measure again" in server.get("dataset")["problem"]
        server.edit(2, status=409, instruction="stop")
    workspace.run_stages()
    found = packed(workspace.published(), TAKES)
    assert found.keys() == {1, 3, 4, 5}
    assert [at for at, (_, text) in found.items() if text == "go"] == [3]


def test_a_cut_is_locked_to_the_steps_that_the_page_showed(workspace):
    write_mcap(workspace.source / "run_0.mcap", still_arm(20))
    workspace.configure(action="next_state")
    with reviewing(workspace.folder) as server:
        server.edit(0, keep=[4, 10])
    refusal = workspace.refusal(action="next_state", fps=5, edits="edits/arm.yaml")
    assert "are now [2, 5]" in refusal
