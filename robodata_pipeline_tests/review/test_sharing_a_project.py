"""Reviews beside one another, beside builds and `gc`, and beside what earlier datasets left."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from robodata_pipeline_tests.support.bags import still_arm, write_mcap
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.renumbering import recordings, rewrite
from robodata_pipeline_tests.support.reviewing import edits_in, reviewing
from robodata_pipeline_tests.support.takes import take, takes

pytestmark = pytest.mark.needs("a server")


def test_a_path_never_edits_another_dataset_that_took_its_name(workspace):
    for day, length in (("monday", 8), ("tuesday", 9)):
        write_v2(workspace.folder / day / "arm", [take(n, length) for n in range(3)], [])
    with (
        reviewing(workspace.folder, "monday/arm", waits=False) as first,
        reviewing(workspace.folder, "tuesday/arm", waits=False) as second,
    ):
        first.edit(0, instruction="Monday's")
        assert "another dataset named 'arm'" in second.get("dataset")["problem"]
        assert "another dataset named 'arm'" in second.edit(1, drop=True, status=409)
    assert edits_in(workspace.folder / "edits/arm.yaml") == {0: {"instruction": "Monday's"}}


def test_first_edits_at_the_same_moment_all_reach_the_project(workspace):
    names = ["left", "right"]
    for name in names:
        write_v2(workspace.folder / name, takes(3), [])
    workspace.config_file.write_text(start := "defaults: {chunk: 2}  # short\n")
    with (
        reviewing(workspace.folder, "left", waits=False) as left,
        reviewing(workspace.folder, "right", waits=False) as right,
        ThreadPoolExecutor(4) as pool,
    ):
        sent = [(server, server.change(n, drop=True)) for n in (0, 1) for server in (left, right)]
        list(pool.map(lambda pair: pair[0].post("edits", pair[1]), sent))
    text = workspace.config_file.read_text()
    assert text.startswith(start) and sorted(yaml.safe_load(text)["datasets"]) == names
    for name in names:
        assert edits_in(workspace.folder / f"edits/{name}.yaml").keys() == {0, 1}


def test_a_new_edit_is_not_held_to_the_recording_of_an_edit_that_is_switched_off(workspace):
    rewrite(workspace.source, (recorded := recordings(4)), "v3")
    (workspace.folder / "old.yaml").write_text("episodes: {1: {drop: true}}")
    workspace.build(edits="old.yaml")
    rewrite(workspace.source, recorded[1:], "v3")
    workspace.configure()
    with reviewing(workspace.folder, waits=False) as server:
        assert not server.edit(1, drop=True)["dataset"]["problem"]
    workspace.run_stages()
    assert [line["episode"] for line in workspace.published().episodes()] == [0, 2]


def test_a_refusal_that_asks_to_measure_again_shows_that_button(workspace):
    rewrite(workspace.source, (recorded := recordings(4)), "v3")
    workspace.configure()
    with reviewing(workspace.folder) as server:
        change = server.change(1, drop=True)
        rewrite(workspace.source, recorded[1:], "v3")
        assert "Measure again" in server.post("edits", change, 409)
        assert server.get("dataset")["is_stale"]


def test_a_bulk_cut_is_refused_once_a_bag_has_another_rate(workspace):
    write_mcap(workspace.source / "run_0.mcap", still_arm(20))
    workspace.configure(action="next_state")
    with reviewing(workspace.folder, waits=False) as server:
        source = server.get("dataset")["source"]
        workspace.configure(action="next_state", fps=5)
        server.post("measure", {})
        change = {"episode": 0, "identity": source, "before": {}, "after": {"keep": [4, None]}}
        assert "no longer the recording" in server.post("edits", {"changes": [change]}, 409)


def test_half_a_line_of_a_killed_server_hides_no_episode_that_is_seen_later(workspace):
    write_v2(workspace.source, takes(2), [])
    workspace.configure()
    (file := workspace.folder / ".robodata/seen/arm.jsonl").parent.mkdir(parents=True)
    file.write_text('["episode 0", ')
    with reviewing(workspace.folder, waits=False) as server:
        server.post("episodes/1/seen", {})
        assert server.get("seen") == [1]
