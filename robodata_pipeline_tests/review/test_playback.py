"""The review page's frames and the previews, which are read from the source."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from robodata_pipeline.config.project import load_project
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.pipeline.build import open_build
from robodata_pipeline_tests.review.test_server import shown
from robodata_pipeline_tests.support import bags
from robodata_pipeline_tests.support.hdf5 import write_aloha
from robodata_pipeline_tests.support.lerobot import FPS, video_path, write_v2
from robodata_pipeline_tests.support.media import (
    decibels,
    decode,
    read_video,
    resized,
    scenery,
    write_video,
)
from robodata_pipeline_tests.support.reviewing import reviewing
from robodata_pipeline_tests.support.rlds import write_rlds
from robodata_pipeline_tests.support.shard_builder import write_shard_builder
from robodata_pipeline_tests.support.takes import take, takes

STEPS = 40


def as_bags(root, recorded):
    root.mkdir(exist_ok=True)
    for episode in recorded:
        bags.write_ros2(root / f"bag{episode.number}", [*bags.arm(episode)])


def as_rlds(root, recorded):
    for episode in recorded:
        episode.action[:, -1] = 1
    write_rlds(root, {"train": [recorded]})


SETTINGS = {as_bags: {"fps": 10}, as_rlds: {"action": ["action/move", "action/grip"]}}


@pytest.mark.needs("a server")
@pytest.mark.parametrize("write", [write_v2, write_aloha, write_shard_builder, as_bags, as_rlds])
def test_any_step_of_any_episode_shows_its_own_frames_in_any_order(workspace, write):
    recorded = [take(number, STEPS) for number in range(4)]
    write(workspace.source, recorded)
    workspace.configure(episodes={"exclude": [1]}, **SETTINGS.get(write, {}))
    places = np.random.default_rng(0).integers((4, STEPS), size=(30, 2)).tolist()
    with reviewing(workspace.folder, stderr=subprocess.PIPE) as server:
        with ThreadPoolExecutor(4) as pool:
            found = [*pool.map(lambda place: shown(server, *place)[:2], places)]
        server.post("measure", {})
        server.process.terminate()
        assert "Traceback" not in server.process.communicate(timeout=30)[1]
    marks = [recorded[number].marks[step] for number, step in places]
    assert found == [[(mark, "top"), (mark, "wrist")] for mark in marks]


@pytest.mark.needs("a server")
@pytest.mark.parametrize("excluded", [[], [0, 1]])
def test_a_file_that_has_changed_or_gone_gives_a_message_and_no_picture(workspace, excluded):
    write_v2(workspace.source, recorded := takes(3), ["top"])
    workspace.configure(episodes={"exclude": excluded})
    videos = [video_path(workspace.source, number, "top") for number in range(2)]
    with reviewing(workspace.folder) as server:
        assert [shown(server, number, 2) for number in (0, 1)] == [
            [(episode.marks[2], "top")] for episode in recorded[:2]
        ]
        videos[0].write_bytes(videos[1].read_bytes())
        videos[1].unlink()
        for number, what in enumerate(("changed", "gone")):
            status, body = server.ask(f"/api/episodes/{number}/frames?start=0&stop=4")
            assert status == 409
            assert f"{videos[number].name} has {what} since episode {number}" in body.decode()
        assert server.get("dataset")["is_stale"]  # which shows the button that the message names
        assert not server.post("measure", {})["is_stale"]
        assert server.ask("/api/episodes/0/frames?start=0&stop=4")[0] == 200


@pytest.mark.needs("a server")
def test_large_frames_are_sent_smaller_and_others_as_they_are(workspace):
    write_v2(workspace.source, [take(0, 3)])
    large = scenery((1440, 1920))
    write_video(video_path(workspace.source, 0, "top"), [large] * 3, fps=FPS)
    workspace.configure()
    with reviewing(workspace.folder, waits=False) as server:
        top, wrist = map(decode, server.frames(0, 2))
    assert decibels(top, resized(large, (960, 1280))) > 25
    assert wrist.shape == next(read_video(video_path(workspace.source, 0, "wrist"))).shape


def sheets(workspace, meanwhile):
    with open_build(load_project(workspace.folder / "datasets.yaml"), "arm", Progress()) as build:
        build.episodes()
        meanwhile()
        return build.contact_sheets()


def test_sheets_never_show_a_changed_video_and_read_it_only_once(workspace):
    write_v2(workspace.source, takes(2), ["top"])
    workspace.configure()
    first, second = (video_path(workspace.source, number, "top") for number in range(2))
    with pytest.raises(RobodataError, match=f"{first.name} changed"):
        sheets(workspace, lambda: first.write_bytes(first.read_bytes()))
    drawn = sheets(workspace, lambda: None)
    assert len(drawn[0].strips) == 2 and sheets(workspace, second.unlink) == drawn
