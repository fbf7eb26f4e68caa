"""The review page's gallery, and its edits of many episodes at once, in Chromium."""

import base64
import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import yaml

from robodata_pipeline_tests.support.hdf5 import write_libero
from robodata_pipeline_tests.support.lerobot import video_path, write_v2
from robodata_pipeline_tests.support.media import decode
from robodata_pipeline_tests.support.reviewing import press, reviewing, settle, slow_page
from robodata_pipeline_tests.support.takes import TASKS, read_picture, take
from robodata_pipeline_tests.support.workspace import ROBODATA

pytestmark = pytest.mark.needs("Chromium and a server")


def card(page, number):
    return page.locator(f"tr[data-episode='{number}']")


def picture_in(url):
    return read_picture(decode(base64.b64decode(url.split(",")[1])))


def strip_of(page, number):
    card(page, number).locator(".strip[aria-busy=false]").wait_for()
    return [
        picture_in(image.get_attribute("src")) for image in card(page, number).locator("img").all()
    ]


def saved(workspace):
    return yaml.safe_load((workspace.folder / "edits/arm.yaml").read_text())["episodes"] or {}


def test_thirty_are_reworded_in_five_actions_and_one_fails_in_one(workspace):
    recorded = [take(number, 4) for number in range(34)]
    write_v2(workspace.source, recorded, ["top"])
    workspace.configure()
    with reviewing(workspace.folder) as server, slow_page(server, 100) as (page, expect):
        page.goto(f"{server.url}?sort=episode&descending=false")
        card(page, 2).get_by_role("checkbox").click()
        card(page, 31).click(modifiers=["Shift"])
        press(page, "e")
        page.keyboard.type("stack <b>the</b> cups")
        press(page, "Enter")
        settle(page)
        reworded = {number: {"instruction": "stack <b>the</b> cups"} for number in range(2, 32)}
        assert saved(workspace) == reworded and page.locator("b").count() == 0
        press(page, "z")
        settle(page)
        assert saved(workspace) == {}
        press(page, "Shift+Z Escape")

        card(page, 32).get_by_role("button", name="Failure").click()
        card(page, 0).get_by_role("button", name="Success").click()
        press(page, "ArrowRight x Enter")  # fails 1, moves on to 2, and opens that
        press(page, "k")
        expect(page.locator("#title")).to_have_text("Episode 1")
        expect(page.locator("#status")).to_contain_text("failure")
        press(page, "Space s")  # a failure still plays, and can be judged anew
        expect(page.locator("#title")).to_have_text("Episode 2")
        expect(page.locator("#position")).to_contain_text("step 3 /")
        settle(page)
        success, failure = {"tags": {"success": True}}, {"tags": {"success": False}, "drop": True}
        assert saved(workspace) == reworded | {0: success, 1: success, 32: failure}

        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.get_by_role("button", name="Build and train").click()
        for words in ("lerobot-train", "--policy.push_to_hub=false", "--trackio.enable=false"):
            expect(page.locator("#commands li").last).to_contain_text(words)
        page.get_by_role("button", name="Copy").first.click()
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()") == "robodata build arm"

    workspace.run_stages()
    kept = [replace(one, task=3) if one.number in reworded else one for one in recorded]
    del kept[32]
    workspace.published().assert_holds(kept, ["top"], tasks=[*TASKS, "stack <b>the</b> cups"])


def test_strips_play_under_the_pointer_and_the_page_remembers(workspace):
    recorded = [take(number, 21) for number in range(3)]
    write_v2(workspace.source, recorded)
    video_path(workspace.source, 2, "wrist").unlink()
    workspace.configure()
    with reviewing(workspace.folder) as server, slow_page(server, 0) as (page, expect):
        for take_ in recorded:
            assert strip_of(page, take_.number) == [(mark, "top") for mark in take_.marks[::5]]
        press(page, "c")
        expect(card(page, 2).locator(".strip")).to_contain_text("missing videos/")
        wrist = [(mark, "wrist") for mark in recorded[1].marks[::5]]
        assert strip_of(page, 1) == wrist

        card(page, 1).locator("img").first.hover()
        expect(page.locator("#preview")).to_be_visible()
        played = set()
        while len(played) < 3:
            played.add(picture_in(page.locator("#preview canvas").evaluate("c => c.toDataURL()")))
        assert played <= {(mark, "wrist") for mark in recorded[1].marks}
        expect(page.locator("#seen")).to_have_text("1 of 3 seen")

        page.get_by_label("Where").fill("episode <")
        press(page, "Enter")
        expect(page.get_by_role("alert")).to_contain_text("where")
        page.get_by_label("Where").fill("episode < 2")
        press(page, "Enter")
        page.get_by_role("button", name="Episode", exact=True).click()
        expect(page.locator("th.episode")).to_have_attribute("aria-sort", "ascending")
        page.get_by_role("button", name="Episode", exact=True).click()
        expect(page.locator("tbody a")).to_have_text(["1", "0"])
        expect(page.get_by_role("alert")).not_to_contain_text("where")
        card(page, 1).click()
        expect(page.locator("#title")).to_have_text("Episode 1")
        address = page.url.removeprefix(server.url)

    with reviewing(workspace.folder) as server, slow_page(server, 0) as (page, expect):
        page.goto(server.url + address)
        expect(page.locator("#title")).to_have_text("Episode 1")
        press(page, "Escape")
        expect(page.locator("tbody a")).to_have_text(["1", "0"])
        expect(page.locator("tr.unseen a")).to_have_text(["0"])
        assert strip_of(page, 1) == wrist

        (unseen := page.get_by_role("button", name="Unseen")).click()
        expect(page.locator("tbody a")).to_have_text(["0"])
        card(page, 0).click()
        expect(page.get_by_label("Where")).to_be_visible()  # since it still hides episode 2
        page.get_by_label("First step to keep").fill("7")
        press(page, "Enter Escape")
        expect(unseen.locator("span")).to_have_text("1")
        expect(card(page, 0).locator(".strip")).to_have_css("--start", re.compile(r"^33\.3"))


