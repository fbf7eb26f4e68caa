"""A folder in which a test acts as a user."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest
import yaml
from click.testing import CliRunner

from robodata_pipeline import build
from robodata_pipeline.cli.main import main
from robodata_pipeline.config.project import load_project
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.pipeline.build import open_build
from robodata_pipeline.pipeline.mixtures import publish_mixture
from robodata_pipeline_tests.support.published import Published

ROBODATA = [sys.executable, "-m", "robodata_pipeline"]


class Workspace:
    def __init__(self, folder):
        self.folder = folder
        self.source = folder / "source"
        self.config_file = folder / "datasets.yaml"
        self.config = {"workers": 1, "datasets": {}}

    def configure(self, name="arm", /, path=None, **settings):
        self.config["datasets"][name] = {"path": str(path or self.source), **settings}
        self.save()

    def save(self):
        self.config_file.write_text(yaml.safe_dump(self.config, sort_keys=False))

    def run_stages(self, name="arm"):
        """Builds without the exports, and returns what each stage did, which `build` does not."""
        with open_build(load_project(self.config_file), name, Progress()) as stages:
            return stages.publish()

    def export(self, kind, name="arm"):
        with open_build(load_project(self.config_file), name, Progress()) as stages:
            return stages.export(kind)

    def build(self, name="arm", /, **settings):
        self.configure(name, **settings)
        build(self.config_file, name)
        return self.published(name)

    def refusal(self, name="arm", /, **settings):
        with pytest.raises(RobodataError) as refused:
            self.build(name, **settings)
        assert name in str(refused.value)
        return str(refused.value)

    def published(self, name="arm"):
        return Published(self.folder / "out" / name)

    def robodata(self, *arguments, status=0, typed=None):
        """Runs a command in this process, and returns all that it printed."""
        result = CliRunner().invoke(main, list(map(str, arguments)), typed, catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert "Traceback" not in result.output
        return result.output

    def status(self, name="arm", status=0):
        result = CliRunner().invoke(main, ["status", "--json", name], catch_exceptions=False)
        assert result.exit_code == status, result.output
        found = json.loads(result.stdout)
        return (found["datasets"] | found["mixtures"])[name]

    def mix(self, name="mix", /, **weights):
        self.config.setdefault("mixtures", {})[name] = weights
        self.save()
        return publish_mixture(load_project(self.config_file), name, Progress())

    def stats(self, *options, path=None):
        """The file that `robodata stats` writes. What it printed is left in `printed`."""
        out = self.folder / "stats.json"
        self.printed = self.robodata(
            "stats", path or self.source, "--out", out, "--workers", 1, *options
        )
        return json.loads(out.read_bytes())

    def start(self, *arguments, **options):
        """Runs a command in a process of its own."""
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(
            [*ROBODATA, *map(str, arguments)], cwd=self.folder, **output | options
        )


def until(condition, seconds=60, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def living(session):
    """The processes of a session that `start_new_session` began."""
    listing = subprocess.run(
        ["ps", "-A", "-o", "pid=,stat="], capture_output=True, text=True
    ).stdout
    found = []
    for pid, state in map(str.split, listing.splitlines()):
        with suppress(OSError):
            if state[0] != "Z" and os.getsid(int(pid)) == session:
                found.append(int(pid))
    return found


@contextmanager
def running(command, **options):
    """A process that is ended afterwards, with all that it started."""
    process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
    try:
        yield process
    finally:
        while pids := living(process.pid):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        process.wait()


def truncate(path, by=8):
    path.write_bytes(path.read_bytes()[:-by])


def flip_byte(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 0xFF
    path.write_bytes(content)


def tree(folder):
    return {path: path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}
