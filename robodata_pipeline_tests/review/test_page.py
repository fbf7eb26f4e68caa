"""The review page in Chromium."""

import base64
import re
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from robodata_pipeline_tests.support.lerobot import edit_json, write_v2
from robodata_pipeline_tests.support.loopback import LoopbackServer
from robodata_pipeline_tests.support.media import decode
from robodata_pipeline_tests.support.reviewing import (
    browsing,
    edits_in,
    press,
    reviewing,
    settle,
    slow_page,
)
from robodata_pipeline_tests.support.takes import TASKS, read_picture, take, takes
from robodata_pipeline_tests.support.workspace import until

pytestmark = pytest.mark.needs("Chromium and a server")

MARKUP = '<img src=x onerror="window.hit=1"><b>bold</b>'

# What a person sees in one instant. The cursor's step is read off the plot's own drawn line.
LOOK = """() => {
  const line = document.querySelector("#state-plot .line").getBoundingClientRect();
  const share = (x) => (x - line.left) / line.width;
  const cursor = document.querySelector("#cursor").getBoundingClientRect();
  const sides = (band) => [band.left, band.right].map(share);
  const bands = (kind) => [...document.querySelectorAll(`#stretches .${kind}`)]
    .map((band) => sides(band.getBoundingClientRect()));
  return {
    cursor: share(cursor.left + cursor.width / 2),
    cameras: [...document.querySelectorAll("#cameras canvas")].map((canvas) => canvas.toDataURL()),
    ...Object.fromEntries(["idle", "flagged", "cut", "edited"].map((kind) => [kind, bands(kind)])),
  };
}"""
WATCH = f"""async () => {{
  const seen = [];
  document.querySelector("#play").click();
  while (document.querySelector("#play").ariaLabel === "Pause") {{
    await new Promise(requestAnimationFrame);
    seen.push(({LOOK})());
  }}
  return seen;
}}"""


@contextmanager
def opened(workspace):
    with reviewing(workspace.folder) as server, slow_page(server) as page_and_expect:
        yield page_and_expect


def go_to(page, number):
    page.get_by_role("link", name=str(number), exact=True).click()
    wait_for(page, number)


def wait_for(page, number):
    page.get_by_role("heading", name=re.compile(rf"^Episode {number}\b")).wait_for()
    page.locator("#charts[aria-busy=false] .line").first.wait_for(state="attached")


def step_of(look, one):
    """The step under the cursor, if both cameras show that step's frame."""
    step = round(look["cursor"] * (len(one) - 1))
    images = (decode(base64.b64decode(url.split(",")[1])) for url in look["cameras"])
    assert list(map(read_picture, images)) == [(one.marks[step], "top"), (one.marks[step], "wrist")]
    return step


def stretches(page, kind, one):
    bands = page.evaluate(LOOK)[kind]
    return [[round(side * (len(one) - 1) + 0.5) for side in band] for band in bands]


def test_playing_and_each_kind_of_edit(workspace):
    recorded = [take(number, 40) for number in range(4)]
    write_v2(workspace.source, recorded)
    workspace.configure()
    file = workspace.folder / "edits/arm.yaml"

    with opened(workspace) as (page, expect):

        def arrives(step, one):
            expect(page.locator("#position")).to_contain_text(f"step {step} /")
            assert step_of(page.evaluate(LOOK), one) == step

        def saved():
            return edits_in(file)

        page.get_by_role("button", name="Episode", exact=True).click()
        go_to(page, 1)
        arrives(0, recorded[1])
        steps = [step_of(look, recorded[1]) for look in page.evaluate(WATCH)]
        assert steps == sorted(steps) and set(steps) >= set(range(1, 40))
        for key, step in (("Home", 0), ("Shift+ArrowRight", 10), ("ArrowLeft", 9)):
            page.keyboard.press(key)
            arrives(step, recorded[1])
        expect(page.locator("#state-legend data").first).to_have_text(
            f"{recorded[1].state[9, 0]:.4g}"
        )
        page.keyboard.press("i")
        box = page.locator("#timeline").bounding_box()
        page.mouse.click(box["x"] + box["width"] * 30.5 / 40, box["y"] + 100)
        arrives(30, recorded[1])
        page.keyboard.press("o")
        until(lambda: saved() == {1: {"keep": [9, 31]}})
        page.locator("#stop-handle").hover()
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] * 25 / 40, box["y"] + 10, steps=5)
        page.mouse.up()
        expect(page.get_by_label("Step to stop before")).to_have_value("25")
        assert stretches(page, "edited", recorded[1]) == [[0, 9], [25, 40]]
        page.screenshot(path=workspace.folder / "episode.png")

        page.keyboard.press("ArrowDown")
        wait_for(page, 2)
        arrives(0, recorded[2])
        page.keyboard.press("d")
        expect(page.get_by_role("button", name="Restore")).to_be_visible()
        page.keyboard.press("j")
        wait_for(page, 3)
        page.keyboard.press("e")
        page.keyboard.type("never mind")
        page.keyboard.press("Escape")
        page.keyboard.press("e")
        page.keyboard.type("drop it: in the box")
        page.keyboard.press("Enter")
        wanted = {
            1: {"keep": [9, 25]},
            2: {"drop": True},
            3: {"instruction": "drop it: in the box"},
        }
        until(lambda: saved() == wanted)

        file.write_text(f"{file.read_text()}# looked at by Ana\n")
        for _ in range(5):
            page.keyboard.press("z")
        expect(page.get_by_role("button", name="Undo")).to_be_disabled()
        settle(page)
        assert saved() == {}
        for _ in range(5):
            page.keyboard.press("Shift+Z")
        until(lambda: saved() == wanted)
        assert "# looked at by Ana" in file.read_text()

        page.get_by_role("button", name="Measure again").click()
        expect(page.locator("#measure")).to_be_hidden()
        page.keyboard.press("Escape")
        expect(page.get_by_role("row").filter(has_text="trimmed")).to_contain_text("16")
        page.screenshot(path=workspace.folder / "table.png")

    workspace.run_stages()
    kept = {name: getattr(recorded[1], name)[9:25] for name in ("state", "action", "marks")}
    workspace.published().assert_holds(
        [recorded[0], replace(recorded[1], **kept), replace(recorded[3], task=3)],
        tasks=[*TASKS, "drop it: in the box"],
    )