def moving_in(number, *stretches):
    """A take of 100 steps that moves in these ranges of steps, and is still in the others."""
    speed = np.zeros((100, 1), np.float32)
    for start, stop in stretches:
        speed[start:stop] = 1
    position = speed.cumsum(axis=0)
    return replace(take(number, 100), state=position.repeat(3, 1), action=position.repeat(2, 1))


def test_all_that_match_are_tagged_and_trimmed_as_trim_idle_would(workspace):
    stretches = [[(30, 100)], [(5, 15), (50, 100)], [(0, 100)], [], [(30, 100)]]
    write_v2(workspace.source, [moving_in(at, *its) for at, its in enumerate(stretches)], [])
    (workspace.folder / "edits").mkdir()
    by_hand = "episodes:\n  1: {keep: [20, 90], tags: {day: 2}}  # a false start\n"
    (file := workspace.folder / "edits/arm.yaml").write_text(by_hand)
    workspace.configure(edits="edits/arm.yaml", transforms=["trim_idle"])
    workspace.run_stages()
    lengths = {line["episode"]: line["length"] for line in workspace.published().episodes()}
    assert lengths[0] < 80 and lengths[1] < 50

    workspace.configure(edits="edits/arm.yaml")
    with reviewing(workspace.folder) as server, slow_page(server, 100) as (page, expect):
        page.get_by_label("Where").fill("episode < 4")
        press(page, "Enter a")
        page.get_by_role("button", name="Trim idle start").click()
        expect(page.locator("#bulk-done")).to_contain_text(re.compile("Trimmed 2 .* Left 1 "))
        for tag in ("grade: 007", "checked", "speed = 1.5", "day:"):
            page.get_by_label("Tag them").fill(tag)
            press(page, "Enter")
        settle(page)
        tagged = {"tags": {"grade": "007", "checked": True, "speed": 1.5}}
        assert saved(workspace) == {
            0: tagged | {"keep": [100 - lengths[0], None]},
            1: tagged | {"keep": [90 - lengths[1], 90]},
            2: tagged,
            3: tagged,
        }
        expect(card(page, 2)).to_contain_text("grade: 007")
        press(page, "d")
        expect(page.locator("tr.out")).to_have_count(4)
        press(page, "z " * 6)
        settle(page)
        assert file.read_text() == by_hand


def test_long_names_keep_the_part_in_which_they_differ(workspace):
    for session in ("monday", "tuesday"):
        folder = workspace.source / "recordings_of_the_left_arm_in_the_kitchen" / session
        write_libero(folder / "put_the_black_bowl_on_the_plate_demo.hdf5", [take(0, state=8)])
    workspace.configure(cameras=[])
    with reviewing(workspace.folder) as server, slow_page(server, 0) as (page, expect):
        expect(page.locator("td.name")).to_have_text(["…monday/…", "…tuesday/…"])


def test_two_cameras_and_a_collections_long_names_fit_a_laptop(workspace):
    long = "put_the_black_bowl_on_the_plate_in_the_kitchen_with_the_left_arm_and_then_let_go"
    for seed, person in enumerate(("alice", "bob")):
        write_v2(workspace.source / f"{person}_{long}", [replace(take(seed, 8), number=0)])
    workspace.configure(path=f"{workspace.source}/*")
    with reviewing(workspace.folder) as server, slow_page(server, 0) as (page, _):
        page.set_viewport_size({"width": 1366, "height": 768})
        assert sorted(page.locator("tbody a").all_inner_texts()) == ["alice_…", "bob_…"]
        page.locator("tbody tr").first.click()
        page.locator("#state-plot path").first.wait_for(state="attached")
        assert page.locator("#heading").bounding_box()["height"] < 40
        assert page.locator("#state-plot").bounding_box()["height"] > 150
        assert page.locator("#cameras canvas").first.bounding_box()["width"] > 340


def test_a_path_that_needs_options_leads_to_add(workspace):
    write_v2(workspace.source, [take(0, 4)], ["top"])
    video_path(workspace.source, 0, "top").unlink()
    command = [*ROBODATA, "review", str(workspace.source)]
    done = subprocess.run(command, cwd=workspace.folder, capture_output=True, text=True, timeout=60)
    assert "--cameras" in done.stderr and f"`robodata add {workspace.source}`" in done.stderr
