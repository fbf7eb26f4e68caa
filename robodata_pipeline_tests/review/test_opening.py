"""`robodata review` before its measures have come, and on a path that no datasets.yaml has."""

import json
import os
import shlex
import signal
import subprocess
import time
from contextlib import contextmanager

import pytest
import yaml

from robodata_pipeline_tests.review.test_server import shown
from robodata_pipeline_tests.support.bags import still_arm, write_mcap
from robodata_pipeline_tests.support.lerobot import video_path, write_v2
from robodata_pipeline_tests.support.renumbering import recordings, rewrite
from robodata_pipeline_tests.support.reviewing import edits_in, press, reviewing, settle, slow_page
from robodata_pipeline_tests.support.takes import take, takes
from robodata_pipeline_tests.support.workspace import ROBODATA, living, tree

pytestmark = pytest.mark.needs("a server")

# Only the measuring process runs at a lower priority than the tests.
GATE = """
import os, pathlib, time

def gate(episode):
    while os.nice(0) > {niceness} and not pathlib.Path({file!r}).exists():
        time.sleep(0.02)
    if os.nice(0) > {niceness} and pathlib.Path({file!r}).read_text():
        raise ValueError("no measures today")
    return episode
"""


@contextmanager
def held_review(workspace, **settings):
    """A server whose measuring waits, and the file whose creation lets it go on."""
    gate = workspace.folder / "gate"
    (workspace.folder / "gate.py").write_text(GATE.format(niceness=os.nice(0), file=str(gate)))
    workspace.configure(transforms=[{"python": {"function": "gate.py:gate"}}], **settings)
    with reviewing(workspace.folder, waits=False) as server:
        yield server, gate


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_episodes_are_watched_edited_and_built_while_measuring_goes_on(workspace):
    write_v2(workspace.source, recorded := takes(5))
    for number in (3, 4):
        video_path(workspace.source, number, "top").unlink()
    with held_review(workspace, episodes={"exclude": [4]}) as (server, gate):
        before = server.get("dataset")
        assert before["is_measuring"] and "jerk" not in before["measures"]
        assert server.numbers("show=bad") == [3] and "1 of 4 episodes is bad" in before["problem"]
        assert shown(server, 1, 2) == [(recorded[1].marks[2], name) for name in ("top", "wrist")]
        server.edit(3, drop=True)
        assert server.edit(1, keep=[2, 8])["rows"][0]["length"] == 6

        wait_until(lambda: server.get("progress")["label"] != "Starting")
        workspace.run_stages()
        assert [line["length"] for line in workspace.published().episodes()][1] == 6
        assert server.get("dataset")["is_measuring"]

        gate.touch()
        after = server.measured()
        assert "jerk" in after["measures"] and after["source"] == before["source"]
        assert not after["problem"] and server.get("episodes/1")["row"]["length"] == 6
        reason = server.get("episodes/4")["row"]["reason"]
        assert "cannot be used: missing" in reason and "episode_000004.mp4" in reason


def test_an_edit_before_the_measures_is_locked_to_its_recording_or_refused(workspace):
    rewrite(workspace.source, (recorded := recordings(5)), "v3")
    with held_review(workspace) as (server, _):
        server.edit(2, drop=True)
        rewrite(workspace.source, recorded[1:], "v3")
        assert "has changed in the source" in server.edit(1, drop=True, status=409)
    assert "is now episode 1" in workspace.robodata("episodes", "arm", status=1)


def test_a_cut_of_a_bag_before_the_measures_is_locked_to_its_moments(workspace):
    write_mcap(workspace.source / "run_0.mcap", still_arm(20))
    with held_review(workspace, action="next_state") as (server, _):
        server.edit(0, keep=[4, 10])
    refusal = workspace.refusal(action="next_state", fps=5, edits="edits/arm.yaml")
    assert "are now [2, 5]" in refusal


def test_a_failure_to_measure_is_reported_and_can_be_retried(workspace):
    write_v2(workspace.source, takes(2), [])
    with held_review(workspace) as (server, gate):
        (workspace.folder / "closed").write_text("fail")
        (workspace.folder / "closed").rename(gate)
        failed = server.measured()
        assert "no measures today" in failed["measuring_problem"] and failed["is_stale"]
        server.edit(0, instruction="still editable")
        gate.write_text("")
        assert not server.post("measure", {})["measuring_problem"]


def test_measuring_dies_with_the_server(workspace):
    write_v2(workspace.source, takes(2), [])
    with held_review(workspace) as (server, _):
        wait_until(lambda: server.get("progress")["label"] != "Starting")
        assert len(living(server.process.pid)) == 2
        server.process.kill()
        server.process.wait()
        wait_until(lambda: not living(server.process.pid))


