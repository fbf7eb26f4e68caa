"""A running `robodata review`, asked over HTTP or looked at in Chromium."""

import http.client
import json
import re
import shutil
import subprocess
from contextlib import closing, contextmanager
from itertools import pairwise

import numpy as np

from robodata_pipeline_tests.support.workspace import ROBODATA, running

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


class Server:
    def __init__(self, process, port, printed):
        self.process, self.port, self.printed = process, port, printed
        self.url = f"http://127.0.0.1:{port}"

    def ask(self, path, values=None, **headers):
        """The status and the body. With `values` it posts them."""
        body = None if values is None else json.dumps(values)
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()

    def get(self, path):
        status, body = self.ask(f"/api/{path}")
        assert status == 200, body
        return json.loads(body)

    def numbers(self, query=""):
        return [row["episode"] for row in self.get(f"episodes?{query}")["rows"]]

    def post(self, path, values, status=200):
        found, body = self.ask(f"/api/{path}", values, Origin=self.url)
        assert found == status, body
        return json.loads(body) if status == 200 else body.decode()

    def change(self, before=None, **after):
        return {"dataset": self.get("dataset")["id"], "before": before or {}, "after": after}

    def edit(self, number, before=None, status=200, **after):
        return self.post(f"episodes/{number}/edit", self.change(before, **after), status)

    def frames(self, number, step):
        """Each camera's image file."""
        cameras = len(self.get(f"episodes/{number}")["recording"]["cameras"])
        _, body = self.ask(f"/api/episodes/{number}/frames?start={step}&stop={step + 1}")
        ends = np.cumsum([4 * cameras, *np.frombuffer(body, "<u4", cameras)]).astype(int)
        return [body[start:end] for start, end in pairwise(ends)]


@contextmanager
def reviewing(folder, name="arm", *options, **popen):
    command = [*ROBODATA, "review", name, *options]
    with running(command, cwd=folder, stdout=subprocess.PIPE, text=True, **popen) as process:
        printed = ""
        while not (found := re.search(r"http://127\.0\.0\.1:(\d+)", printed)):
            line = process.stdout.readline()
            assert line, f"it ended after printing {printed!r}"
            printed += line
        yield Server(process, int(found[1]), printed)


@contextmanager
def browsing(url):
    """A page that can reach `url` and local files, and nothing else."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(base_url=url, viewport={"width": 1600, "height": 900})
        page.route(re.compile(rf"^(?!{re.escape(url)}|file:)"), lambda route: route.abort())
        page.set_default_timeout(60_000)
        yield page
