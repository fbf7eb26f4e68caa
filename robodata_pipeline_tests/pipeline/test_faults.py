"""Whatever happens to a build, what is published stays whole, and the next build finishes it."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import cache

import dagster as dg
import pytest

from robodata_pipeline.ingest import jobs
from robodata_pipeline_tests.support.lerobot import video_path, write_v2
from robodata_pipeline_tests.support.takes import take
from robodata_pipeline_tests.support.workspace import (
    ROBODATA,
    Workspace,
    flip_byte,
    living,
    running,
    until,
)

TAKES = [take(number, 60) for number in range(24)]
SETTINGS = {"max_samples": 100, "image": {"size": 160}, "exports": ["tfrecord"]}
# The stages alone, so that no moment is spent on Dagster's start.
STAGES = [sys.executable, "-c", """
from pathlib import Path
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.config.project import load_project
from robodata_pipeline.pipeline.build import open_build
with open_build(load_project(Path("datasets.yaml").absolute()), "arm", Progress()) as build:
    print(flush=True)
    build.publish()
    build.export("tfrecord")
"""]  # fmt: skip
QUIET = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}


@pytest.fixture
def shards():
    """The format, unless a test has a parameter of this name."""
    return True


@pytest.fixture(scope="module")
def undisturbed_builds(tmp_path_factory):
    return cache(lambda shards: build_undisturbed(tmp_path_factory.mktemp("undisturbed"), shards))


@pytest.fixture
def undisturbed(undisturbed_builds, shards):
    return undisturbed_builds(shards)


def build_undisturbed(folder, shards):
    workspace = Workspace(folder)
    write_v2(workspace.source, TAKES)
    workspace.config["workers"] = 2
    workspace.configure(**SETTINGS, shards=shards)
    with running(STAGES, cwd=workspace.folder, **QUIET) as process:
        process.stdout.readline()
        started = time.monotonic()
        assert process.wait() == 0
        workspace.seconds = time.monotonic() - started
    return workspace


@pytest.fixture
def workspace(workspace, undisturbed, shards):
    """An older version is published, and there is much to do."""
    shutil.copytree(undisturbed.source, workspace.source)
    if shards == "video":  # with videos that the next version copies
        workspace.build(episodes={"include": [0, 2]}, shards=shards, image=SETTINGS["image"])
    else:
        workspace.build(episodes={"include": [0]}, cameras=[])
    workspace.config["workers"] = 2
    workspace.configure(**SETTINGS, shards=shards)
    return workspace


def entries(workspace):
    return {
        path: path.stat().st_ino for path in workspace.folder.glob(".robodata/cache/entries/*/*")
    }


def exported(workspace):
    return {
        path.name: path.read_bytes()
        for path in workspace.folder.glob("out/arm/exports/tfrecord/*.tfrecord")
    }


def assert_recovers(workspace, undisturbed):
    workspace.robodata("verify", "arm")
    finished = entries(workspace)
    workspace.config["workers"] = 1
    workspace.save()
    workspace.run_stages()
    workspace.export("tfrecord")
    assert finished.items() <= entries(workspace).items()
    assert workspace.published().files() == undisturbed.published().files()
    assert exported(workspace) == exported(undisturbed)


def decoding(workspace):
    return len(entries(workspace)) > len(TAKES) + 2


@pytest.mark.parametrize(
    ("shards", "seed"),
    [(True, seed) for seed in range(20)] + [("video", seed) for seed in range(1, 20, 3)],
)
def test_sigkill(workspace, undisturbed, seed):
    pause = (seed + random.Random(seed).random()) / 20 * undisturbed.seconds
    shutil.copytree("out", "before")
    while True:
        with running(STAGES, **QUIET) as process:
            process.stdout.readline()
            time.sleep(pause)
            process.kill()
            until(lambda: not living(process.pid), 10)
        if len(exported(workspace)) < len(TAKES):  # it had work left
            break
        pause *= 0.7
        for folder in ("out", ".robodata"):
            shutil.rmtree(folder)
        shutil.copytree("before", "out")
    assert process.returncode == -signal.SIGKILL
    assert_recovers(workspace, undisturbed)


# Kills itself at the call with this number, of those that change a folder.
KILLED_AT = """
import itertools, os, signal, sys
calls = itertools.count()
def watch(event, arguments):
    if event in ("os.link", "os.rename") and "/out/" in str(arguments[1]):
        if next(calls) == int(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(watch)
"""


def kill_at(call, folder):
    """Puts the output back as it was before, and has a build kill itself at this call."""
    shutil.rmtree(folder / "out")
    shutil.copytree(folder / "before", folder / "out")
    command = [sys.executable, "-c", KILLED_AT + STAGES[2], call]
    with running(command, cwd=folder, **QUIET) as process:
        assert process.wait() == -signal.SIGKILL


def test_sigkill_while_shards_are_linked(tmp_path, undisturbed):
    workspace, settings = Workspace(tmp_path), {"shuffle": "groups", "max_samples": 40}
    settings |= {"path": undisturbed.source, "cameras": [], "normalization": {"method": "none"}}
    old = workspace.build(**settings, episodes={"include": list(range(9))})
    before, out = old.files(), tmp_path / "out"
    shutil.copytree(out, tmp_path / "before")
    whole = workspace.build(**settings, episodes={"include": list(range(10))}).files()
    linked = []
    for call in (0, 5, 14, 25, 28, 33):
        kill_at(call, tmp_path)
        assert workspace.published().files() == before
        linked.append(sum(path.stat().st_nlink > 1 for path in old.version_folder.iterdir()))
        assert workspace.run_stages().packed.kept == 12
        assert workspace.published().files() == whole and old.files() == before
    assert linked[0] == 0 < linked[1] < linked[-1] == 12


def test_sigkill_at_the_renames_that_publish_video_shards(tmp_path, undisturbed):
    workspace = Workspace(tmp_path)
    settings = {"path": undisturbed.source, "shards": "video", "max_samples": 120}
    old = workspace.build(**settings, episodes={"include": [0, 1, 2]})
    before, out = old.files(), tmp_path / "out"
    shutil.copytree(out, tmp_path / "before")
    whole = workspace.build(**settings, episodes={"include": [0, 1, 2, 3]}).files()
    for call in range(0, 10, 2):
        kill_at(call, tmp_path)
        assert workspace.published().files() == before
        workspace.run_stages()
        assert workspace.published().files() == whole and old.files() == before


@pytest.mark.parametrize("shards", [True, "video"])
def test_a_killed_worker(workspace, undisturbed):
    with running([*ROBODATA, "build"], **QUIET) as process:
        until(lambda: decoding(workspace), pause=0.005)
        os.kill(max(set(living(process.pid)) - {process.pid}), signal.SIGKILL)
        assert "a worker process died" in process.communicate()[0] and process.returncode == 1
        until(lambda: not living(process.pid), 10)
    assert_recovers(workspace, undisturbed)


def test_ctrl_c(workspace, undisturbed):
    with running([*ROBODATA, "build"], **QUIET) as process:
        until(lambda: decoding(workspace), pause=0.005)
        os.killpg(process.pid, signal.SIGINT)
        printed = process.communicate()[0]
        assert "interrupted" in printed and "Traceback" not in printed and process.returncode == 130
        until(lambda: not living(process.pid), 10)
    assert_recovers(workspace, undisturbed)


def test_a_crashed_run_does_not_block_its_partition(workspace):
    with running([*ROBODATA, "build"], **QUIET) as process:
        until(lambda: decoding(workspace), pause=0.005)
    with dg.DagsterInstance.from_config(str(workspace.folder / ".robodata/dagster")) as instance:
        assert [run.status.value for run in instance.get_runs()] == ["STARTED"]
        workspace.robodata("build")
        assert [run.status.value for run in instance.get_runs()] == ["SUCCESS", "FAILURE"]
    assert process.returncode == -signal.SIGKILL


def test_two_builds_at_once(workspace, undisturbed):
    with (
        running([*ROBODATA, "build"], **QUIET) as one,
        running([*ROBODATA, "build"], **QUIET) as other,
    ):
        printed = one.communicate()[0] + other.communicate()[0]
    assert (one.returncode, other.returncode) == (0, 0), printed
    assert printed.count("decoded 24") == printed.count("up to date") == 1
    assert_recovers(workspace, undisturbed)


BUILD_ON_CUE = """
from pathlib import Path
from robodata_pipeline.cli.build import build_datasets
print(flush=True)
input()
build_datasets(Path("datasets.yaml").absolute(), [])
"""


def test_first_builds_that_create_the_run_history_together(workspace, undisturbed):
    command = [sys.executable, "-c", BUILD_ON_CUE]
    with ExitStack() as stack:
        builds = [
            stack.enter_context(running(command, stdin=subprocess.PIPE, **QUIET)) for _ in range(4)
        ]
        for build in builds:
            build.stdout.readline()
        for build in builds:
            print(file=build.stdin, flush=True)
        printed = "".join(build.communicate()[0] for build in builds)
    assert [build.returncode for build in builds] == [0] * 4, printed
    assert_recovers(workspace, undisturbed)


def test_a_file_that_changes_in_mid_build(workspace, undisturbed, monkeypatch):
    file, cache_streams = video_path(workspace.source, 20), jobs.cache_streams
    original = file.read_bytes()

    def overwriting(job):
        file.write_bytes(video_path(workspace.source, 21).read_bytes())
        return cache_streams(job)

    workspace.config["workers"] = 1
    with monkeypatch.context() as patch:
        patch.setattr("robodata_pipeline.ingest.extract.cache_streams", overwriting)
        assert "episode_000020.mp4 changed while" in workspace.refusal(**SETTINGS)
    file.write_bytes(original)
    assert_recovers(workspace, undisturbed)


def test_a_damaged_cache_entry(workspace, undisturbed):
    workspace.build(**SETTINGS | {"chunk": 3})
    flip_byte(max(entries(workspace), key=lambda path: path.stat().st_size), 5000)
    workspace.configure(**SETTINGS)
    assert workspace.run_stages().catalog.decoded == 1
    assert_recovers(workspace, undisturbed)


@pytest.mark.needs("the right to mount a small disk")
@pytest.mark.parametrize(
    ("shards", "cache_too", "room", "expected"),
    [
        (True, True, 100, "the disk is full"),
        (True, True, 6000, "will take about"),
        (True, False, 2000, "will take about"),
        ("video", True, 300, "the disk is full"),
        ("video", False, 300, "will take about"),
        ("video", False, 550, "the disk is full"),
    ],
)
def test_a_full_disk(workspace, undisturbed, cache_too, room, expected):
    """The build runs on a small disk in a mount namespace, and its files are copied back."""
    folders = "out .robodata/cache" if cache_too else "out"
    script = f"""
        used=$(du -skc {folders} | tail -1 | cut -f1)
        mkdir small && mount -t tmpfs -o size=$((used + {room}))k none small
        cp -a --parents {folders} small
        for folder in {folders}; do mount --bind small/$folder $folder; done
        {sys.executable} -m robodata_pipeline build; echo status $?
        for folder in {folders}; do umount $folder; rm -r $folder; cp -a small/$folder $folder; done
    """
    printed = subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script], **QUIET
    ).stdout
    assert expected in printed and "status 1" in printed and "Traceback" not in printed
    assert_recovers(workspace, undisturbed)
