"""The review page beside edits by hand, other tabs, and a server that goes away."""

import re
import shutil
from dataclasses import replace

import pytest

from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.reviewing import edits_in, press, reviewing, settle, slow_page
from robodata_pipeline_tests.support.takes import take

pytestmark = pytest.mark.needs("Chromium and a server")


@pytest.fixture
def file(workspace):
    write_v2(workspace.source, [take(number, 20) for number in range(4)])
    workspace.configure(edits="edits.yaml")
    return workspace.folder / "edits.yaml"


def stop(server):
    server.process.kill()
    server.process.wait()


def asks_before_leaving(page):
    return page.evaluate("!dispatchEvent(new Event('beforeunload', {cancelable: true}))")


def test_a_field_with_the_cursor_overwrites_nobody(workspace, file):
    with reviewing(workspace.folder) as server, slow_page(server) as (page, expect):
        alert, instruction = page.get_by_role("alert"), page.get_by_label("Instruction")
        press(page, "j e m i n e")
        expect(instruction).to_be_focused()
        expect(page.get_by_role("status")).to_contain_text("Unsaved text")
        assert asks_before_leaving(page)
        page.screenshot(path=workspace.folder / "typing.png")
        file.write_text("episodes:\n  0: {instruction: by hand}\n")
        expect(page.locator("#status")).to_contain_text("reworded")
        expect(instruction).to_have_value("mine")
        press(page, "Enter d")
        expect(instruction).to_have_value("by hand")

        press(page, "e Tab 5")
        other = page.context.new_page()
        other.goto(f"{server.url}#0")
        other.get_by_label("Step to stop before").fill("15")
        press(other, "Enter")
        expect(page.get_by_label("Step to stop before")).to_have_value("15")
        press(page, "Enter e Tab x Enter")
        settle(page)
        assert edits_in(file) == {0: {"instruction": "by hand", "drop": True, "keep": [0, 15]}}
        # Each refusal stays, with what was typed, although a later edit was saved.
        expect(alert.locator("p")).to_have_text(
            [
                re.compile('instruction: "mine".*meanwhile', re.DOTALL),
                re.compile("step x.*whole number", re.DOTALL),
                re.compile(r"keep: \[5,null\].*meanwhile", re.DOTALL),
            ]
        )
        page.screenshot(path=workspace.folder / "refused.png")
        assert asks_before_leaving(page)
        for _ in range(3):
            page.get_by_role("button", name="Dismiss").first.click()
        expect(alert).to_be_hidden()
        assert not asks_before_leaving(page)


def test_edits_are_unsaved_until_a_restarted_server_has_them(workspace, file):
    with reviewing(workspace.folder) as first, slow_page(first) as (page, expect):
        status, alert, port = page.get_by_role("status"), page.get_by_role("alert"), first.port
        asked = []
        page.on("request", asked.append)
        press(page, "j d")
        expect(status).to_contain_text("Saved in edits.yaml")
        assert not any(first.secret in str(request.header_value("referer")) for request in asked)
        assert asked and page.context.cookies() == []

        stop(first)
        press(page, "d e a Enter j d")
        expect(alert).to_contain_text("does not answer")
        expect(status).to_have_text("2 unsaved edits")
        expect(page.locator("tbody tr").first).to_contain_text("unsaved")
        page.screenshot(path=workspace.folder / "down.png")
        with page.expect_event("dialog") as dialog:
            page.close(run_before_unload=True)
        dialog.value.dismiss()

        with reviewing(workspace.folder, "arm", "--port", port) as second:
            expect(alert).to_contain_text("has a new address")
            assert edits_in(file) == {0: {"drop": True}}
            page.screenshot(path=workspace.folder / "restarted.png")
            page.context.new_page().goto(second.url)
            settle(page)
            assert edits_in(file) == {0: {"instruction": "a"}, 1: {"drop": True}}
            expect(status).to_contain_text("Saved in")
            expect(alert).to_be_hidden()
            expect(page).to_have_url(f"{second.url}#1")
            stop(second)

        # The new address in the same tab does as well.
        press(page, "End ArrowLeft o")
        expect(status).to_have_text("1 unsaved edit")
        page.screenshot(path=workspace.folder / "unsaved.png")
        with reviewing(workspace.folder, "arm", "--port", port) as third:
            page.on("dialog", lambda dialog: dialog.accept())
            page.goto(third.url)
            settle(page)
            assert edits_in(file)[1] == {"drop": True, "keep": [0, 19]}


def test_waiting_edits_and_keys_do_not_land_on_recordings_that_took_their_numbers(workspace, file):
    with reviewing(workspace.folder) as first, slow_page(first) as (page, expect):
        press(page, "j")
        settle(page)
        stop(first)
        press(page, "d j d j e x Enter")
        shutil.rmtree(workspace.source)
        write_v2(workspace.source, [replace(take(n + 1, 20), number=n) for n in range(3)])
        with reviewing(workspace.folder, "arm", "--port", first.port) as second:
            page.context.new_page().goto(second.url)
            expect(page.get_by_role("alert")).to_contain_text("no longer the recording")
            expect(page.get_by_role("alert")).to_contain_text("The source has changed")
            expect(page.locator("tbody tr")).to_have_count(3)
            settle(page)
            assert edits_in(file) == {}


def test_the_page_shows_what_a_build_would_do(workspace, file):
    file.write_text("episodes:\n  0: {drop: true}\n")
    with reviewing(workspace.folder) as server, slow_page(server) as (page, expect):
        alert, rows = page.get_by_role("alert"), page.locator("tbody tr")
        rows.filter(has_text="dropped").click()
        press(page, "d j k k d")
        settle(page)
        expect(rows.filter(has_text="dropped").locator("a")).to_have_text(["2"])

        file.write_text("episodes:\n  2: {drop: true}\n  3: {dorp: true}\n")
        expect(alert).to_contain_text(re.compile("A build would stop: .*line 3.*dorp"))
        expect(rows.filter(has_text="dropped").locator("a")).to_have_text(["2"])
        page.screenshot(path=workspace.folder / "typo.png")

        file.write_text("episodes:\n  3: {keep: [5, 99]}\n")
        expect(alert).to_contain_text(re.compile("A build would stop: .*line 2.*past the end"))
        rows.filter(has_text="stops the build").click()
        expect(page.locator("#reason")).to_contain_text("past the end")
        page.locator("#charts[aria-busy=false]").wait_for()
        page.screenshot(path=workspace.folder / "past.png")
        page.locator("#keep-all").click()
        expect(alert).to_be_hidden()
        expect(page.locator("#reason")).to_be_hidden()