def test_flags_cuts_changes_by_hand_and_text_that_looks_like_markup(workspace):
    recorded = [take(number, 40) for number in range(12)]
    recorded[7].state[20, 1] = 500
    write_v2(workspace.source, recorded, [], tasks=[MARKUP] * 3)
    names = ["s0", MARKUP, "s2"]
    edit_json(
        workspace.source / "meta/info.json",
        lambda info: info["features"]["observation.state"].update(names=names),
    )
    (workspace.folder / "cut.py").write_text(
        "def cut(episode):\n  return episode.take(slice(5, 40))"
    )
    (file := workspace.folder / "edits.yaml").touch()
    workspace.configure(edits=file.name, transforms=[{"python": {"function": "cut.py:cut"}}])

    with opened(workspace) as (page, expect):
        first = page.locator("tbody tr").first
        expect(first).to_contain_text(re.compile(f"^7.*jump.*{re.escape(MARKUP)}"))
        page.get_by_role("button", name="Flagged").click()
        expect(page.locator("tbody tr")).to_have_count(1)
        go_to(page, 7)
        assert stretches(page, "cut", recorded[7]) == [[0, 5]]
        assert any(a <= 20 < b <= a + 3 for a, b in stretches(page, "flagged", recorded[7]))
        page.locator("#flags button").filter(has_text="jump").click()
        expect(page.locator("#position")).to_contain_text(re.compile("step (19|20) /"))
        expect(page.locator("#state-legend [aria-pressed=true]")).to_contain_text(MARKUP)
        expect(page.locator("#state-plot .line")).to_have_count(1)

        file.write_text(f"episodes:\n  7: {{keep: [10, 30], instruction: '{MARKUP}!'}}\n")
        expect(page.get_by_label("Instruction")).to_have_value(f"{MARKUP}!")
        assert stretches(page, "cut", recorded[7]) == [[10, 15]]
        file.write_text(f"episodes:\n  '{MARKUP}': {{drop: true}}\n")
        expect(page.get_by_role("alert")).to_contain_text(f"no episode '{MARKUP}'")
        file.write_text("")
        expect(page.get_by_role("alert")).to_be_hidden()
        assert page.locator("img, b").count() == 0 and not page.evaluate("window.hit")


def test_the_keys_walk_through_every_page_of_a_long_table(workspace):
    write_v2(workspace.source, takes(205), [])
    workspace.configure()
    with opened(workspace) as (page, expect):
        expect(page.locator("tbody tr")).to_have_count(100)
        page.get_by_role("button", name="Episode", exact=True).click()
        go_to(page, 99)
        for key, number, rows in (("j", 100, "101.200"), ("k", 99, "1.100")):
            page.keyboard.press(key)
            wait_for(page, number)
            expect(page.locator("#range")).to_have_text(re.compile(f"^{rows} of 205"))
        page.keyboard.press("/")
        page.keyboard.type("204")
        expect(page.locator("tbody a").first).to_have_text("204")


def test_the_keys_skip_no_episode_when_edits_have_shortened_the_filtered_table(workspace):
    write_v2(workspace.source, takes(104), [])
    file = workspace.folder / "edits.yaml"
    file.write_text("episodes:\n" + "".join(f"  {at}: {{drop: true}}\n" for at in range(103)))
    workspace.configure(edits=file.name)
    with opened(workspace) as (page, _):
        page.get_by_role("button", name="Left out").click()
        settle(page)
        go_to(page, 98)
        press(page, "d j d j d j d j d")
        settle(page)
        assert list(edits_in(file)) == list(range(98))


def test_another_page_in_the_same_browser_can_neither_write_nor_read(workspace):
    write_v2(workspace.source, takes(2))
    workspace.configure()
    (site := workspace.folder / "site").mkdir()
    with (
        LoopbackServer(partial(SimpleHTTPRequestHandler, directory=site)) as other,
        reviewing(workspace.folder) as server,
        browsing(other.endpoint) as page,
    ):
        page.route(f"{server.url}**", lambda route: route.continue_())
        page.goto(other.endpoint)
        outcomes = page.evaluate(
            """([url, change]) => Promise.allSettled([
              fetch(`${url}api/dataset`),
              fetch(`${url}api/edits`, {
                method: "POST", mode: "no-cors", body: JSON.stringify(change),
              }),
            ]).then((all) => all.map((one) => one.status))""",
            [server.url, server.change(0, drop=True)],
        )
        assert outcomes == ["rejected"] * 2 and server.numbers("show=edited") == []
        with page.expect_console_message(lambda said: "frame-ancestors" in said.text):
            page.set_content(f'<iframe src="{server.url}"></iframe>')
        other.shutdown()
