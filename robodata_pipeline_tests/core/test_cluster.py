"""A real Dask scheduler and workers, on loopback."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

import robodata_pipeline
from robodata_pipeline.core.cluster import ClusterWorkers
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import take
from robodata_pipeline_tests.support.workspace import ROBODATA, free_port, running, until

pytestmark = pytest.mark.needs("Dask")

SETTINGS = {
    "max_samples": 100,
    "image": {"size": 160},
    "exports": ["tfrecord"],
    "stats_formats": ["genie"],
}
PIPED = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}


class Cluster(ExitStack):
    def __init__(self):
        super().__init__()
        self.port = free_port()
        self.address = f"tcp://127.0.0.1:{self.port}"

    def start_scheduler(self):
        return self._start([], "scheduler", "--port", self.port)

    def start_worker(self, wrapper=(), threads=1, **options):
        worker = self._start(
            wrapper, "worker", self.address, "--nthreads", threads, "--no-nanny", **options
        )
        until(lambda: "Registered to" in worker.stdout.readline(), pause=0)
        return worker

    def _start(self, wrapper, *arguments, **options):
        command = [*wrapper, sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1"]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        return self.enter_context(running(command, **PIPED, **options))


@pytest.fixture
def cluster(workspace):
    write_v2(workspace.source, [take(number, 60) for number in range(24)])
    with Cluster() as cluster:
        workspace.config["cluster"] = cluster.address
        workspace.configure(**SETTINGS)
        yield cluster


def outputs(workspace):
    exports = {
        path.name: path.read_bytes() for path in workspace.folder.glob("out/arm/exports/*/*")
    }
    return workspace.published().files() | exports


def forget_all(workspace):
    for folder in ("out", ".robodata/cache"):
        shutil.rmtree(workspace.folder / folder)


def decoding(workspace):
    return len([*workspace.folder.glob(".robodata/cache/entries/*/*")]) > 30


@pytest.mark.parametrize("shards", [True, "video"])
def test_the_same_bytes_as_here_even_if_a_worker_is_killed(workspace, cluster, monkeypatch, shards):
    workspace.configure(**SETTINGS, shards=shards)
    cluster.start_scheduler()
    workers = [cluster.start_worker() for _ in range(2)]
    with monkeypatch.context() as patch:
        patch.delattr("robodata_pipeline.ingest.jobs.Codecs")  # nothing is decoded in this process
        workspace.robodata("build")
    assert "equal to the source" in workspace.robodata("verify", "arm", "--source")
    undisturbed = outputs(workspace)

    forget_all(workspace)
    with running([*ROBODATA, "build"], **PIPED) as build:
        until(lambda: decoding(workspace), pause=0.005)
        workers[0].kill()
        assert "arm: built" in build.communicate(timeout=120)[0]
    assert outputs(workspace) == undisturbed

    forget_all(workspace)
    del workspace.config["cluster"]
    workspace.save()
    workspace.robodata("build")
    assert outputs(workspace) == undisturbed


def test_workers_that_join_later_get_work_and_may_leave(workspace, cluster):
    cluster.start_scheduler()
    cluster.start_worker()
    started = workspace.folder / "started"
    started.mkdir()
    script = f"touch {started}/$$; while [ ! -e {started}.go ]; do sleep 0.1; done"
    with ClusterWorkers(cluster.address, None, []) as workers, ThreadPoolExecutor() as beside:
        results = beside.submit(
            workers.map, subprocess.call, [["sh", "-c", script] for _ in range(60)]
        )
        try:
            until(lambda: [*started.iterdir()])
            late = cluster.start_worker(threads=7)
            until(lambda: len([*started.iterdir()]) == 8, 30)
            late.kill()
            until(lambda: workers.count == 1, 30)
        finally:
            started.with_suffix(".go").touch()
        assert results.result(60) == [0] * 60


def test_a_scheduler_that_is_absent_idle_or_lost(workspace, cluster):
    started = time.monotonic()
    assert "cannot reach a Dask scheduler" in workspace.refusal()
    assert time.monotonic() - started < 30
    scheduler = cluster.start_scheduler()
    assert "has no workers" in workspace.refusal(**SETTINGS)
    cluster.start_worker()
    with running([*ROBODATA, "build"], **PIPED) as build:
        until(lambda: decoding(workspace), pause=0.005)
        scheduler.kill()
        printed = build.communicate(timeout=120)[0]
    assert "lost the Dask scheduler" in printed and "Traceback" not in printed


def test_a_worker_with_other_code(workspace, cluster):
    other = workspace.folder / "other"
    shutil.copytree(Path(robodata_pipeline.__file__).parent, other / "robodata_pipeline")
    with open(other / "robodata_pipeline/core/limits.py", "a") as file:
        file.write("CHUNK = 3\n")
    cluster.start_scheduler()
    cluster.start_worker(env=os.environ | {"PYTHONPATH": str(other)})
    assert "has another version of robodata-pipeline" in workspace.refusal()


@pytest.mark.parametrize("hidden", ["source", "out"])
def test_a_worker_that_does_not_share_a_folder(workspace, cluster, hidden):
    (workspace.folder / "out").mkdir()
    hiding = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        f'mount -t tmpfs none {hidden} && exec "$@"',
        "-",
    ]
    cluster.start_scheduler()
    cluster.start_worker(hiding)
    assert f"cannot see {workspace.folder / hidden}" in workspace.refusal()
