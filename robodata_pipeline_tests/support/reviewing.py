"""A running `robodata review`, asked over HTTP or looked at in Chromium."""

import http.client
import json
import re
import shutil
import subprocess
import time
from contextlib import closing, contextmanager
from itertools import pairwise
from urllib.parse import urljoin

import numpy as np
import yaml

from robodata_pipeline_tests.support.workspace import ROBODATA, running

ADDRESS = re.compile(r"(http://127\.0\.0\.1:(\d+))/(\w+)/")
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


# Holds back each answer. With `shuffled`, each request and each answer waits for a random time.
SLOW = """([milliseconds, shuffled]) => {
  let seed = 1;
  const draw = () => (seed = (seed * 16807) % 2147483647) / 2147483647;
  const wait = (share) => new Promise((resolve) => setTimeout(resolve, share * milliseconds));
  const ask = window.fetch;
  window.fetch = async (...given) => {
    await wait(shuffled ? draw() ** 2 : 0);
    const answer = await ask(...given);
    await wait(shuffled ? draw() ** 2 : 1);
    return answer;
  };
}"""


class Server:
    def __init__(self, process, printed):
        self.process, self.printed = process, printed
        self.url, self.origin, port, self.secret = ADDRESS.search(printed).group(0, 1, 2, 3)
        self.port = int(port)

    def ask(self, path, values=None, secret=None, **headers):
        """The status and the body. With `values` it posts them."""
        path = f"/{self.secret if secret is None else secret}{path}".replace("//", "/")
        body = None if values is None else json.dumps(values)
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()

    def get(self, path):
        status, body = self.ask(f"/api/{path}")
        assert status == 200, body
        return json.loads(body)

    def measured(self):
        """Waits until measuring has ended, and gives the dataset's description."""
        began = time.monotonic()
        while self.get("progress"):
            waited = time.monotonic() - began
            assert waited < 240
            time.sleep(0.1 + waited / 10)  # asking takes processor time from the measuring
        return self.get("dataset")

    def numbers(self, query=""):
        return [row["episode"] for row in self.get(f"episodes?{query}")["rows"]]

    def post(self, path, values, status=200):
        found, body = self.ask(f"/api/{path}", values, Origin=self.origin)
        assert found == status, body
        return json.loads(body) if status == 200 else body.decode()

    def change(self, number, before=None, **after):
        identity = self.get(f"episodes/{number}")["identity"]
        change = {"episode": number, "identity": identity, "before": before or {}, "after": after}
        return {"changes": [change]}

    def edit(self, number, before=None, status=200, **after):
        return self.post("edits", self.change(number, before, **after), status)

    def frames(self, number, step):
        """Each camera's image file."""
        cameras = len(self.get(f"episodes/{number}")["recording"]["cameras"])
        _, body = self.ask(f"/api/episodes/{number}/frames?start={step}&stop={step + 1}")
        ends = np.cumsum([4 * cameras, *np.frombuffer(body, "<u4", cameras)]).astype(int)
        return [body[start:end] for start, end in pairwise(ends)]


@contextmanager
def reviewing(folder, name="arm", *options, waits=True, **popen):
    """A review server, by default once it has measured its dataset."""
    command = [*ROBODATA, "review", name, *options]
    with running(command, cwd=folder, stdout=subprocess.PIPE, text=True, **popen) as process:
        printed = ""
        while not ADDRESS.search(printed):
            line = process.stdout.readline()
            assert line, f"it ended after printing {printed!r}"
            printed += line
        server = Server(process, printed)
        if waits:
            assert not server.measured()["measuring_problem"]
        yield server


@contextmanager
def browsing(url):
    """A page that can reach the server at `url` and local files, and nothing else."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        context = browser.new_context(base_url=url, viewport={"width": 1600, "height": 900})
        elsewhere = re.compile(rf"^(?!{re.escape(urljoin(url, '/'))}|file:)")
        context.route(elsewhere, lambda route: route.abort())
        context.set_default_timeout(60_000)
        yield context.new_page()


@contextmanager
def slow_page(server, milliseconds=400, shuffled=False):
    """The review page, whose every answer comes late, and Playwright's `expect`."""
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    with browsing(server.url) as page:
        complaints = []
        page.on("pageerror", complaints.append)
        page.on("console", lambda said: "Content Security" in said.text and complaints.append(said))
        page.on(
            "request", lambda asked: asked.url.startswith(server.origin) or complaints.append(asked)
        )
        page.context.add_init_script(f"({SLOW})({json.dumps([milliseconds, shuffled])})")
        page.goto(server.url)
        page.locator("tbody tr").first.wait_for()
        yield page, expect
        assert not complaints


def press(page, keys):
    """Presses the keys, which spaces separate, without waiting for the page."""
    for key in keys.split():
        page.keyboard.press(key)


def settle(page):
    """Waits until every key has acted and the server has answered every edit."""
    page.evaluate(
        """async () => {
          const modules = ["intents", "server"].map((name) => import(`./static/${name}.js`));
          const [{ intend }, { inTurn }] = await Promise.all(modules);
          await new Promise((resolve) => intend(() => resolve(inTurn(() => {}))));
        }"""
    )


def edits_in(file):
    """What an edits file decides about each episode, as PyYAML reads it."""
    episodes = (yaml.safe_load(file.read_text())["episodes"] if file.exists() else None) or {}
    return {
        episode: {name: edit[name] for name in ("drop", "keep", "instruction") if name in edit}
        for episode, edit in episodes.items()
    }
