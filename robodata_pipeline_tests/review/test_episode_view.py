"""One episode on the review page, on a laptop's screen: cameras, playback, plots and subtasks."""

import re
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pyarrow as pa
import pytest
import yaml

from robodata_pipeline import open_episodes
from robodata_pipeline.loader import open_dataset
from robodata_pipeline_tests.review.test_page import LOOK, MARKUP, step_of, stretches, wait_for
from robodata_pipeline_tests.support.lerobot import (
    edit_json,
    table_of,
    table_path,
    vectors,
    write_table,
    write_v2,
)
from robodata_pipeline_tests.support.reviewing import press, reviewing, settle, slow_page
from robodata_pipeline_tests.support.takes import take

pytestmark = pytest.mark.needs("Chromium and a server")


@contextmanager
def watching(workspace, delay=20):
    with reviewing(workspace.folder) as server, slow_page(server, delay) as (page, expect):
        page.set_viewport_size({"width": 1366, "height": 768})
        page.evaluate("location.hash = '#0'")
        wait_for(page, 0)
        yield page, expect


def picture_widths(page):
    """How wide each camera's picture is on the screen, without the bars beside it."""
    return page.locator("#cameras canvas").evaluate_all(
        """(all) => all.map(({clientWidth, clientHeight, width, height}) =>
          Math.min(clientWidth, clientHeight * width / height))"""
    )


@pytest.mark.parametrize(
    ("cameras", "least"), [(["top"], 520), (["top", "wrist"], 450), (["top", "wrist", "side"], 320)]
)
def test_cameras_use_the_room_and_one_can_be_enlarged(workspace, cameras, least):
    write_v2(workspace.source, [take(0), take(1)], cameras)
    workspace.configure(image={"size": [16, 16]})
    with watching(workspace) as (page, expect):
        expect(page.locator("#cameras canvas").last).to_have_attribute("width", "80")  # as recorded
        usual = picture_widths(page)
        assert min(usual) > least and page.locator("#state-plot").bounding_box()["height"] > 55
        for camera in range(len(cameras)):
            press(page, "c")
            assert picture_widths(page)[camera] > 720
        press(page, "c")
        assert picture_widths(page) == usual
        page.locator("#cameras canvas").last.click()
        page.evaluate("location.hash = '#1'")
        wait_for(page, 1)
        assert picture_widths(page)[-1] > 600
        expect(page.locator("#track")).to_be_in_viewport()
        page.locator("#cameras canvas").last.click()
        expect(page.locator("#state-plot")).to_be_visible()


def test_fast_playback_fetches_only_what_it_shows_and_goes_on_in_the_next_episode(workspace):
    recorded = [take(number, 600) for number in range(2)]
    write_v2(workspace.source, recorded)
    workspace.configure(fps=60)
    with watching(workspace) as (page, expect):
        asked = []
        page.on("request", lambda request: "0/frames" in request.url and asked.append(request.url))
        page.get_by_label("Speed").select_option("8")
        press(page, "Space")
        expect(page.locator("#position")).to_contain_text("step 599 /")
        assert step_of(page.evaluate(LOOK), recorded[0]) == 599
        queries = [parse_qs(urlsplit(url).query) for url in asked]
        ranges = [[int(query[key][0]) for key in ("start", "stop", "stride")] for query in queries]
        assert 0 < sum(len(range(*steps)) for steps in ranges) <= 600 / 16 + 10

        page.get_by_label("Speed").select_option("0.25")
        page.evaluate("location.hash = '#1'")
        wait_for(page, 1)
        expect(page.locator("#position")).to_contain_text(re.compile(r"step [1-9]\d? /"))
        step_of(page.evaluate(LOOK), recorded[1])
        press(page, "Space")
        page.evaluate("location.hash = '#0'")
        wait_for(page, 0)
        expect(page.locator("#play")).to_have_attribute("aria-label", "Play")
        expect(page.locator("#position")).to_contain_text("step 0 /")

        # On a made-up clock: 20 s at 4x, where no more than ten pictures can be had in a second.
        seconds = page.evaluate(
            """async () => {
              const pace = new (await import("./static/pace.js")).Pace(30, () => 4);
              let now = 0;
              for (let step = 0; step < 2400; step += pace.advance(now)) {
                for (now += 100; !pace.isDue(now); ) now += 1;
              }
              return now / 1000;
            }"""
        )
        assert seconds == pytest.approx(20, abs=0.5)


