"""Runs the commands of the example's README, with the simulator's environment already made."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[1] / "examples/closed_loop"


@pytest.mark.needs("Meta-World")
def test_a_policy_trained_through_the_pipeline_succeeds_in_most_tries(tmp_path):
    made = shutil.ignore_patterns(".robodata", "demos", "out", "sim")
    folder = shutil.copytree(EXAMPLE, tmp_path / "example", ignore=made)
    (folder / "sim").symlink_to(Path(os.environ["ROBODATA_TEST_METAWORLD"]).parents[1])
    (block,) = re.findall(r"```sh\n(.*?)```", (EXAMPLE / "README.md").read_text(), re.DOTALL)
    install, commands = block.split("\n", 1)
    assert "pip install" in install

    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-ec", commands],
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "pauses for" in done.stdout and "jitters" in done.stdout
    successes, tries = re.search(r"succeeded in (\d+) of (\d+) tries", done.stdout).groups()
    assert int(successes) > int(tries) / 2
