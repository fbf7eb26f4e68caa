"""`robodata review`, asked as its page asks it."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import yaml

from robodata_pipeline_tests.sources.test_depth import write_images
from robodata_pipeline_tests.support.hdf5 import write_libero
from robodata_pipeline_tests.support.lerobot import table_path, video_path, write_v2
from robodata_pipeline_tests.support.media import decode
from robodata_pipeline_tests.support.reviewing import reviewing
from robodata_pipeline_tests.support.takes import TASKS, read_picture, take, takes
from robodata_pipeline_tests.support.workspace import tree, truncate

pytestmark = pytest.mark.needs("a server")

CUTS = """
def cut(episode):
    if episode.number == 2:
        raise ValueError("no")
    return episode.take(slice(2, None)).replace(action=2 * episode.action[2:])
"""


def shown(server, number, step):
    return [read_picture(decode(image)) for image in server.frames(number, step)]


def test_every_episode_is_listed_and_shows_what_can_be_read_of_it(workspace):
    write_v2(workspace.source, recorded := takes(7))
    truncate(table_path(workspace.source, 5))
    video_path(workspace.source, 3, "top").unlink()
    workspace.configure(episodes={"exclude": [1]})
    with reviewing(workspace.folder) as server:
        order = server.numbers()
        assert (order[:2], sorted(order[2:6]), order[6]) == ([3, 5], [0, 2, 4, 6], 1)
        assert server.numbers("show=bad") == [3, 5] and server.numbers("show=left_out") == [1]
        by_length = sorted(range(7), key=lambda number: -len(recorded[number]))
        assert server.numbers("sort=length") == by_length
        by_number = "sort=episode&descending=false&limit=3"
        assert server.numbers(f"{by_number}&offset=3") == [3, 4, 5]
        assert server.numbers(f"{by_number}&around=6") == [6]
        assert sorted(server.numbers("search=W%C3%9CRFEL")) == [1, 4]
        assert server.numbers("search=truncated") == [5] and server.numbers("search=6")[0] == 6

        for number, cameras in ((0, ["top", "wrist"]), (1, ["top", "wrist"]), (3, ["wrist"])):
            one = recorded[number]
            assert shown(server, number, 8) == [(one.marks[8], camera) for camera in cameras]
            series = server.get(f"episodes/{number}/series?start=2&stop=99")
            assert series["steps"] == list(range(2, len(one)))
            assert series["state"]["values"] == one.state[2:].T.tolist()
            assert series["action"] == {"names": ["a0", "a1"], "values": one.action[2:].T.tolist()}
        assert "recording" not in server.get("episodes/5")
        for path, status in (
            ("episodes/7", 404),
            ("episodes/5/frames?start=0&stop=1", 404),
            ("episodes/0/frames?start=0&stop=1000", 409),
            ("episodes/0/series?start=-1&stop=x", 400),
            ("episodes?sort=flags", 400),
            ("episodes?limit=100000", 400),
        ):
            assert server.ask(f"/api/{path}")[0] == status

        # Dropping the bad ones is all that a build needs, and the server does not hold its lock.
        server.edit(3, drop=True), server.edit(5, drop=True)
        workspace.run_stages()
        workspace.published().assert_holds(recorded[::2])
        assert server.get("dataset")["is_stale"] and server.numbers("show=edited") == [3, 5]
        assert not server.post("measure", {})["is_stale"] and server.numbers("show=bad") == []


def test_a_dataset_with_no_sound_episode_still_opens(workspace):
    write_v2(workspace.source, takes(1))
    video_path(workspace.source, 0, "wrist").write_bytes(b"no video")
    workspace.configure()
    with reviewing(workspace.folder) as server:
        assert server.numbers("show=bad") == [0] and shown(server, 0, 1) == [(1, "top")]


def test_cuts_follow_the_edit_and_a_long_plot_keeps_its_spike(workspace):
    long = take(1, 20_000)
    long.state[12_345, 1] = 500
    write_v2(workspace.source, [take(0, 30), long, take(2)], [])
    (workspace.folder / "cuts.py").write_text(CUTS)
    workspace.configure(
        transforms=[{"python": {"function": "cuts.py:cut"}}, {"resample": {"fps": 5}}],
        episodes={"exclude": [2]},
    )
    with reviewing(workspace.folder) as server:
        assert server.get("episodes/0")["outcome"]["cut"] == [[0, 2]]
        server.edit(0, keep=[10, 20])
        outcome = server.get("episodes/0")["outcome"]
        assert (outcome["cut"], outcome["steps"], outcome["fps"]) == ([[10, 12]], 4, 5)
        packed = server.get("episodes/0/series?start=0&stop=30&packed=true")
        assert packed["steps"] == [12, 14, 16, 18]
        assert packed["action"]["values"] == (2 * take(0, 30).action[12:20:2]).T.tolist()
        assert "ValueError" in server.get("episodes/2")["outcome"]["problem"]

        thinned = server.get("episodes/1/series?start=0&stop=20000")
        values = np.array(thinned["state"]["values"])
        assert not thinned["is_exact"] and values.shape == (3, 4000)
        assert values.max(axis=1).tolist() == long.state.max(axis=0).tolist()
        assert values.min(axis=1).tolist() == long.state.min(axis=0).tolist()
        assert 12_335 < thinned["steps"][values[1].argmax()] <= 12_345


def test_changes_by_hand_are_never_lost(workspace):
    write_v2(workspace.source, takes(12), [])
    workspace.configure(edits="mine.yaml")
    file = workspace.folder / "mine.yaml"
    with reviewing(workspace.folder) as server, reviewing(workspace.folder) as second:
        assert "Started mine.yaml" in server.printed
        file.write_text(by_hand := "episodes:\n  1: {instruction: by hand}  # sure\n")
        assert "meanwhile" in server.edit(1, instruction="by the page", status=409)
        for steps in ([-1, 2], [12, None], [0, 13]):
            assert "episode 1 has 12 steps" in server.edit(1, keep=steps, status=409)
        assert "step 3 to step 3 holds no step" in server.edit(1, keep=[3, 3], status=409)
        backwards = [{"steps": [5, 2], "subtask": "reach"}]
        assert "holds no step" in server.edit(1, segments=backwards, status=409)
        server.edit(1, colour="red", status=400)
        assert file.read_text() == by_hand
        server.edit(1, drop=True)
        assert file.read_text() == "episodes:\n  1: {instruction: by hand, drop: true}  # sure\n"

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: (server, second)[n % 2].edit(n, keep=[n % 3, 8]), range(12)))
        keeps = {
            n: edit["keep"] for n, edit in yaml.safe_load(file.read_text())["episodes"].items()
        }
        assert keeps == {number: [number % 3, 8] for number in range(12)}

        file.write_text(half_typed := "episodes:\n  1: {dro\n")
        assert "mine.yaml, line" in server.get("dataset")["problem"]
        assert "mine.yaml, line" in server.edit(2, drop=True, status=409)
        assert file.read_text() == half_typed and len(server.numbers()) == 12


def test_changes_to_many_episodes_are_saved_together_or_not_at_all(workspace):
    write_v2(workspace.source, takes(4), [])
    workspace.configure(edits="mine.yaml")
    (file := workspace.folder / "mine.yaml").write_text(
        by_hand := "episodes:\n  2: {keep: [1, 5]}\n"
    )
    after = {"keep": [2, 6], "tags": {"grade": "1"}, "segments": [{"steps": [0, 3], "part": "a"}]}
    with reviewing(workspace.folder) as server:
        source = server.get("dataset")["source"]
        changes = [
            {"episode": n, "identity": source, "before": {}, "after": after} for n in range(4)
        ]
        assert "`keep` of episode 2" in server.post("edits", {"changes": changes}, 409)
        assert file.read_text() == by_hand
        changes[2]["before"] = {"keep": [1, 5]}
        assert [row["length"] for row in server.post("edits", {"changes": changes})["rows"]] == [
            4
        ] * 4
    assert yaml.safe_load(file.read_text())["episodes"] == dict.fromkeys(range(4), after)


def test_episodes_whose_numbers_shift_are_edited_by_name(workspace):
    write_libero(workspace.source / "b.hdf5", [take(0), take(1)])
    write_libero(workspace.source / "c.hdf5", [take(0, 7)])
    workspace.configure(cameras=[])
    with reviewing(workspace.folder) as server:
        server.edit(2, instruction=TASKS[2])
    write_libero(workspace.source / "a.hdf5", [take(0)])
    workspace.run_stages()
    texts = {one["episode"]: one["task.txt"].decode() for one in workspace.published().samples()}
    assert texts == {0: TASKS[0], 1: TASKS[0], 2: TASKS[0], 3: TASKS[2]}


def test_depth_is_drawn_on_one_scale_for_the_whole_episode(workspace):
    depth = np.repeat(np.arange(1000, 4000, 500, np.uint16), 48 * 80).reshape(6, 48, 80)
    depth[:, :16, :16] = 0
    write_images(workspace.source, depth)
    workspace.configure(depth=["top_depth"])
    with reviewing(workspace.folder) as server:
        caption = server.get("episodes/0")["recording"]["cameras"][1]
        assert caption.endswith("top_depth: yellow 1.00 m, blue 3.50 m")
        near, far = (decode(server.frames(0, step)[1]).astype(int) for step in (0, 5))
        assert near[30, 40, :2].min() > 200 > near[30, 40, 2] and far[30, 40].argmax() == 2
        assert near[4, 4].max() < 8 and shown(server, 0, 5)[0] == (5, "top")


def test_every_route_needs_the_secret_of_that_very_server(workspace):
    write_v2(workspace.source, takes(2))
    workspace.configure()
    with reviewing(workspace.folder) as server, reviewing(workspace.folder) as second:
        assert not any(server.secret.encode() in file for file in tree(workspace.folder).values())
        for path, values in (
            ("/", None),
            ("/static/main.js", None),
            ("/api/dataset", None),
            ("/api/episodes", None),
            ("/api/episodes/0", None),
            ("/api/episodes/0/series?start=0&stop=1", None),
            ("/api/episodes/0/frames?start=0&stop=1", None),
            ("/api/edits", server.change(0)),
            ("/api/measure", {}),
        ):
            for wrong in ("", second.secret, server.secret[:-1], f"{server.secret}0", "%C3%A9"):
                status, body = server.ask(path, values, wrong, Origin=server.origin)
                assert status == 403 and b"address that `robodata review` printed" in body
            assert server.ask(path, values, Origin=server.origin)[0] == 200


def test_only_its_own_page_gets_an_answer(workspace):
    write_v2(workspace.source, takes(2))
    workspace.configure()
    with reviewing(workspace.folder) as server:
        before, drop = tree(workspace.folder), server.change(0, drop=True)
        renamed = f"elsewhere.invalid:{server.port}"
        for headers in (
            {"Origin": "http://elsewhere.invalid"},
            {"Origin": "null"},
            {"Origin": f"http://127.0.0.1:{server.port + 1}"},
            {"Host": renamed, "Origin": f"http://{renamed}"},
            {"Host": renamed},
            {"Sec-Fetch-Site": "cross-site"},
            {"Sec-Fetch-Site": "same-site"},
        ):
            for path, values in (
                ("dataset", None),
                ("episodes/0/frames?start=0&stop=1", None),
                ("edits", drop),
                ("measure", {}),
            ):
                assert server.ask(f"/api/{path}", values, **headers)[0] in (400, 403), headers
        assert server.ask("/api/edits", drop)[0] == 403
        misplaced = {"changes": [drop["changes"][0] | {"episode": 1}]}
        assert "no longer the recording" in server.post("edits", misplaced, 409)
        assert server.ask("/static/../app.py")[0] == 404
        assert tree(workspace.folder) == before

        assert server.ask("/", **{"Sec-Fetch-Site": "cross-site"})[0] == 200  # by a link
        tunnel = {"Host": "localhost:8000", "Origin": "http://localhost:8000"}
        assert server.ask("/api/edits", drop, **tunnel)[0] == 200


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_it_ends_quietly_and_leaves_nothing(workspace, ending):
    write_v2(workspace.source, takes(2), ["top"], stills="PNG")
    workspace.configure(episodes={"exclude": [1]})
    (scratch := workspace.folder / "tmp").mkdir()
    with reviewing(workspace.folder, env=os.environ | {"TMPDIR": str(scratch)}) as server:
        assert all(server.frames(1, 3))
        server.process.send_signal(ending)
        assert server.process.wait(30) == (-ending if ending == signal.SIGKILL else 0)
        assert not list(scratch.iterdir())


def test_mistakes_at_the_start(workspace):
    workspace.configure()
    assert "Did you mean 'arm'" in workspace.robodata("review", "ram", status=1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "--port" in workspace.robodata("review", "arm", "--port", port, status=1)
