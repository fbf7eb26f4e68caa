"""The review pages that `robodata dev` serves, and the links that lead to them."""

import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from robodata_pipeline.review.links import review_link
from robodata_pipeline_tests.review.test_opening import wait_until
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.reviewing import Server, browsing
from robodata_pipeline_tests.support.takes import takes
from robodata_pipeline_tests.support.workspace import free_port, living, running

# As `robodata dev` does, with a sleep in Dagster's place.
DEV = """
import pathlib, sys, time
from robodata_pipeline.cli.dev import start_review_pages
start_review_pages(pathlib.Path("datasets.yaml").absolute(), int(sys.argv[1]))
time.sleep(600)
"""


@contextmanager
def serving(folder, dagster_port=None):
    command = [sys.executable, "-c", DEV, dagster_port or free_port()]
    with running(command, cwd=folder, stdout=subprocess.PIPE, text=True) as dev:
        yield Server(dev, dev.stdout.readline())
        dev.kill()
        dev.wait()
        wait_until(lambda: not living(dev.pid))


@pytest.mark.needs("a server")
def test_datasets_open_at_their_first_visit_and_only_with_the_secret(workspace):
    write_v2(workspace.source, takes(2), [])
    workspace.config["datasets"]["broken"] = {"path": "nowhere"}
    workspace.configure()
    with serving(workspace.folder) as server:
        assert b"arm" in server.ask("/")[1] and len(living(server.process.pid)) == 2
        status, text = server.ask("/broken/")
        assert status == 409 and b"nowhere" in text and server.ask("/other/")[0] == 409
        assert server.ask("/arm/api/episodes/1")[0] == 200

        for path in ("/", "/arm/", "/to.dagster", "/arm/api/dataset", "/open/../arm/api/dataset"):
            assert server.ask(path, secret="")[0] == 403
        assert server.ask("/arm/api/dataset", **{"Sec-Fetch-Site": "same-site"})[0] == 403
        for path in ("/open?dataset=arm", "/open.js"):
            status, text = server.ask(path, secret="")
            assert status == 200 and server.secret.encode() not in text and b"broken" not in text


@pytest.mark.needs("Chromium and a server")
def test_a_link_leads_to_its_episode_after_a_restart_and_after_new_recordings(workspace):
    from playwright.sync_api import expect

    write_v2(workspace.source, takes(2), [])
    workspace.configure()
    first, second = (review_link(workspace.folder / "datasets.yaml", "arm", n) for n in (1, 2))
    with browsing(first) as page:
        for _ in range(2):
            with serving(workspace.folder) as server:
                page.goto(first)
                expect(page.locator("#locked")).to_be_visible(timeout=60_000)
                page.context.new_page().goto(server.url)
                expect(page.locator("#title")).to_contain_text("1", timeout=60_000)
                assert page.url.startswith(f"{server.url}arm/") and page.url.endswith("#1")
        with serving(workspace.folder) as server:
            page.goto(f"{server.url}arm/")
            page.goto(server.url)
            write_v2(workspace.source, takes(3), [])
            page.goto(second)
            expect(page.locator("#title")).to_contain_text("2", timeout=60_000)


@pytest.mark.needs("Chromium and a server")
def test_the_printed_address_leads_to_dagster_whose_links_then_take_one_click(workspace):
    from playwright.sync_api import expect

    write_v2(workspace.source, takes(2), [])
    workspace.configure()
    link, heard = review_link(workspace.folder / "datasets.yaml", "arm", 1), []

    class Dagster(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(f"{self.path} {self.headers}")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f'<!doctype html><a href="{link}">Watch</a>'.encode())

    port = free_port()
    with serving(workspace.folder, port) as server, browsing(link) as page:
        (address,) = (word for word in server.printed.split() if word.startswith("http"))
        with page.expect_request("**/to.dagster"):  # which waits, since Dagster is not there yet
            page.goto(address, wait_until="commit")
        with ThreadingHTTPServer(("127.0.0.1", port), Dagster) as dagster:
            threading.Thread(target=dagster.serve_forever, daemon=True).start()
            page.get_by_text("Watch").click()
            dagster.shutdown()
        expect(page.locator("#title")).to_contain_text("1", timeout=60_000)
        assert heard and server.secret not in "".join(heard)