def test_a_path_leaves_nothing_until_its_first_edit_starts_a_project(workspace, tmp_path_factory):
    write_v2(workspace.source, recorded := takes(3), ["top"])
    home, scratch = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("scratch")
    options, before = {"env": os.environ | {"TMPDIR": str(scratch)}}, tree(workspace.source)
    with reviewing(home, workspace.source, **options) as server:
        name = server.get("dataset")["name"]
        server.post("episodes/0/seen", {})
        assert shown(server, 0, 1) and server.get("seen") == [0] and not [*home.iterdir()]
        assert server.get("dataset")["next"][0].startswith("robodata add ")

        commands = server.edit(1, drop=True)["dataset"]["next"]
        server.process.send_signal(signal.SIGINT)
        assert server.process.communicate()[0].split("\n  ")[1:-1] == commands[:-1]
    assert tree(workspace.source) == before and not [*scratch.iterdir()]
    assert yaml.safe_load((home / "datasets.yaml").read_text()) == {
        "datasets": {name: {"path": str(workspace.source), "edits": f"edits/{name}.yaml"}}
    }
    measured = {path: path.stat().st_ino for path in home.glob(".robodata/cache/entries/*/*")}
    assert len(measured) == 6

    build, export, train = map(shlex.split, commands)
    for command in (build, export):
        subprocess.run([*ROBODATA, *command[1:]], cwd=home, check=True)
    assert measured == {path: path.stat().st_ino for path in measured}
    info = home / train[-1].removeprefix("--dataset.root=") / "meta/info.json"
    assert json.loads(info.read_text())["total_frames"] == len(recorded[0]) + len(recorded[2])


def test_a_path_joins_an_existing_project_and_a_name_outranks_a_folder(workspace):
    write_v2(workspace.source, takes(2), [])
    write_v2(workspace.folder / "arm", takes(3), [])
    workspace.configure()
    for argument, name, episodes in (("arm", "arm", 2), (workspace.source, "arm", 2)):
        with reviewing(workspace.folder, argument, waits=False) as server:
            assert (server.get("dataset")["name"], len(server.numbers())) == (name, episodes)
    with reviewing(workspace.folder, "./arm", waits=False) as server:
        server.edit(2, drop=True)
    entries = yaml.safe_load((workspace.folder / "datasets.yaml").read_text())["datasets"]
    assert [*entries] == ["arm", "arm-2"] and entries["arm-2"]["path"] == "arm"
    assert edits_in(workspace.folder / "edits/arm-2.yaml") == {2: {"drop": True}}


def test_a_review_from_inside_the_source_writes_nothing_there(workspace):
    write_v2(workspace.source, takes(2), [])
    before = tree(workspace.source)
    with reviewing(workspace.source, ".") as server:
        assert "source" in server.edit(0, drop=True, status=409)
    assert tree(workspace.source) == before


@pytest.mark.needs("Chromium and a server")
def test_measures_fill_in_without_moving_the_rows_or_the_episode(workspace):
    recorded = [take(number, 40) for number in range(8)]
    recorded[6] = take(6, 8)
    write_v2(workspace.source, recorded, ["top"])
    with held_review(workspace) as (server, gate), slow_page(server, 0) as (page, expect):
        expect(page.locator("#measuring")).to_be_visible()
        press(page, "j j ArrowRight ArrowRight")
        expect(page.locator("#timeline")).to_have_attribute("aria-valuenow", "2")
        order = page.locator("#rows a").all_text_contents()
        gate.touch()
        expect(page.locator("#rows")).to_contain_text("short")
        settle(page)
        expect(page.locator("#measuring")).to_be_hidden()
        assert page.locator("#rows a").all_text_contents() == order and page.url.endswith("#1")
        expect(page.locator("#timeline")).to_have_attribute("aria-valuenow", "2")


@pytest.mark.needs("Chromium and a server")
def test_edits_go_on_while_measuring_again_and_stay_off_renumbered_rows(workspace):
    rewrite(workspace.source, (recorded := recordings(4)), "v3")
    file = workspace.folder / "edits/arm.yaml"
    with held_review(workspace) as (server, gate), slow_page(server, 0) as (page, expect):
        press(page, "j Escape")
        gate.touch()
        server.measured()
        gate.unlink()
        server.edit(3, keep=[1, 5])  # which the transform has yet to see
        page.get_by_role("button", name="Measure again").click()
        wait_until(lambda: server.get("progress"))
        press(page, "d")
        wait_until(lambda: edits_in(file).get(0) == {"drop": True})
        gate.touch()
        expect(page.locator("#measure")).not_to_have_text("Measuring…")

        # The new listing's description has come, and its rows have not.
        page.evaluate(
            "Object.defineProperty(document, 'hidden', {value: true, configurable: true})"
        )
        settle(page)
        file.write_text("episodes:\n")
        rewrite(workspace.source, recorded[1:], "v3")
        server.post("measure", {})
        held = []
        page.route("**/api/episodes?*", lambda route: held.append(route))
        page.evaluate("delete document.hidden")  # a hidden page asks for no news
        wait_until(lambda: page.wait_for_timeout(50) or held)
        press(page, "d")
        held[0].continue_()
        expect(page.get_by_role("alert")).to_contain_text("no longer the recording")
        assert edits_in(file) == {}