def test_idle_ends_and_every_column_of_the_source_are_shown(workspace):
    recorded, steps = take(0, 60), np.arange(60)
    for values in (recorded.state, recorded.action):
        values[:] = np.clip(steps, 12, 50)[:, None]
    write_v2(workspace.source, [recorded], [])
    reward = np.where(steps % 20 == 5, np.nan, steps / 4).astype(np.float32)
    reward[30] = np.inf
    columns = {
        "reward": ("float32", 1, reward),
        "void": ("float32", 1, np.full(60, np.nan, np.float32)),
        "cloud": ("float32", 3000, vectors(np.ones((60, 3000), np.float32) * reward[:, None])),
        "contact": ("bool", 1, steps >= 45),
        "<b>phase": ("string", 1, pa.array(["reach"] * 15 + [""] * 15 + [MARKUP] * 30)),
    }
    table = table_of(recorded, **{key: values for key, (_, _, values) in columns.items()})
    write_table(table_path(workspace.source, 0), table)
    features = {key: {"dtype": kind, "shape": [size]} for key, (kind, size, _) in columns.items()}
    edit_json(workspace.source / "meta/info.json", lambda info: info["features"].update(features))
    workspace.configure()
    trim = [{"trim_idle": {"end": True}}]
    moving = open_episodes(workspace.source, transforms=trim)[0].source_steps.tolist()

    with watching(workspace) as (page, expect):
        assert stretches(page, "idle", recorded) == [[0, moving[0]], [moving[-1] + 1, 60]]
        assert not stretches(page, "flagged", recorded)

        def row(key):
            return page.locator(".row").filter(has=page.get_by_title(key, exact=True))

        def labels(key):
            return row(key).locator(".stretch").evaluate_all("(all) => all.map((s) => s.title)")

        press(page, "p Shift+ArrowRight")
        expect(row("reward").locator("data")).to_have_text("2.5")
        assert row("reward").locator(".line").get_attribute("d").count("M") == 5
        assert row("void").locator(".line").get_attribute("d") == ""
        expect(row("cloud")).to_contain_text("32 of 3,000")
        assert labels("contact") == ["false: steps 0 to 44", "true: steps 45 to 59"]
        assert labels("<b>phase") == ["reach: steps 0 to 14", f"{MARKUP}: steps 30 to 59"]
        lane, true = (row("contact").locator(part).last for part in (".plot", ".stretch"))
        assert true.bounding_box()["width"] == pytest.approx(lane.bounding_box()["width"] / 4, 0.01)
        press(page, "ArrowLeft " * 5)
        expect(row("reward").locator("data")).to_have_text("no value")
        assert page.locator("#episode :is(img, b)").count() == 0


def test_subtasks_are_marked_by_keys_and_mouse_and_reach_the_samples(workspace):
    write_v2(workspace.source, [take(0, 40), take(1, 40)], ["top"])
    file = workspace.folder / "edits.yaml"
    file.write_text(
        "episodes:\n  0: {segments: [{steps: [30, null], subtask: place, mistake: true}]}\n"
        "  1: {segments: [{steps: [0, 5], subtask: wave}]}\n"
    )
    workspace.configure(edits=file.name)

    with watching(workspace, delay=150) as (page, expect):

        def saved():
            settle(page)
            segments = yaml.safe_load(file.read_text())["episodes"][0]["segments"]
            return [(*segment.pop("steps"), *segment.values()) for segment in segments]

        def name(text):
            page.keyboard.type(text)
            press(page, "Enter")

        def drag(start, stop):
            lane = page.locator("#subtasks").bounding_box()
            page.mouse.move(lane["x"] + lane["width"] * start / 40, lane["y"] + 10)
            page.mouse.down()
            page.mouse.move(lane["x"] + lane["width"] * stop / 40, lane["y"] + 10, steps=3)
            page.mouse.up()

        place = (30, None, "place", True)
        press(page, "m"), name("dip")  # whose letters are shortcuts outside the field
        press(page, "Shift+ArrowRight m"), name(MARKUP)
        press(page, "Shift+ArrowRight m d Escape")
        assert saved() == [(0, 10, "dip"), (10, 30, MARKUP), place]
        offered = page.locator("#subtask-names option").evaluate_all("(a) => a.map((o) => o.value)")
        assert sorted(offered) == [MARKUP, "dip", "place", "wave"]
        assert page.locator("#episode :is(img, b)").count() == 0
        press(page, "n"), name("grasp")
        press(page, "] Shift+ArrowLeft ArrowRight ArrowRight [")
        assert saved() == [(0, 12, "dip"), (12, 21, "grasp"), (21, None, "place", True)]
        press(page, "Delete End Delete")
        assert saved() == [(0, 12, "dip"), (21, None, True)]
        press(page, "z z z z")
        assert saved() == [(0, 10, "dip"), (10, 30, "grasp"), place]

        page.locator("#subtasks .stretch").nth(1).hover()
        page.get_by_label("Delete the segment").nth(1).click()
        assert saved() == [(0, 10, "dip"), place]
        drag(15.2, 35), name("lift")
        assert saved() == [(0, 10, "dip"), (15, 30, "lift"), place]
        drag(9.8, 25), drag(30.2, 26)
        assert saved() == [(0, 15, "dip"), (15, 26, "lift"), (26, None, "place", True)]
        drag(5, 5), name("reach")
        assert saved()[0] == (0, 15, "reach")

        expect(page.locator("#subtasks-advice")).to_be_visible()
        workspace.configure(edits=file.name, columns=["subtask"])
        expect(page.locator("#subtasks-advice")).to_be_hidden()

    workspace.run_stages()
    samples = sorted(open_dataset(workspace.published().folder), key=lambda s: s["__key__"])
    first, second = ["reach"] * 15 + ["lift"] * 11 + ["place"] * 14, ["wave"] * 5 + [""] * 35
    assert [sample["subtask"] for sample in samples] == first + second
