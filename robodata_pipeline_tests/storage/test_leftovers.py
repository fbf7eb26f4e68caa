"""What a killed command leaves beside the user's files is cleared, and nothing else is."""

import signal
import subprocess
import sys

import pytest

from robodata_pipeline.storage.atomic import held_file, held_folder, replace_file
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.reviewing import reviewing
from robodata_pipeline_tests.support.takes import takes

# Runs a command, and kills it when it is about to rename or delete something partial in `folder`.
KILLED = """
import os, runpy, signal, sys

folder = sys.argv.pop(1)

def kill(event, arguments):
    if event in ("os.rename", "shutil.rmtree") and str(arguments[0]).startswith(f"{folder}/."):
        if "-partial" in str(arguments[0]).removeprefix(f"{folder}/").partition("/")[0]:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill)
runpy.run_module("robodata_pipeline", run_name="__main__")
"""


def leftovers(folder):
    return list(folder.rglob("*robodata-partial*"))


@pytest.mark.parametrize(
    ("place", "command"),
    [
        (".", "add source --name other"),
        (".", "report arm"),
        ("results", "stats source --out results/stats.json --workers 1"),
    ],
)
def test_the_next_run_clears_what_a_killed_one_left(workspace, place, command):
    write_v2(workspace.source, takes(2), [])
    workspace.configure()
    killed = [sys.executable, "-c", KILLED, (workspace.folder / place).resolve(), *command.split()]
    assert subprocess.run(killed, cwd=workspace.folder).returncode == -signal.SIGKILL
    assert leftovers(workspace.folder)
    workspace.robodata(*command.split())
    assert not leftovers(workspace.folder)


@pytest.mark.needs("a server")
def test_a_review_clears_the_folders_that_it_saves_to(workspace):
    write_v2(workspace.source, takes(2), [])
    workspace.configure(edits="edits/arm.yaml")
    (edits := workspace.folder / "edits").mkdir()
    (edits / "arm.yaml").touch()
    for folder in (edits, workspace.folder):
        (folder / f".{'0' * 32}.robodata-partial").write_text("episodes:")
    with reviewing(workspace.folder):
        assert not leftovers(workspace.folder)


def test_what_a_living_writer_holds_and_the_users_own_files_stay(tmp_path):
    (tmp_path / "notes.robodata-partial").touch()
    with held_file(tmp_path), held_folder(tmp_path) as folder:
        (folder / "block").touch()
        before = {*tmp_path.rglob("*")}
        replace_file(tmp_path / "stats.json", b"{}")
        assert {*tmp_path.rglob("*")} == {*before, tmp_path / "stats.json"}
    assert {path.name for path in tmp_path.iterdir()} == {"notes.robodata-partial", "stats.json"}
